"""A view made of real folders and symbolic links, for where there is no overlay.

A link is ours if it leads to the very path that its place stands for. Code outside the working
directory is always seen in this way, since what is written there must not be caught.
"""

from __future__ import annotations

import os
import shutil
from collections import deque
from collections.abc import Collection
from contextlib import suppress

from lightning_hpo.core.errors import FatalConfigError
from lightning_hpo.runtime.view.layout import Layout
from lightning_hpo.runtime.view.paths import (
    ancestors,
    append_paths,
    is_within,
    is_within_any,
    link_or_copy,
    listing,
    realpath,
    remove,
)
from lightning_hpo.runtime.view.sources import SECRET

MOST_LINKS = 20_000  # in one folder
_SPARE_LINKS = 200  # for folders without code, which are otherwise linked whole
_MOST_SIBLINGS, _MOST_DISTANT_SIBLINGS = 2000, 100
# People and job schedulers change these while a sweep runs, which must not look like our doing.
NOTES = (".md", ".rst", ".ipynb", ".log", ".out", ".err")
_MOST_NOTE_BYTES = 2**18


class LinkTree:
    """`shared` are the real paths whose links are never replaced."""

    def __init__(self, layout: Layout, shared: Collection[str]) -> None:
        self._layout, self._shared = layout, shared
        self._is_overlay = False
        self._hidden: Collection[str] = ()
        self._copies: list[str] = []

    def build(self, is_overlay: bool, hidden_files: Collection[str]) -> None:
        """Mirror the roots, or under an overlay those that lie outside it."""
        layout, self._is_overlay, self._hidden = self._layout, is_overlay, hidden_files
        roots = layout.project.roots[1:] if is_overlay else layout.project.roots
        folders = {folder for root in roots for folder in (*ancestors(root), root)}
        if is_overlay and is_within_any(layout.working_directory, roots):
            folders.update(ancestors(layout.working_directory))
        for link, _ in layout.project.links:
            if not (is_overlay and layout.is_in_project(link)):
                folders.update(ancestors(link))
        for folder in sorted(folders):
            os.makedirs(layout.mirrored(folder), exist_ok=True)
        near = {os.path.dirname(root) for root in roots}
        waiting, linked_whole = deque(sorted(folders)), deque[str]()
        while waiting:
            folder = waiting.popleft()
            if folder in near or is_within_any(folder, roots):
                most = None if layout.is_in_project(folder) else _MOST_SIBLINGS
            else:
                most = _MOST_DISTANT_SIBLINGS
            real, linked = self._fill(folder, most)
            waiting += (each for each in real if each not in folders)
            linked_whole += linked
        if not is_overlay:
            self._expand_small_folders(linked_whole)
        self._note_copies()

    def is_ours(self, place: str) -> bool:
        try:
            return os.readlink(place) == self._layout.original(place)
        except OSError:
            return False

    def is_guarded(self, path: str) -> bool:
        """Whether a real path is the user's, and so must not be written to."""
        return self._layout.is_in_project(path) and not is_within_any(path, self._shared)

    def link(self, path: str) -> None:
        place = self._layout.mirrored(path)
        os.symlink(path, place, os.name == "nt" and os.path.isdir(path))
        if os.utime in os.supports_follow_symlinks:
            os.utime(place, (0, 0), follow_symlinks=False)  # following it will set its atime

    def open_parents(self, path: str) -> None:
        """Make real folders down to a path, so that what is made there is the trial's."""
        for folder in ancestors(path):
            self.expand(folder)

    def expand(self, folder: str, most: int = MOST_LINKS, is_needed: bool = True) -> list[str]:
        """Turn a link to a folder into a folder of links. Returns the folders among them."""
        place = self._layout.mirrored(folder)
        if not (self.is_guarded(folder) and self.is_ours(place) and os.path.isdir(folder)):
            return []
        if not is_needed and len(listing(folder, most)) > most:
            return []
        self._require_few(folder, listing(folder, most))
        os.unlink(place)
        os.mkdir(place)
        linked = self._fill(folder, None)[1]
        self._note_copies()
        return linked

    def expand_all(self, folder: str) -> None:
        """For code that walks a tree, and so would pass over links to folders."""
        self.expand(folder)
        place = self._layout.mirrored(folder)
        for entry in [] if os.path.islink(place) else listing(place):
            if os.path.isdir(entry) and self.is_guarded(os.path.join(folder, entry.name)):
                self.expand_all(os.path.join(folder, entry.name))

    def detach(self, path: str, keeps_content: bool = True) -> None:
        """Give the trial a file of its own in place of a link, symbolic or hard."""
        place = self._layout.mirrored(path)
        if not os.path.isfile(place):
            return
        is_link = self.is_ours(place) and self.is_guarded(path)
        if is_link or (not os.path.islink(place) and self.is_linked_to_copy(path)):
            partial = self._layout.part(f"{os.getpid()}.partial")
            if keeps_content:
                shutil.copy2(place, partial)
            else:
                open(partial, "wb").close()
                shutil.copymode(place, partial)
            os.replace(partial, place)

    def detach_all(self, path: str) -> None:
        """For what is about to be renamed, since a link is known by its place."""
        self.expand(path)
        self.detach(path)
        place = self._layout.mirrored(path)
        for entry in [] if os.path.islink(place) else listing(place):
            self.detach_all(os.path.join(path, entry.name))

    def reveal(self, path: str) -> None:
        """Link a file or folder that has come into the project since the view was made."""
        for each in (*ancestors(path), path):
            place = self._layout.mirrored(each)
            if not os.path.lexists(place) and os.path.lexists(each):
                with suppress(FileExistsError, FileNotFoundError):
                    self.link(each)
            if os.path.islink(place):
                return

    def replace_with_link(self, path: str) -> None:
        self.open_parents(path)
        place = self._layout.mirrored(path)
        os.makedirs(os.path.dirname(place), exist_ok=True)
        if is_within(realpath(os.path.dirname(place)), self._layout.tree):
            remove(place)
            self.link(path)

    def _fill(self, folder: str, most: int | None) -> tuple[list[str], list[str]]:
        """Returns the subfolders that are real and still to be filled, and those linked whole."""
        layout, place = self._layout, self._layout.mirrored(folder)
        present = {entry.name: entry for entry in listing(place)}
        real = [n for n, entry in present.items() if entry.is_dir(follow_symlinks=False)]
        taken, linked = set(present), []
        store = layout.project.stored(folder)
        for entry in listing(store) if store else ():
            target = os.path.join(place, entry.name)
            if entry.name in taken or self._shows_through(os.path.join(folder, entry.name)):
                continue
            taken.add(entry.name)
            if entry.is_dir():
                os.mkdir(target)
                real.append(entry.name)
            else:
                self._copy(entry.path, target, entry.name.endswith((".py", ".pyc")))
        for link, destination in layout.project.links:
            name = os.path.basename(link)
            if os.path.dirname(link) == folder and name not in taken:
                taken.add(name)
                os.symlink(layout.reached(destination, self._is_overlay), os.path.join(place, name))
        entries = listing(folder, most or MOST_LINKS)
        if most is None:
            self._require_few(folder, entries)
        elif len(entries) > most == _MOST_DISTANT_SIBLINGS:
            entries = []
        for entry in entries:
            if entry.name == "__pycache__" or entry.path == layout.sweep:
                continue
            if entry.name not in taken and entry.path not in self._hidden:
                self._add(entry, os.path.join(place, entry.name))
                if entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                    linked.append(entry.path)
        return [os.path.join(folder, name) for name in real], linked

    def _shows_through(self, path: str) -> bool:
        is_overlaid = self._is_overlay and path == self._layout.working_directory
        return is_overlaid or path in self._shared

    def _add(self, entry: os.DirEntry[str], target: str) -> None:
        if entry.is_symlink() and is_within_any(entry.path, self._layout.project.roots):
            destination = self._layout.reached(realpath(entry.path), self._is_overlay)
            os.symlink(destination, target, os.path.isdir(destination))
        elif _is_a_small_note(entry) and self.is_guarded(entry.path):
            self._copy(entry.path, target, False)
        else:
            self.link(entry.path)

    def _copy(self, source: str, target: str, may_link: bool) -> None:
        if may_link:
            link_or_copy(source, target)
        else:
            shutil.copy2(source, target)
        self._copies += [target[len(self._layout.tree) :], str(os.stat(target).st_mtime_ns)]

    def _note_copies(self) -> None:
        if self._copies:
            append_paths(self._layout.copies_list, self._copies)
            self._copies = []

    def is_linked_to_copy(self, path: str) -> bool:
        stored, place = self._layout.project.stored(path), self._layout.mirrored(path)
        return stored is not None and os.path.exists(stored) and os.path.samefile(stored, place)

    def _expand_small_folders(self, folders: deque[str]) -> None:
        """Then even code that is not Python can add files there."""
        spare = _SPARE_LINKS
        while folders and spare > 0:
            folder = folders.popleft()
            if self.is_guarded(folder):
                count = len(listing(folder, spare))
                if count <= spare:
                    folders += self.expand(folder)
                spare -= count + 1 if count <= spare else 1

    def _require_few(self, folder: str, entries: list[os.DirEntry[str]]) -> None:
        if len(entries) > MOST_LINKS:
            name = os.path.relpath(folder, self._layout.working_directory)
            raise FatalConfigError(
                f"The folder {name} has more than {MOST_LINKS} entries, too many to give each "
                f"trial a view of its own here. If trials may share it, set shared_paths: [{name}]."
            )


def _is_a_small_note(entry: os.DirEntry[str]) -> bool:
    if not entry.name.endswith(NOTES) or SECRET.search(entry.name) or not entry.is_file():
        return False
    return entry.stat().st_size <= _MOST_NOTE_BYTES and os.access(entry, os.R_OK)
