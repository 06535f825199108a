"""Dotted parameter names, as paths into a config in LightningCLI's form."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from lightning_hpo.core.errors import ConfigError

CLASS_KEYS = ("class_path", "init_args", "dict_kwargs")
_OTHER_SECTIONS = ("data", "trainer", "optimizer", "lr_scheduler", "seed_everything")
WHOLE_CONFIG = "."  # Ludwig's name for a parameter whose values are parts of a config


def merged(config: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the config with these values in it. Lists are replaced, and dicts merged."""
    result = _unshared(config)
    if WHOLE_CONFIG in parameters:
        result = combined(result, expanded(copy.deepcopy(parameters[WHOLE_CONFIG])))
    # Whole sections first, so that `optimizer.lr` holds whichever `optimizer` is chosen.
    for name in sorted(filter(WHOLE_CONFIG.__ne__, parameters), key=lambda name: name.count(".")):
        *parents, leaf = locate(result, name)
        node = result
        for key in parents:
            child = node[key] if isinstance(node, list) else node.get(key)
            if not isinstance(child, (dict, list)):
                node[key] = {"class_path": child} if isinstance(child, str) else {}
            node = node[key]
        old = node[leaf] if isinstance(node, list) else node.get(leaf)
        node[leaf] = combined(old, copy.deepcopy(parameters[name]))
    return dict(result)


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
    return merged(children, dotted)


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
        if "class_path" in node and part not in CLASS_KEYS:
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


def combined(old: Any, new: Any) -> Any:
    """`new`, with what it leaves out taken from `old`."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    if any(new.get(kind, old.get(kind)) != old.get(kind) for kind in ("class_path", "_name")):
        return new  # another class, or another option of a nested choice, takes other arguments
    if "class_path" in old and new.keys().isdisjoint(CLASS_KEYS):
        new = {"init_args": new}
    return old | {key: combined(old.get(key), value) for key, value in new.items()}
