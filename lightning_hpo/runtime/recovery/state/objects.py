"""Collections, instances of Python classes, and objects that say how to pickle them."""

from __future__ import annotations

import itertools
import marshal
import pickle
import types
import zlib
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cache
from typing import Any

from lightning_hpo.compat.tensors import BOOKKEEPING
from lightning_hpo.runtime.recovery.state.nodes import (
    ATOMS,
    MISSING,
    Allowance,
    Kind,
    Label,
    Node,
    Parts,
    Reading,
    Value,
    find_by_name,
)
from lightning_hpo.runtime.recovery.state.ownership import is_users_class, native_base

_NUMBERS = frozenset({type(None), bool, int, float})
_BYTES_PER_ITEM = 8


def _read_items(items: Collection[Any], allowance: Allowance) -> Reading:
    """Of a sequence. Plain numbers, such as the indices of a split, are taken all at once."""
    size = len(items) * _BYTES_PER_ITEM
    if items and size * 8 <= allowance.read_bytes and _NUMBERS.issuperset(map(type, items)):
        numbers = list(items)
        checksum = zlib.crc32(marshal.dumps(numbers, 2))
        is_kept = size <= allowance.kept_bytes
        return Reading((len(items), checksum), {}, numbers if is_kept else None, is_kept)
    chosen = _spread(items, allowance)
    parts: Parts = {(index,): item for index, item in enumerate(chosen)}
    return Reading(len(items), parts, is_whole=len(parts) == len(items))


