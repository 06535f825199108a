"""What the caller has set in the user's own modules, which each trial imports anew.

Settings are plain data and arrays, wherever a module holds them: in its globals, its classes, or
its dicts and config objects. A trial changes in place those that its own import left different.
"""

from __future__ import annotations

import argparse
import ast
import dataclasses
import enum
import importlib
import re
import sys
from collections.abc import Collection, MutableMapping
from contextlib import suppress
from pathlib import Path, PurePath
from types import BuiltinFunctionType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from lightning_hpo.core.installed import is_users, module_of

_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, PurePath, enum.Enum)
_COLLECTIONS = (tuple, list, set, frozenset, dict)
_NAMESPACES = (argparse.Namespace, SimpleNamespace)
_ARRAYS = ("numpy.ndarray", "torch.Tensor", "pandas.DataFrame", "pandas.Series")
_LIBRARY_SCALARS = ("torch.dtype", "numpy.float64", "numpy.float32", "numpy.int64", "numpy.bool")
# What a module computes from these belongs to the process that imports it.
_OF_THE_PROCESS = re.compile("current_trial|device_count|getpid|mkdtemp|TemporaryDirectory|RANK")
_SECRET = re.compile("secret|passw|(api|access|auth|private|hf|hub).?(key|token)|^token$", re.I)
_DEEPEST = 8
_MOST_ENTRIES = 1000  # a longer dict is data, and counts as one value
_ABSENT = object()


@dataclasses.dataclass(frozen=True)
class Settings:
    """Those of one module, class, dict or object."""

    entries: dict[Any, Any]  # each a value, a `Reference` or further `Settings`
    others: frozenset[Any]  # the keys of what cannot be carried
    kind: type | None  # if a trial that lacks the whole of it can make one

    def without_data(self) -> Settings:
        entries = {
            key: value.without_data() if isinstance(value, Settings) else value
            for key, value in self.entries.items()
            if not (
                _is_array(value) or (type(value) in _COLLECTIONS and len(value) > _MOST_ENTRIES)
            )
        }
        return Settings(entries, self.others.union(self.entries.keys() - entries.keys()), self.kind)


@dataclasses.dataclass(frozen=True)
class Reference:
    """A function or a class, which is imported only if it is needed."""

    module: str
    name: str


def read_settings(module: ModuleType, left_out: Collection[str]) -> Settings:
    """`left_out` are `names_of_the_process`."""

    def read(owner: Any, within: tuple[int, ...]) -> Settings:
        entries: dict[Any, Any] = {}
        present = {key: value for key, value in _entries(owner).items() if _is_plain(key)}
        for key, value in present.items():
            if key in left_out or _is_no_setting(str(key), value):
                continue
            if _holds_settings(value, module):
                if len(within) < _DEEPEST and id(value) not in within:
                    entries[key] = read(value, (*within, id(value)))
            elif _is_plain(value) or _is_array(value):
                entries[key] = value
            elif issubclass(type(value), (type, FunctionType, BuiltinFunctionType)):
                home = getattr(sys.modules.get(value.__module__), "__dict__", {})
                if value.__module__ == "__main__":
                    entries[key] = value
                elif value is home.get(value.__qualname__, _ABSENT):
                    entries[key] = Reference(value.__module__, value.__qualname__)
        others = frozenset(present.keys() - entries.keys())
        is_whole = type(owner) in (dict, *_NAMESPACES) and not others
        return Settings(entries, others, type(owner) if is_whole else None)

    return read(module, ())


def apply_settings(owner: Any, settings: Settings, view: str, fills_empty: bool) -> None:
    """Give what a trial has imported the caller's settings.

    Args:
        owner: The module, or something in it.
        settings: The caller's.
        view: What paths begin with that lead through the trial's view of the project.
        fills_empty: Whether to fill empty collections, as imports still to come may yet do.
    """
    present = _entries(owner)
    if type(owner) is dict:
        for key in filter(_is_plain, present.keys() - settings.entries.keys() - settings.others):
            del owner[key]
    for key, value in settings.entries.items():
        own = present.get(key, _ABSENT)
        if type(own) in _COLLECTIONS and not own and not fills_empty:
            continue
        with suppress(AttributeError):  # a module that is half imported
            if isinstance(value, Settings):
                if (own is _ABSENT or own is None) and value.kind is not None:
                    own = value.kind()
                    _put(owner, key, own)
                apply_settings(own, value, view, fills_empty)
            elif isinstance(value, Reference):
                # A registry fills itself.
                found = own if own is _ABSENT and not fills_empty else _resolved(value, own)
                if found is not own:
                    _put(owner, key, found)
            elif _is_array(value) or _differs(own, value, view):
                if type(own) is list and type(value) is list:  # others may refer to it
                    own[:] = value
                else:
                    _put(owner, key, value)


