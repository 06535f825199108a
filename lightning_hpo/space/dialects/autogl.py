"""AutoGL's spelling: a list of `{parameterName, type, minValue, ...}`, or groups of such lists."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from typing import Any

from lightning_hpo.core.checks import integer, keyword, known_keys, mapping
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.space.builder import MOST_DIMENSIONS, SpaceBuilder
from lightning_hpo.space.dialects.autogl_cuts import cut_function
from lightning_hpo.space.dimensions import Category, Dimension
from lightning_hpo.space.ranges import bounded, category, listed, required
from lightning_hpo.space.shapes import Shape

_TYPES = (
    *("DOUBLE", "INTEGER", "NUMERICAL_LIST"),
    *("CATEGORICAL", "CATEGORICAL_LIST", "DISCRETE", "FIXED"),
)
# As in AutoGL, an entry may have keys that its type has no use for.
_ALL_KEYS = (
    *("parameterName", "type", "minValue", "maxValue", "scalingType", "steps", "numericalType"),
    *("feasiblePoints", "value", "length", "cutPara", "cutFunc"),
)


def is_spelling(parameters: Any) -> bool:
    groups = parameters.values() if isinstance(parameters, Mapping) else [parameters]
    entries = [entry for each in groups if isinstance(each, (list, tuple)) for entry in each]
    return any(isinstance(entry, Mapping) for entry in entries) and (
        not isinstance(parameters, Mapping) or any(map(_has_name, entries))
    )


def _has_name(entry: Any) -> bool:
    return isinstance(entry, Mapping) and "parametername" in (str(key).lower() for key in entry)


def entries(parameters: Any) -> Iterator[tuple[tuple[str, ...], str, dict[str, Any]]]:
    """Each entry with its key, and its group as the prefix of its name: `encoder.` or nothing."""
    groups = parameters.items() if isinstance(parameters, Mapping) else [(None, parameters)]
    for group, members in groups:
        place, prefix = ((), "") if group is None else ((str(group),), f"{group}.")
        members = [] if members is None else members
        if not isinstance(members, (list, tuple)):
            raise ConfigError(f"expected a list of parameters, got {members!r}.", place)
        for index, entry in enumerate(members):
            with under(*place, str(index)):
                entry = known_keys(mapping(entry), {*_ALL_KEYS, "when"})
                if not isinstance(required(entry, "parameterName"), str):
                    raise ConfigError("a parameter's name must be text.")
            yield (*place, str(index)), prefix, entry


def read(builder: SpaceBuilder, name: str, entry: Mapping[str, Any]) -> Shape:
    kind = keyword(required(entry, "type"), _TYPES, "type")
    if not kind.endswith("_LIST"):
        return builder.single(name, _dimension(kind, entry))
    length = integer(required(entry, "length"), "length", 1, MOST_DIMENSIONS)
    if kind == "CATEGORICAL_LIST":
        elements = [_dimension("CATEGORICAL", entry)] * length
    else:
        kind = keyword(required(entry, "numericalType"), ("DOUBLE", "INTEGER"), "numericalType")
        lows, highs = (_for_each(entry, key, length) for key in ("minValue", "maxValue"))
        pairs = zip(lows, highs, strict=True)
        elements = [_dimension(kind, {**entry, "minValue": a, "maxValue": b}) for a, b in pairs]
    if not entry.get("cutPara"):
        return builder.list_of(name, elements)
    return builder.list_of(name, elements, *_cut(builder, name, entry))


def _for_each(entry: Mapping[str, Any], key: str, length: int) -> Any:
    if not isinstance(value := required(entry, key), (list, tuple)):
        return [value] * length
    if len(value) < length:
        raise ConfigError(f"has {len(value)} values, but the length is {length}.", (key,))
    return value[:length]


def _cut(builder: SpaceBuilder, name: str, entry: Mapping[str, Any]) -> tuple[list[str], Any]:
    prefix, names = name.removesuffix(entry["parameterName"]), entry["cutPara"]
    names = [names] if isinstance(names, str) else list(map(str, listed(names, "cutPara")))
    function = entry.get("cutFunc")
    if isinstance(function, str):
        with under("cutFunc"):
            function = cut_function(function, len(names))
    if not callable(function) and (function is not None or len(names) > 1):
        raise ConfigError('expected a function, such as "lambda x: x[0] - 1".', ("cutFunc",))
    with under("cutPara"):
        if function is None:
            parent, length, _ = builder.length_from(names[0], prefix)
            return [parent], length
        parents = [builder.named_in_any_group(each, prefix) if prefix else each for each in names]
        for parent in parents:
            dimension = builder.parent(parent)
            if isinstance(entry["cutFunc"], str) and not _is_numeric(dimension):
                raise ConfigError(f"{parent} is not always a number, so it cannot give a length.")
    return parents, function


def _is_numeric(dimension: Dimension) -> bool:
    options = dimension.values if isinstance(dimension, Category) else ()
    return all(isinstance(each, (int, float)) for each in options)


def _dimension(kind: str, entry: Mapping[str, Any]) -> Dimension:
    if kind == "FIXED":
        return Category((required(entry, "value"),))
    if kind in ("CATEGORICAL", "DISCRETE"):
        points = required(entry, "feasiblePoints")
        if kind == "DISCRETE" and not isinstance(points, (list, tuple)):
            points = _literals(str(points))
        return category(points, "feasiblePoints")
    log = keyword(entry.get("scalingType", "LINEAR"), ("LINEAR", "LOG"), "scalingType") == "LOG"
    bounds = {key: required(entry, key) for key in ("minValue", "maxValue")}
    return bounded(bounds, log, kind == "INTEGER", entry.get("steps"))


def _literals(text: str) -> Any:
    try:
        return ast.literal_eval(f"[{text}]")
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        problem = f'expected literals such as "2,3,4", got {text!r}. For names, use CATEGORICAL.'
        raise ConfigError(problem, ("feasiblePoints",)) from None


def without_code(parameters: Any) -> Any:
    """The space as a journal can hold it: a list that a function cuts is left whole."""
    if isinstance(parameters, (list, tuple)):
        return [without_code(each) for each in parameters]
    if not isinstance(parameters, Mapping):
        return parameters
    cut = ("cutPara", "cutFunc") if callable(parameters.get("cutFunc")) else ()
    return {key: without_code(each) for key, each in parameters.items() if key not in cut}


def take_solver_space(config: dict[str, Any]) -> Any:
    """Takes the spaces out of a solver's config file, as one. None if it has none.

    As in AutoGL, they are joined into one list, unless the model has an encoder and a decoder.
    """
    groups: dict[str, Any] = {}
    models = config.get("models")
    if isinstance(models, list) and all(isinstance(each, Mapping) for each in models):
        if len(models) > 1:
            problem = f"lists {len(models)} models, but a sweep tunes one. Keep one at a time."
            raise ConfigError(problem, ("models",))
        model: Mapping[str, Any] = next(iter(config.pop("models")), {})
        for part in ("encoder", "decoder"):
            if isinstance(model.get(part), Mapping):
                groups[part] = model[part].get("hp_space") or []
        groups = groups or {"model": model.get("hp_space") or []}
    trainer = config.get("trainer")
    if isinstance(trainer, Mapping) and "hp_space" in trainer:
        groups["trainer"] = trainer["hp_space"] or []
        config["trainer"] = {k: v for k, v in trainer.items() if k not in ("hp_space", "name")}
        if not config["trainer"]:
            del config["trainer"]
    is_grouped = not groups.keys() <= {"model", "trainer"}
    if is_grouped or not all(isinstance(each, list) for each in groups.values()):
        return groups
    return [entry for each in groups.values() for entry in each] or None
