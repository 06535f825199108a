"""Makes a process, and the Pythons that it starts, import the user's modules from a view."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import ExitStack, contextmanager
from typing import Any

from lightning_hpo.runtime.view.layout import Layout
from lightning_hpo.runtime.view.paths import is_within, is_within_any, realpath
from lightning_hpo.runtime.view.sources import LIBRARIES

_MISSING = object()
_LIBRARY_PREFIXES = tuple(folder + os.sep for folder in LIBRARIES)


@contextmanager
def importing_from(layout: Layout, is_overlay: bool, is_fresh: bool) -> Iterator[None]:
    """A process `is_fresh` if it has imported none of the user's modules yet."""

    def in_view(path: str) -> str:
        if not os.path.isabs(path) or is_within_any(realpath(path), LIBRARIES):
            return path
        reached = layout.reached(realpath(path), is_overlay)
        return path if reached == realpath(path) else reached

    paths = list(sys.path)
    own = [in_view(path) for path in layout.project.import_paths]
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    # In a child, an editable install would lead to the project itself.
    moved = [path for path in own if is_within(path, layout.tree)]
    for_children = dict.fromkeys([*(in_view(os.path.abspath(p)) for p in inherited), *moved])
    with ExitStack() as undo:
        undo.callback(_forget_modules_in, layout.tree)
        undo.callback(sys.path.__setitem__, slice(None), paths)
        sys.path[:] = dict.fromkeys([*map(in_view, paths), *own])
        if for_children:
            undo.enter_context(setting(os.environ, "PYTHONPATH", os.pathsep.join(for_children)))
        _forget_listings()
        undo.callback(_forget_listings)
        if not is_fresh and (not is_overlay or len(layout.project.roots) > 1):
            _move_loaded_modules(in_view, undo)
        yield


@contextmanager
def setting(names: MutableMapping[str, Any], name: str, value: Any) -> Iterator[None]:
    earlier, names[name] = names.get(name, _MISSING), value
    try:
        yield
    finally:
        if earlier is _MISSING:
            names.pop(name, None)
        else:
            names[name] = earlier


def _move_loaded_modules(in_view: Callable[[str], str], undo: ExitStack) -> None:
    """Their submodules, and the files that they find beside themselves, are then the view's."""
    for names, file in _loaded_files():
        if in_view(file) != file:
            undo.enter_context(setting(names, "__file__", in_view(file)))
            if isinstance(names.get("__path__"), list):
                folders = list(map(in_view, names["__path__"]))
                undo.enter_context(setting(names, "__path__", folders))


def _loaded_files() -> Iterator[tuple[dict[str, Any], str]]:
    """The user's modules. A fork pays for each module that it touches, so libraries are skipped."""
    is_a_library: dict[str, bool] = {}
    for name in list(sys.modules):
        package = name.partition(".")[0]
        if package not in is_a_library:
            is_a_library[package] = _file_of(package).startswith(_LIBRARY_PREFIXES)
        if not is_a_library[package] and _file_of(name):
            yield vars(sys.modules[name]), _file_of(name)


def _file_of(module: str) -> str:
    names = getattr(sys.modules.get(module), "__dict__", {})  # a lazy module would load for more
    return str(names.get("__file__") or "")


def _forget_modules_in(tree: str) -> None:
    """They may hold paths into a view that is about to go."""
    for names, file in _loaded_files():
        if file.startswith(tree) and file.endswith(".py"):
            sys.modules.pop(names.get("__name__", ""), None)
            parent, _, last = names.get("__name__", "").rpartition(".")
            getattr(sys.modules.get(parent), "__dict__", {}).pop(last, None)


def _forget_listings() -> None:
    for path in list(sys.path_importer_cache):
        if not str(path).startswith(LIBRARIES):
            del sys.path_importer_cache[path]