def _spread(items: Collection[Any], allowance: Allowance) -> Iterable[Any]:
    if len(items) <= allowance.items:
        return items
    stride = -(-len(items) // allowance.items)
    if type(items) in (list, tuple):
        return items[::stride]  # type: ignore[index, no-any-return]
    return itertools.islice(items, 0, None, stride)


def _items_of(node: Node, parts: Parts) -> list[Any]:
    numbers: list[Any] | None = node.reading.content
    return numbers or [item for label, item in parts.items() if type(label) is tuple]


def _read_mapping(items: Collection[tuple[Any, Any]], allowance: Allowance) -> Reading:
    parts: Parts = {}
    for index, (key, value) in enumerate(_spread(items, allowance)):
        if type(key) in ATOMS and key == key:
            parts[key,] = value
        else:
            parts["key", index], parts["value", index] = key, value
    return Reading(len(items), parts, is_whole=len(items) <= allowance.items)


def _entries_of(parts: Parts) -> Iterable[tuple[Any, Any]]:
    for label, value in parts.items():
        if type(label) is tuple and label[:-1] != ("key",):
            yield label[0] if len(label) == 1 else parts["key", label[1]], value


def _in_fixed_order(members: Iterable[Any]) -> list[Any]:
    def order(member: Any) -> str:
        return repr(member) if type(member) in ATOMS | {tuple} else type(member).__name__

    return sorted(members, key=order)


@cache
def _slots(kind: type) -> dict[str, Any]:
    return {
        name: slot
        for base in kind.__mro__
        for name, slot in vars(base).items()
        if type(slot) is types.MemberDescriptorType and name not in ("__dict__", "__weakref__")
    }


def _own_dict(target: Any) -> dict[str, Any]:
    """Without running the class's own `__getattr__`."""
    return object.__getattribute__(target, "__dict__") if type(target).__dictoffset__ else {}


def _is_state(attribute: str) -> bool:
    """Lightning notes a loader's arguments under names that begin with two underscores."""
    is_note = attribute.startswith("__") and not attribute.endswith("__")
    return not is_note and attribute not in BOOKKEEPING


class Instance(Kind):
    """An object with attributes, which may be a dict, list, set or deque as well."""

    @staticmethod
    def read(target: Any, allowance: Allowance) -> Reading:
        kind: Any = type(target)
        base = native_base(kind)
        if issubclass(base, dict):
            reading = _read_mapping(base.items(target), allowance)
        elif base is set:
            is_short = len(target) <= allowance.items
            reading = _read_items(_in_fixed_order(target), allowance) if is_short else Reading()
            reading.value, reading.is_whole = (len(target), reading.value), is_short
        elif base is object:
            reading = Reading()
        else:
            reading = _read_items(target if kind is base else [*base.__iter__(target)], allowance)
        if base is deque:
            reading.parts["maxlen"] = target.maxlen
        attributes = _own_dict(target)
        reading.parts.update({name: attributes[name] for name in attributes if _is_state(name)})
        for name, slot in _slots(kind).items():
            with suppress(AttributeError):
                reading.parts[name] = slot.__get__(target)
        if is_users_class(kind):
            reading.parts["__class__"] = kind
        return reading

    @staticmethod
    def shell(node: Node, live: Any, part: Callable[[Label], Any]) -> Any:
        if live is not MISSING:
            return live
        has_class = "__class__" in node.reading.parts
        kind = part("__class__") if has_class else find_by_name(*node.type_name)
        return MISSING if kind is MISSING else native_base(kind).__new__(kind)

    @staticmethod
    def fill(node: Node, shell: Any, parts: Parts) -> Any:
        if shell is MISSING:
            return shell
        kind: Any = type(shell)
        base = native_base(kind)
        parts.pop("__class__", None)
        if base is deque:
            deque.__init__(shell, _items_of(node, parts), parts.pop("maxlen"))
        elif issubclass(base, dict):
            base.clear(shell)
            for key, value in _entries_of(parts):
                (OrderedDict if base is OrderedDict else dict).__setitem__(shell, key, value)
        elif base is not object:
            base.__init__(shell, _items_of(node, parts))
        attributes, slots = _own_dict(shell), _slots(kind)
        for name in filter(_is_state, attributes.keys() - node.reading.parts.keys()):
            del attributes[name]
        for label, value in parts.items():
            if label in slots:
                slots[label].__set__(shell, value)
            elif type(label) is str:
                attributes[label] = value
        return shell


class Tuple(Value):
    @staticmethod
    def read(target: Any, allowance: Allowance) -> Reading:
        return _read_items(target, allowance)

    @staticmethod
    def fill(node: Node, shell: Any, parts: Parts) -> Any:
        items = tuple(_items_of(node, parts))
        return shell if shell is not MISSING and _are_same(shell, items) else items


class Constant(Value):
    """A type annotation or a signature. It needs no comparing, but a new object may need it."""

    @staticmethod
    def read(target: Any, allowance: Allowance) -> Reading:
        with suppress(Exception):
            return Reading(content=pickle.dumps(target))
        return Reading(is_whole=False)

    @staticmethod
    def fill(node: Node, shell: Any, parts: Parts) -> Any:
        return pickle.loads(node.reading.content)


class FilePath(Value):
    """As one string, so that it can follow a folder that has moved."""

    @staticmethod
    def read(target: Any, allowance: Allowance) -> Reading:
        return Reading(parts={("path", ""): str(target)})

    @staticmethod
    def fill(node: Node, shell: Any, parts: Parts) -> Any:
        return find_by_name(*node.type_name)(parts["path", ""])


def _are_same(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    return len(first) == len(second) and all(
        a is b or (type(a) is type(b) and type(a) in ATOMS and a == b)
        for a, b in zip(first, second, strict=True)
    )


class Picklable(Kind):
    """Such as a random generator, an iterator or a data frame. It is what `__reduce__` says."""

    is_replaced = True

    @staticmethod
    def is_value(node: Node) -> bool:
        is_iterator = node.type_name[0] == "itertools" or "iterator" in node.type_name[1]
        return not is_iterator and "random" not in node.type_name[0]

    @staticmethod
    def read(target: Any, allowance: Allowance) -> Reading:
        reduced = target.__reduce_ex__(4)
        if isinstance(reduced, str):  # the name of a global, such as a built-in function
            module = getattr(target, "__module__", None) or type(target).__module__
            return Reading(reduced, content=(module, reduced))
        make, arguments, state, items, entries = (*reduced, None, None, None)[:5]
        if isinstance(target, frozenset):
            arguments = (_in_fixed_order(target),)
        parts: Parts = {("reduced", "make"): make, ("reduced", "arguments"): arguments}
        parts["reduced", "state"] = state
        if items is not None or entries is not None:
            parts["reduced", "items"] = (list(items or ()), list(entries or ()))
        return Reading(parts=parts)

    @staticmethod
    def fill(node: Node, shell: Any, parts: Parts) -> Any:
        if node.reading.content is not None:
            return find_by_name(*node.reading.content)
        arguments, state = parts["reduced", "arguments"], parts["reduced", "state"]
        items, entries = parts.get(("reduced", "items"), ((), ()))
        if shell is MISSING or items or entries or not _are_same(_arguments(shell), arguments):
            shell = parts["reduced", "make"](*arguments)
        if state is not None and hasattr(shell, "__setstate__"):
            shell.__setstate__(state)
        elif state is not None:
            attributes, slots = state if isinstance(state, tuple) else (state, {})
            _own_dict(shell).update(attributes or {})
            for name, value in slots.items():
                setattr(shell, name, value)
        for item in items:
            shell.append(item)
        for key, value in entries:
            shell[key] = value
        return shell


def _arguments(target: Any) -> tuple[Any, ...]:
    arguments: tuple[Any, ...] = target.__reduce_ex__(4)[1]
    return arguments
