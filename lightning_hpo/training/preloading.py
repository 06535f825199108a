"""Imports the libraries that a script begins with, so that its forks start warm.

Only imports that come before any other statement count, since a statement might prepare for
them. The user's own modules are never imported ahead: they may read the arguments.
"""

from __future__ import annotations

import ast
import importlib.machinery
from contextlib import suppress
from pathlib import Path

from lightning_hpo.arguments import PythonTarget


def preload(target: PythonTarget) -> None:
    with suppress(Exception, SystemExit):  # the script will meet the same error, and show it
        if target.is_module:
            _preload_module(target.name, Path.cwd(), set())
        else:
            script = Path(target.name).resolve()
            _preload_file(script, script.parent, set())


def _preload_module(name: str, home: Path, seen: set[Path]) -> bool:
    """Returns whether the module is the user's own."""
    if importlib.machinery.PathFinder.find_spec(name.partition(".")[0], [str(home)]) is None:
        return False
    stem = home.joinpath(*name.split("."))
    for path in (stem.with_suffix(".py"), stem / "__init__.py", stem / "__main__.py"):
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
        elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
            continue
        else:
            return
        if not any([_preload_module(name, home, seen) for name in names]):  # noqa: C419
            exec(compile(ast.Module([statement], []), path, "exec"), {})
