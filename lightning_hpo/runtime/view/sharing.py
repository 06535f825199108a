"""The places in a view where all trials see the same files."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lightning_hpo.runtime.view import overlay
from lightning_hpo.runtime.view.layout import Layout
from lightning_hpo.runtime.view.links import LinkTree
from lightning_hpo.runtime.view.paths import (
    append_paths,
    is_within,
    is_within_any,
    link_or_copy,
    read_paths,
    realpath,
    rebased,
    remove,
    walk,
)
from lightning_hpo.runtime.view.writes import Access, unreported


class Sharing:
    """A shared path that does not exist yet has to wait, since it may become a file or a folder."""

    def __init__(self, layout: Layout, tree: LinkTree, shared: list[str], is_overlay: bool) -> None:
        self._layout, self._tree, self._is_overlay = layout, tree, is_overlay
        self._shared = shared
        self._waiting: set[str] = set()

    def add(self, path: str) -> None:
        """Share a real path from now on."""
        if is_within_any(path, self._shared):
            return
        append_paths(self._layout.shared_list, [path])
        if self._layout.is_in_project(path):
            if not self._is_overlay:
                self._tree.open_parents(path)
            self._waiting.add(path)
            self._connect(path)
        self._shared.append(path)

    def take_over(self) -> None:
        """In a further process of the trial, share what the first one shares."""
        self._shared += read_paths(self._layout.shared_list)
        in_project = filter(self._layout.is_in_project, self._shared)
        self._waiting.update(path for path in in_project if not self._is_connected(path))

    def before(self, name: str, access: Access) -> None:
        if not self._waiting:
            return
        written = os.path.abspath(name)
        for path in list(self._waiting):
            seen = self._layout.reached(path, self._is_overlay)
            if is_within(written, seen) and not (written == seen and access is Access.MAKE_FOLDER):
                is_opened = written == seen and access in (Access.REPLACE, Access.MODIFY)
                self._connect(path, is_a_new_file=is_opened)

    @contextmanager
    def publishing(self) -> Iterator[None]:
        """Add the files that are made meanwhile to the project, unless it has their names.

        Until the end they are the trial's own, so no other trial can find half a download.
        """
        with unreported():
            self._refresh()
            earlier = set(self._own_files(self._layout.working_directory))
        yield
        with unreported():
            made = [p for p in self._own_files(self._layout.working_directory) if p not in earlier]
            self._publish(made)

    def _refresh(self) -> None:
        published = read_paths(self._layout.project.published_list)
        if not self._is_overlay:
            for path in filter(self._layout.is_in_project, published):
                self._tree.reveal(path)
        elif published:
            overlay.refresh(self._layout)
        for path in list(self._waiting):
            self._connect(path)

    def _connect(self, path: str, is_a_new_file: bool = False) -> None:
        if not self._is_connected(path):
            self._publish(list(self._own_files(path)))
            if not (is_a_new_file or os.path.exists(self._real(path))):
                return
            os.makedirs(os.path.dirname(self._real(path)), exist_ok=True)
            if not self._is_overlay:
                self._tree.replace_with_link(path)
            elif os.path.isdir(self._real(path)):
                overlay.bind(self._layout, path)
                for hidden in filter(os.path.isfile, _contents(self._own(path))):
                    os.unlink(hidden)  # or it would come back after the trial has deleted it
            else:  # by a link, so that SQLite puts its journal beside the real file
                os.makedirs(os.path.dirname(path), exist_ok=True)
                os.symlink(self._real(path), f"{path}.{os.getpid()}.partial")
                os.replace(f"{path}.{os.getpid()}.partial", path)
        self._waiting.discard(path)

    def _is_connected(self, path: str) -> bool:
        seen, real = self._layout.reached(path, self._is_overlay), self._real(path)
        if realpath(seen) == real:
            return True
        return os.path.isdir(seen) and os.path.isdir(real) and os.path.samefile(seen, real)

    def _publish(self, paths: list[str]) -> None:
        new = [path for path in paths if not os.path.lexists(self._real(path))]
        if new:
            append_paths(self._layout.project.published_list, new)
        for path in new:
            with suppress(PermissionError):  # then each trial keeps its own
                _put(self._own(path), self._real(path))

    def _own_files(self, path: str) -> Iterator[str]:
        """The real paths that the trial's own files and folders at a path stand for."""
        own = self._own(path)
        return (rebased(name, own, path) for name in _contents(own))

    def _own(self, path: str) -> str:
        layout = self._layout
        if self._is_overlay:
            return self._real(rebased(path, layout.working_directory, layout.upper))
        return layout.mirrored(path)

    def _real(self, path: str) -> str:
        return overlay.underneath(self._layout, path) if self._is_overlay else path


def hand_over(own: str, real: str) -> None:
    """Move what a trial that has ended made under a shared path, where that is still free."""
    for name in _contents(own):
        if not os.path.lexists(rebased(name, own, real)):
            _put(name, rebased(name, own, real))
            if os.path.isfile(name):
                remove(name)


def _contents(top: str) -> list[str]:
    """A file, or a folder and all in it but links. Code may count on an empty folder too."""
    if os.path.islink(top):
        return []
    names = [top, *(each.path for each in walk(top) if not each.is_symlink())]
    plain = (name for name in names if os.path.isfile(name) or os.path.isdir(name))
    return [name for name in plain if "__pycache__" not in name]


def _put(own: str, real: str) -> None:
    if os.path.isdir(own):
        os.makedirs(real, exist_ok=True)
    else:
        os.makedirs(os.path.dirname(real), exist_ok=True)
        link_or_copy(own, real)
