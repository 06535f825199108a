"""What a function's code tells without being run."""

from __future__ import annotations

import argparse
import dataclasses
import dis
import functools
import hashlib
import itertools
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

# A script's own options often hold these, and a resume is meant to change them.
_SWEEP_OPTIONS = (
    *("resume", "accept_changes", "budget", "time_limit", "num_samples", "num_workers", "gpus"),
    *("output_directory", "trust_checkpoints", "scouts"),
)
_ITEMS_SAMPLED = 100  # of a longer list or array, which is data
_DEEPEST = 20


def function_digest(function: Any) -> str:
    """Of its code and the constants that it uses. Comments and blank lines do not count."""
    home = function.func if isinstance(function, functools.partial) else function
    parts = _Walk(getattr(home, "__module__", "__main__")).parts(function, 0)
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()


def may_return_a_value(function: Any) -> bool:
    """False only where its code shows that it always returns None."""
    if not isinstance(function, FunctionType):
        return True
    for before, instruction in itertools.pairwise(dis.get_instructions(function)):
        if instruction.opname == "RETURN_CONST" and instruction.argval is not None:
            return True
        is_none = before.opname == "LOAD_CONST" and before.argval is None
        if instruction.opname == "RETURN_VALUE" and (instruction.is_jump_target or not is_none):
            return True
    return False


class _Walk:
    """Enters the code of `__main__` and of the function's own module. Other code counts by name."""

    def __init__(self, module: str) -> None:
        self._modules = ("__main__", module)
        self._seen: dict[int, Any] = {}

    def parts(self, thing: Any, depth: int) -> Iterator[str]:
        if isinstance(thing, (bool, int, float, complex, str, bytes, range, os.PathLike)):
            yield repr(thing)
        elif id(thing) not in self._seen and depth < _DEEPEST:
            self._seen[id(thing)] = thing
            yield getattr(thing if isinstance(thing, type) else type(thing), "__qualname__", "")
            for child in self._children(thing):
                yield from self.parts(child, depth + 1)

    def _children(self, thing: Any) -> list[Any]:
        if isinstance(thing, CodeType):
            return [thing.co_code, thing.co_names, *thing.co_consts]
        if isinstance(thing, FunctionType):
            return self._used_by(thing)
        if isinstance(thing, (MethodType, staticmethod, classmethod)):
            return [thing.__func__, getattr(thing, "__self__", None)]
        if isinstance(thing, functools.partial):
            return [thing.func, thing.args, thing.keywords]
        if isinstance(thing, (list, tuple)):
            return [len(thing), *_sample(thing)]
        if isinstance(thing, (set, frozenset)):
            return sorted(repr(item) for item in thing if isinstance(item, (int, float, str)))
        if isinstance(thing, Mapping):
            return list(_sample([item for item in thing.items() if item[0] not in _SWEEP_OPTIONS]))
        if isinstance(thing, type):
            if thing.__module__ not in self._modules:
                return []
            own = {k: v for k, v in vars(thing).items() if callable(v) or not k.startswith("_")}
            return [own, thing.__bases__]
        if hasattr(type(thing), "flatten"):  # an array or a tensor
            with suppress(Exception):
                return [repr(_sample(thing.reshape(-1)).tolist())]
        is_settings = isinstance(thing, (argparse.Namespace, SimpleNamespace))
        if (
            is_settings
            or dataclasses.is_dataclass(thing)
            or type(thing).__module__ in self._modules
        ):
            attributes = getattr(thing, "__dict__", {})
            return [type(thing), {k: v for k, v in attributes.items() if not k.startswith("_")}]
        return []

    def _used_by(self, function: FunctionType) -> list[Any]:
        if function.__globals__.get("__name__") not in self._modules:
            return [function.__qualname__, getattr(function, "__wrapped__", None)]
        used: list[Any] = [function.__code__, function.__defaults__, function.__kwdefaults__]
        names = (name for name in _names_in(function.__code__) if not name.startswith("__"))
        used += [function.__globals__.get(name) for name in names]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # an empty one
                used.append(cell.cell_contents)
        return used


def _names_in(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _sample(items: Any) -> Any:
    return items[:: len(items) // _ITEMS_SAMPLED + 1]
