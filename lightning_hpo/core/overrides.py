"""Dotted parameter names, as paths into a config in LightningCLI's form."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from lightning_hpo.core.checks import mapping
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.layers import (
    ABSENT,
    CLASS_KEYS,
    EARLIER,
    combined,
    is_class_spec,
    is_config_file,
)

_OTHER_SECTIONS = ("data", "trainer", "optimizer", "lr_scheduler", "seed_everything")
WHOLE_CONFIG = "."  # Ludwig's name for a parameter whose values are parts of a config


def merged(config: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the config with these values in it, each as if it came in a later config file.

    What only LightningCLI's parser can decide is left to it; see `core.layers`.
    """
    result = _unshared(config)
    values = copy.deepcopy(dict(parameters))
    if WHOLE_CONFIG in values:
        result = merged(result, mapping(values.pop(WHOLE_CONFIG), "hyperopt", "parameters", "."))
    # Whole sections first, so that `optimizer.lr` holds whichever `optimizer` is chosen.
    for name in sorted(values, key=lambda name: name.count(".")):
        *parents, leaf = locate(result, name)
        node = result
        for key in parents:
            node[key] = _opened(node[key] if isinstance(node, list) else node.get(key), name)
            node = node[key]
        old = node[leaf] if isinstance(node, list) else node.get(leaf, ABSENT)
        new = expanded(values[name], has_options=leaf in ("trainer", "init_args"))
        if leaf in CLASS_KEYS or str(leaf).endswith("+") or f"{leaf}+" in node:
            # These concern their siblings too.
            changed = combined(dict(node), {leaf: new})
            node.clear()
            node.update(changed)
        else:
            node[leaf] = combined(old, new, is_argument=not set(parents).isdisjoint(CLASS_KEYS))
    return dict(result)


def overlaid(config: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """The config with a later config file's sections and dotted keys over it."""
    dotted = {key: value for key, value in later.items() if "." in str(key)}
    sections = {key: value for key, value in later.items() if key not in dotted}
    return merged(combined(dict(config), expanded(sections)), dotted)


def _opened(node: Any, name: str) -> Any:
    """A value on the way to the parameter `name`, in a form that can take keys."""
    if isinstance(node, (dict, list)):
        return node
    if not isinstance(node, str):
        return {}
    if "${" in node:
        problem = f"this lies within the reference {node}. Tune the value that it refers to."
        raise ConfigError(problem, ("hyperopt", "parameters", name))
    return {EARLIER: [node]} if is_config_file(node) else {"class_path": node}


def expanded(node: Any, has_options: bool = True) -> Any:
    """The config with its dotted keys, which LightningCLI allows, written out as sections.

    The keys of a plain dict that is passed as an argument stay as they are.
    """
    if isinstance(node, list):
        return [expanded(child, False) for child in node]
    if not isinstance(node, dict):
        return node
    children = {
        key: expanded(child, key in ("trainer", "init_args")) for key, child in node.items()
    }
    if not has_options and "class_path" not in node:
        return children
    dotted = {key: children.pop(key) for key in node if "." in str(key)}
    return merged(children, dotted) if dotted else children


def locate(config: Mapping[str, Any], name: str) -> list[Any]:
    """The keys that lead to `name`, with the `init_args` that it may leave out."""
    path: list[Any] = []
    node: Any = config
    parts = name.split(".")
    for section in ("input_features", "output_features"):  # Ludwig names these by themselves
        if parts[0] not in config and any(
            e.get("name") == parts[0] for e in config.get(section, ())
        ):
            parts.insert(0, section)
    if len(parts) == 1 and "model" in config and name not in (*config, *_OTHER_SECTIONS):
        parts.insert(0, next(iter(owners_of(config, name)), "model"))  # as NNI's spaces have it
    for part in parts:
        if isinstance(node, str):
            node = {"class_path": node}
        if isinstance(node, list):
            names = [entry.get("name") if isinstance(entry, Mapping) else None for entry in node]
            part = str(names.index(part)) if part in names else part
            if not part.isdecimal() or int(part) >= len(node):
                problem = f"{part!r} is not a position in this list of {len(node)}, counted from 0."
                raise ConfigError(problem, ("hyperopt", "parameters", name))
            path.append(int(part))
            node = node[int(part)]
            continue
        node = node if isinstance(node, Mapping) else {}
        if is_class_spec(node) and part not in CLASS_KEYS:
            path.append("dict_kwargs" if part in (node.get("dict_kwargs") or ()) else "init_args")
            node = node.get(path[-1])
            node = node if isinstance(node, Mapping) else {}
        path.append(part)
        node = node.get(part)
    return path


def owners_of(config: Mapping[str, Any], argument: str) -> list[str]:
    """The sections that give this argument a value."""
    found = []
    for section in ("model", "data", "trainer"):
        with suppress(KeyError):
            value_at(config, f"{section}.{argument}")
            found.append(section)
    return found


def value_at(config: Mapping[str, Any], name: str) -> Any:
    """Raises KeyError if the config has no such value."""
    node: Any = config
    for key in locate(config, name):
        if not isinstance(node, (Mapping, list)):
            raise KeyError(name)
        node = node[key]
    return node


def class_specs(node: Any, key: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each `{class_path: ...}` in a config, with its key, outermost first."""
    if isinstance(node, Mapping):
        if "class_path" in node:
            yield key, node
        for name, child in node.items():
            yield from class_specs(child, (*key, str(name)))
    elif isinstance(node, (list, tuple)):
        for index, child in enumerate(node):
            yield from class_specs(child, (*key, str(index)))


def _unshared(node: Any) -> Any:
    """A deep copy in which parts that a YAML alias joined can be changed separately."""
    if isinstance(node, Mapping):
        return {key: _unshared(child) for key, child in node.items()}
    return [_unshared(child) for child in node] if isinstance(node, list) else node
