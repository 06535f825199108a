"""Imports the libraries that a script begins with, so that its forks start warm.

Only imports that come before any other code count, since that code might prepare for them. The
user's own modules are read for their imports, but never run ahead: they may use the arguments.
"""

from __future__ import annotations

import ast
import importlib.machinery
import importlib.util
import site
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

from lightning_hpo.core.arguments import PythonTarget

LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


class _CodeBegins(Exception):
    pass


def preload(target: PythonTarget) -> None:
    sys.argv = ["", "--help"]  # an installed module that parses them exits, and so is not kept
    with suppress(Exception, SystemExit):  # the script will meet any real error, and show it
        if target.is_module:
            _preload_module(target.name, Path.cwd(), set())
        else:
            script = Path(target.name).resolve()
            _preload_file(script, script.parent, set())


def _preload_module(name: str, home: Path, seen: set[Path]) -> bool:
    """Returns whether the module is the user's own."""
    top, *parts = name.split(".")
    spec = importlib.machinery.PathFinder.find_spec(top, [str(home)]) or importlib.util.find_spec(
        top
    )
    if spec is None:
        raise ModuleNotFoundError(name)
    place = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or ""))
    if not place.is_absolute() or any(map(place.is_relative_to, LIBRARIES)):
        return False
    stem = place.joinpath(*parts)
    for path in (place / "__init__.py", stem.with_suffix(".py"), stem / "__init__.py"):
        if path.is_file() and path not in seen:
            _preload_file(path, home, seen)
    return True


def _preload_file(path: Path, home: Path, seen: set[Path]) -> None:
    seen.add(path)
    for statement in ast.parse(path.read_bytes()).body:
        if isinstance(statement, ast.Import):
            names = [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and not statement.level:
            names = [str(statement.module)]
        elif _only_defines(statement):
            continue
        else:
            raise _CodeBegins
        if not any([_preload_module(name, home, seen) for name in names]):  # noqa: C419
            exec(compile(ast.Module([statement], []), path, "exec"), {})


def _only_defines(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign):
        has_call = any(isinstance(node, ast.Call) for node in ast.walk(statement))
        return not has_call and all(isinstance(each, ast.Name) for each in statement.targets)
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or isinstance(statement, (ast.FunctionDef, ast.ClassDef))
