"""Functions, classes, modules and generators: what code keeps between its calls."""

from __future__ import annotations

import gc
import marshal
import sys
import types
import weakref
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any

from lightning_hpo.core.installed import is_users_file
from lightning_hpo.runtime.recovery.state.nodes import (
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
from lightning_hpo.runtime.recovery.state.ownership import (
    is_users_class,
    is_users_module,
    is_without_state,
)

_NOT_STATE = frozenset({"_abc_impl", "__dict__", "__weakref__"})


class _Named(Kind):
    leads_to_data = True

    @staticmethod
    def identity(node: Node) -> Any:
        return node.reading.value


@cache
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return tuple(sorted(set(code.co_names).union(*map(_names_in, inner))))


@cache
def _checksum(code: types.CodeType) -> int:
    """Of what the code does, and not of where it stands."""
    constants = [
        _checksum(each) if isinstance(each, types.CodeType) else each
        for each in code.co_consts
        if not isinstance(each, frozenset)  # whose order differs between processes
    ]
    return zlib.crc32(code.co_code + repr((constants, code.co_names)).encode())


class Function(_Named):
    """With its closure and defaults and, if it is the user's, the globals that it names."""

    @staticmethod
    def read(target: Any, allowance: Allowance) -> Reading:
        code, module = target.__code__, target.__globals__.get("__name__") or ""
        name = (module, target.__qualname__, _checksum(code))
        is_users = is_users_file(code.co_filename)
        if is_without_state(module):
            return Reading(name)
        parts: Parts = {}
        for variable, cell in zip(code.co_freevars, target.__closure__ or (), strict=True):
            parts["closure", variable] = cell
        if not is_users and find_by_name(module, target.__qualname__) is target:
            return Reading(name)
        parts |= {"__defaults__": target.__defaults__, "__kwdefaults__": target.__kwdefaults__}
        parts |= {key: value for key, value in vars(target).items() if key != "__signature__"}
        for variable in _names_in(code) if is_users else ():
            if variable in target.__globals__:
                if not variable.startswith(("__", "@")):
                    parts["global", variable] = target.__globals__[variable]
            elif is_users_module(sys.modules.get(variable)):  # imported inside the function
                parts["import", variable] = sys.modules[variable]
        return Reading(name, parts, _marshalled(code))

    @staticmethod
    def identity(node: Node) -> Any:
        """A function whose code was edited is the same one, so that it is found to differ."""
        module, qualified_name, checksum = node.reading.value
        return module, qualified_name, checksum if qualified_name.endswith("<lambda>") else None

    @staticmethod
    def shell(node: Node, live: Any, part: Callable[[Label], Any]) -> Any:
        if live is not MISSING:
            return live
        module, qualified_name, _ = node.reading.value
        if node.reading.content is None:
            return find_by_name(module, qualified_name)
        code = marshal.loads(node.reading.content)
        cells = tuple(part(("closure", variable)) for variable in code.co_freevars)
        function = types.FunctionType(code, vars(sys.modules[module]), None, None, cells)
        function.__qualname__ = qualified_name
        return function

    @staticmethod
    def fill(node: Node, shell: Any, parts: Parts) -> Any:
        for label, value in parts.items():
            if isinstance(label, str):
                setattr(shell, label, value)
            elif label[0] == "global":
                shell.__globals__[label[1]] = value
        return shell


_marshalled = cache(marshal.dumps)


class Cell(Kind):
    leads_to_data = True

    @staticmethod
    def read(target: Any, allowance: Allowance) -> Reading:
        try:
            return Reading(parts={("cell", ""): target.cell_contents})
        except ValueError:  # the variable has no value yet
            return Reading()

    @staticmethod
    def shell(node: Node, live: Any, part: Callable[[Label], Any]) -> Any:
        return types.CellType() if live is MISSING else live

    @staticmethod
    def fill(node: Node, shell: Any, parts: Parts) -> Any:
        for value in parts.values():
            shell.cell_contents = value
        return shell


class Namespace(_Named):
    """A class or a module. Only the user's own are entered."""

    @staticmethod
    def read(target: Any, allowance: Allowance) -> Reading:
        is_class = isinstance(target, type)
        name = (target.__module__, target.__qualname__) if is_class else (target.__name__, "")
        if not (is_users_class(target) if is_class else is_users_module(target)):
            return Reading(name)
        parts: Parts = {
            key: value
            for key, value in vars(target).items()
            if key not in _NOT_STATE
            and (isinstance(value, types.FunctionType) or not key.startswith(("__", "@")))
        }
        for index, base in enumerate(target.__bases__ if is_class else ()):
            parts["base", index] = base
        return Reading(name, parts)

    @staticmethod
    def shell(node: Node, live: Any, part: Callable[[Label], Any]) -> Any:
        if live is not MISSING:
            return live
        module, name = node.reading.value
        return find_by_name(module, name) if name else __import__(module, fromlist=["_"])

    @staticmethod
    def fill(node: Node, shell: Any, parts: Parts) -> Any:
        for label, value in parts.items() if shell is not MISSING else ():
            if isinstance(label, str) and vars(shell).get(label, MISSING) is not value:
                setattr(shell, label, value)
        return shell


class Method(Value):
    @staticmethod
    def read(target: Any, allowance: Allowance) -> Reading:
        return Reading(parts={"__func__": target.__func__, "__self__": target.__self__})

    @staticmethod
    def fill(node: Node, shell: Any, parts: Parts) -> Any:
        return types.MethodType(parts["__func__"], parts["__self__"])


class Wrapper(Kind):
    """A property, a static or class method, or a function with a cache."""

    @staticmethod
    def read(target: Any, allowance: Allowance) -> Reading:
        names = ("fget", "fset", "func", "__wrapped__")
        return Reading(parts={name: getattr(target, name, None) for name in names}, is_whole=False)


class WeakReference(Value):
    @staticmethod
    def read(target: Any, allowance: Allowance) -> Reading:
        return Reading(parts={("referent", ""): target()})

    @staticmethod
    def fill(node: Node, shell: Any, parts: Parts) -> Any:
        referent = parts["referent", ""]
        return weakref.ref(set() if referent is None else referent)  # a new set dies at once


class Generator(Kind):
    """Its place and its variables can be compared, but not set."""

    leads_to_data = True

    @staticmethod
    def read(target: Any, allowance: Allowance) -> Reading:
        frame = target.gi_frame
        if frame is None:
            return Reading(is_whole=False)
        variables = dict(frame.f_locals)
        parts: Parts = {("local", name): value for name, value in variables.items()}
        # Only the garbage collector sees the iterators of `for` loops and of `yield from`.
        held = gc.get_referents(target if sys.version_info >= (3, 11) else frame)
        loops = [each for each in held if hasattr(type(each), "__next__")]
        parts |= {("loop", index): each for index, each in enumerate(loops)}
        return Reading((target.__qualname__, frame.f_lasti), parts, is_whole=False)


class File(Kind):
    """One that is read has a position. What is written has no bearing on the training."""

    @staticmethod
    def read(target: Any, allowance: Allowance) -> Reading:
        if target.closed or target.writable() or not target.seekable():
            return Reading(is_whole=False)
        try:
            return Reading(target.tell())
        except OSError:  # a text file that is being iterated over tells only how far it has read
            return Reading(target.buffer.tell(), is_whole=False, is_readable=False)

    @staticmethod
    def fill(node: Node, shell: Any, parts: Parts) -> Any:
        if shell is not MISSING:
            shell.seek(node.reading.value)
        return shell
