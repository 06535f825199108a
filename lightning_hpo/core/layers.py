"""One value of a config over another, as LightningCLI's second `--config` goes over its first.

The result can depend on type hints: another class keeps those arguments that it takes, and a dict
is merged into a dataclass but replaces a dict. Such a value keeps what it went over, under the key
`EARLIER`, and LightningCLI's own parser is given each of its `versions` in turn.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

CLASS_KEYS = ("class_path", "init_args", "dict_kwargs")
EARLIER = "_earlier"
ABSENT = object()  # as the old value, which is not the same as null
CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
_CLASS_NAME = re.compile(r"(\w+\.)+\w+|[A-Z]\w*")
_CLASS_PATH = re.compile(r"(\w+\.)+[A-Z]\w*")
_OPTION_NAME = "_name"  # of NNI's nested choices


def combined(old: Any, new: Any, is_argument: bool = False) -> Any:
    """`new`, with what it leaves out taken from `old`. `is_argument` says that a class gets it."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = zip(old, new, strict=True)
        return [combined(a, b, is_argument) if is_class_spec(a) else b for a, b in pairs]
    if is_argument and old is None and _names_class(new):
        # Null is a layer too, since it ends what the class would take from those before.
        return {EARLIER: [old, new]} if isinstance(new, str) else _over(old, new)
    if isinstance(new, str) and is_class_spec(old):
        if is_config_file(new) or (is_argument and _CLASS_NAME.fullmatch(new)):
            return {EARLIER: [old, new]}
        if _CLASS_NAME.fullmatch(new):
            return combined(old, {"class_path": new})
    if not isinstance(new, dict):
        return new
    if isinstance(old, str) and (is_config_file(old) or _CLASS_NAME.fullmatch(old)):
        if is_argument or is_config_file(old):
            return _over(old, new)
        old = {"class_path": old}
    if not isinstance(old, dict) or new.get(_OPTION_NAME) not in (None, old.get(_OPTION_NAME)):
        return new
    if "class_path" in old:
        return _combined_classes(old, new)
    if is_argument or EARLIER in old:
        return _over(old, new)
    if "class_path" in new:  # `old` was written for a script that names the class itself
        arguments = old if old.keys() & CLASS_KEYS else {"init_args": old}
        return _combined_classes({"class_path": new["class_path"]} | arguments, new)
    return _combined_keys(old, new, is_argument=False)


def is_class_spec(node: Any) -> bool:
    """Whether it names a class, or a class or a file was put over one."""
    if not isinstance(node, Mapping):
        return False
    return "class_path" in node or isinstance(node.get(EARLIER, [None])[-1], str)


def is_config_file(value: Any) -> bool:
    return isinstance(value, str) and value.endswith(CONFIG_SUFFIXES)


def versions(node: Any) -> list[Any]:
    """What the parser must read to arrive at this value, first to last. None has `EARLIER`."""
    if isinstance(node, list):
        return [list(each) for each in _side_by_side(node)]
    if not isinstance(node, dict):
        return [node]
    own = {key: child for key, child in node.items() if key != EARLIER}
    found = [version for each in node.get(EARLIER, ()) for version in versions(each)]
    if own or not found:
        found += [dict(zip(own, each, strict=True)) for each in _side_by_side(list(own.values()))]
    return found


def _side_by_side(nodes: list[Any]) -> list[list[Any]]:
    """The nodes' first versions, their second, and so on. One with no more repeats its last."""
    histories = [versions(node) for node in nodes]
    longest = max(map(len, histories), default=1)
    return [[each[min(index, len(each) - 1)] for each in histories] for index in range(longest)]


def _names_class(value: Any) -> bool:
    return is_class_spec(value) or (isinstance(value, str) and bool(_CLASS_PATH.fullmatch(value)))


def _over(old: Any, new: dict[str, Any]) -> dict[str, Any]:
    if not new:
        return {EARLIER: [old, new]}
    return new | {EARLIER: [old, *new.get(EARLIER, ())]}


def _combined_classes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    if EARLIER in new:
        return _over(old, new)
    if new.keys().isdisjoint(CLASS_KEYS):
        new = {"init_args": new}
    if new.get("class_path", old["class_path"]) != old["class_path"]:
        return _over(old, new)
    result = old | new
    for key in ("init_args", "dict_kwargs"):
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            is_typed = key == "init_args"
            result[key] = _combined_keys(before, after, True) if is_typed else before | after
    return result


def _combined_keys(old: dict[Any, Any], new: dict[Any, Any], is_argument: bool) -> dict[Any, Any]:
    """A key such as `callbacks+` appends to the list."""
    result = dict(old)
    for key, value in new.items():
        if isinstance(key, str) and key.endswith("+"):
            name = key[:-1] if key[:-1] in result else key
            result[name] = _as_list(result.get(name)) + _as_list(value)
        else:
            result[key] = combined(
                result.pop(f"{key}+", result.get(key, ABSENT)), value, is_argument
            )
    return result


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
