"""Hands each parameter to the reader of its dialect."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from lightning_hpo.core.arguments import split_templates
from lightning_hpo.core.checks import known_keys, mapping, take
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.space.builder import SpaceBuilder
from lightning_hpo.space.dialects import autogl, ludwig, nni, wandb
from lightning_hpo.space.dialects.objects import as_data
from lightning_hpo.space.shapes import Group, Shape
from lightning_hpo.space.space import Space

Parameters = Any  # a search space in any dialect


class _Entry(NamedTuple):
    key: tuple[str, ...]
    name: str
    spec: dict[str, Any]
    read: Callable[[SpaceBuilder, str, Mapping[str, Any]], Shape]


def read_space(parameters: Parameters) -> Space:
    """The space that `parameters` spells. Raises ConfigError, with the key of the mistake."""
    builder = SpaceBuilder()
    with under("parameters"):
        parameters, _ = split_templates(as_data(parameters))
        entries = list(_entries(parameters))
        if not entries:
            raise ConfigError("name at least one parameter to tune.")
        conditions = [take(entry.spec, "when") for entry in entries]
        for entry in sorted(entries, key=_is_list):
            with under(*entry.key):
                builder.parameter(entry.name, partial(entry.read, builder, entry.name, entry.spec))
        for entry, when in zip(entries, conditions, strict=True):
            with under(*entry.key, "when"):
                builder.restrict(entry.name, {} if when is None else when)
        return builder.finish([entry.name for entry in entries])


def space_or_empty(parameters: Parameters) -> Space:
    """A user's own sampler may spell its space in a way that only it can read."""
    try:
        return read_space(parameters)
    except ConfigError:
        return Space()


def _entries(parameters: Parameters) -> Iterator[_Entry]:
    if autogl.is_spelling(parameters):
        for key, prefix, entry in autogl.entries(parameters):
            yield _Entry(key, prefix + entry["parameterName"], entry, autogl.read)
        return
    for name, spec in mapping(parameters).items():
        if not isinstance(name, str):
            raise ConfigError("a parameter's name must be text.", (str(name),))
        if not isinstance(spec, Mapping):
            raise ConfigError(
                "expected {type: float, low: ..., high: ...} or {type: category, values: [...]}, "
                f"got {spec!r}.",
                (name,),
            )
        yield _Entry((name,), name, dict(spec), _read)


def _read(builder: SpaceBuilder, name: str, spec: Mapping[str, Any]) -> Shape:
    if nni.is_spelling(spec):
        return nni.read(builder, name, spec)
    if wandb.is_spelling(spec):
        return wandb.read(builder, name, spec)
    if take(dict(spec), "parameters") is None:
        return ludwig.read(builder, name, spec)
    members, shapes = known_keys(spec, ["parameters"])["parameters"], {}
    for key, member in mapping(members, "parameters").items():
        with under("parameters", str(key)):
            shapes[key] = _read(builder, f"{name}.{key}", mapping(member))
    return Group(shapes)


def _is_list(entry: _Entry) -> bool:
    is_autogls = entry.read is autogl.read
    if is_autogls and not str(entry.spec.get("type")).upper().endswith("_LIST"):
        return False
    return take(dict(entry.spec), "length") is not None
