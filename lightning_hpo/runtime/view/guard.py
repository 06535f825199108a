"""Keeps Python's writes from passing through the links of a view."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from lightning_hpo.runtime.view.claims import Claims
from lightning_hpo.runtime.view.layout import Layout
from lightning_hpo.runtime.view.links import LinkTree
from lightning_hpo.runtime.view.paths import is_within, realpath, walk
from lightning_hpo.runtime.view.writes import Access

_MOST_LINKS_FOR_A_GUESS = 1000


class Guard:
    def __init__(self, layout: Layout, tree: LinkTree, claims: Claims) -> None:
        self._layout, self._tree, self._claims = layout, tree, claims

    def before(self, name: str, access: Access) -> None:
        """Replace the links that the access would pass through."""
        layout = self._layout
        written, destination = os.path.abspath(name), _destination(name, access)
        if is_within(written, layout.tree):
            if access is Access.WALK and not is_within(destination, layout.home):
                return  # nothing below a link is a link of ours
            with _locked(layout.part("lock")):
                self._make_own(destination, access)
            destination = _destination(name, access)
        if access is Access.WALK or access is Access.MAKE_FOLDER or "__pycache__" in destination:
            return
        if self._tree.is_guarded(destination):  # an absolute path, which no link can turn aside
            inside = walk(destination) if access in (Access.MOVE, Access.REMOVE_TREE) else ()
            for path in (destination, *(entry.path for entry in inside)):
                self._claims.claim(path)

    def staying_in_view(self, resolve: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps `os.path.realpath`, which would otherwise lead out through a link."""

        @functools.wraps(resolve)
        def resolve_in_view(filename: Any, **options: Any) -> Any:
            real = resolve(filename, **options)
            is_the_users = isinstance(real, str) and self._tree.is_guarded(real)
            if is_the_users and is_within(os.path.abspath(filename), self._layout.tree):
                return self._layout.mirrored(real)
            return real

        return resolve_in_view

    def _make_own(self, path: str, access: Access) -> None:
        tree = self._tree
        if is_within(path, self._layout.tree):
            path = self._layout.original(path)
        elif not tree.is_guarded(path):
            return
        tree.open_parents(path)
        if access is Access.REPLACE or access is Access.MODIFY:
            tree.detach(path, keeps_content=access is Access.MODIFY)
            tree.expand(path, _MOST_LINKS_FOR_A_GUESS, is_needed=False)
        elif access is Access.MAKE_FOLDER:  # a writer that is not Python may come next
            tree.expand(path, _MOST_LINKS_FOR_A_GUESS, is_needed=False)
        elif access is Access.MOVE:
            tree.detach_all(path)
        elif access is not Access.SET_NAME:
            tree.expand_all(path)


def _destination(name: str, access: Access) -> str:
    folder, last = os.path.split(name.rstrip(os.sep) or name)
    if access in (Access.SET_NAME, Access.MOVE) and last not in (os.curdir, os.pardir):
        return os.path.join(realpath(folder), last)  # these act on a link, not on its target
    return realpath(name)


@contextmanager
def _locked(path: str) -> Iterator[None]:
    """Keeps out the trial's other threads, ranks and loader workers, and dies with its holder."""
    while True:
        try:
            os.symlink(str(os.getpid()), path)
            break
        except FileExistsError:
            import psutil

            with suppress(FileNotFoundError):
                if not psutil.pid_exists(int(os.readlink(path))):
                    os.unlink(path)
            time.sleep(0.001)
    try:
        yield
    finally:
        os.unlink(path)