def names_of_the_process(module: ModuleType) -> set[str]:
    """Those that it assigns from the number of GPUs, a temporary folder or the like."""
    names: set[str] = set()
    with suppress(OSError, SyntaxError, ValueError):
        text = Path(str(module.__file__)).read_text("utf-8")
        statements = ast.parse(text).body if _OF_THE_PROCESS.search(text) else []
        for statement in statements:
            is_class = isinstance(statement, ast.ClassDef)
            for each in statement.body if is_class else [statement]:  # type: ignore[attr-defined]
                if not isinstance(each, ast.FunctionDef):
                    names |= _assigned_from_the_process(each, names)
    return names


def _assigned_from_the_process(statement: ast.stmt, known: set[str]) -> set[str]:
    read: set[str] = set()
    assigned: set[str] = set()
    for node in ast.walk(statement):
        if isinstance(node, (ast.Name, ast.Attribute)):
            name = node.id if isinstance(node, ast.Name) else node.attr
            (assigned if isinstance(node.ctx, ast.Store) else read).add(name)
    return assigned if read & known or _OF_THE_PROCESS.search(ast.unparse(statement)) else set()


def _is_no_setting(name: str, value: Any) -> bool:
    # A private flag says that something has been set up, which in a trial it has not.
    is_private_flag = name.startswith("_") and type(value) is bool
    # Settings are kept in the sweep's folder.
    is_secret = type(value) is str and bool(_SECRET.search(name))
    return name.startswith("__") or is_private_flag or is_secret


def _entries(owner: Any) -> dict[Any, Any]:
    if not isinstance(owner, MutableMapping):
        return dict(getattr(owner, "__dict__", {}))
    entries = {}
    for key in list(owner):
        with suppress(Exception):  # OmegaConf's missing values
            entries[key] = owner[key]
    return entries


def _put(owner: Any, key: Any, value: Any) -> None:
    if isinstance(owner, MutableMapping):
        owner[key] = value
    elif isinstance(owner, type):
        setattr(owner, key, value)
    elif hasattr(owner, "__dict__"):  # even if it is frozen
        vars(owner)[key] = value


def _resolved(reference: Reference, own: Any) -> Any:
    if reference == Reference(getattr(own, "__module__", ""), getattr(own, "__qualname__", "")):
        return own
    return getattr(importlib.import_module(reference.module), reference.name)


def _differs(own: Any, value: Any, view: str) -> bool:
    """A path that a module finds from its own place is the same, though it leads into the view."""
    return not _is_plain(own) or repr(own).replace(repr(view)[1:-1], "") != repr(value)


def _kind(value: Any) -> str:
    return f"{module_of(type(value)).partition('.')[0]}.{type(value).__name__}"


def _is_plain(value: Any, depth: int = 0) -> bool:
    is_collection = type(value) in _COLLECTIONS or issubclass(type(value), tuple)
    if is_collection and depth < _DEEPEST:
        parts = value.items() if type(value) is dict else value
        return all(_is_plain(part, depth + 1) for part in parts)
    return issubclass(type(value), _SCALARS) or _kind(value) in _LIBRARY_SCALARS


def _is_array(value: Any) -> bool:
    if _kind(value) == "torch.Tensor":
        return bool(value.is_cpu and not value.requires_grad)
    return _kind(value) in _ARRAYS


def _holds_settings(value: Any, module: ModuleType) -> bool:
    kind = type(value)
    if issubclass(kind, type):
        return value.__module__ == module.__name__ and not issubclass(value, enum.Enum)
    if issubclass(kind, dict) or _kind(value) == "omegaconf.DictConfig":
        return len(value) <= _MOST_ENTRIES
    if callable(value) or issubclass(kind, (*_SCALARS, tuple)):  # a model is no config
        return False
    home = sys.modules.get(kind.__module__)
    is_own = kind.__module__ == "__main__" or (home is not None and is_users(home))
    return is_own or kind in _NAMESPACES
