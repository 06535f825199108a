"""Notices afterwards what a view of links could not prevent."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import suppress

from lightning_hpo.runtime.view.claims import Claims
from lightning_hpo.runtime.view.layout import Layout
from lightning_hpo.runtime.view.links import NOTES, LinkTree
from lightning_hpo.runtime.view.paths import (
    ancestors,
    is_within,
    is_within_any,
    listing,
    read_paths,
    realpath,
    walk,
)
from lightning_hpo.runtime.view.sources import LIBRARIES
from lightning_hpo.storage.journal import JOURNAL

_MOST_ENTRIES = 5000  # under each folder that is linked whole
_BUSY_FOLDERS = (".git", "__pycache__", "lightning_logs", ".ipynb_checkpoints")


def written_through(layout: Layout, tree: LinkTree, claims: Claims) -> list[str]:
    """The user's files that have changed while the trial had a link to them, and used it."""
    began = os.stat(layout.origin_list).st_mtime_ns
    knows_use = _records_use_of_links(layout)
    copied = layout.read_copies()
    changed = []
    for entry in walk(layout.tree):
        path, own = layout.original(entry.path), entry.stat(follow_symlinks=False)
        if not entry.is_symlink():
            time = copied.get(entry.path, own.st_mtime_ns)
            if time != own.st_mtime_ns and tree.is_linked_to_copy(path):
                changed.append(str(layout.project.stored(path)))
        elif knows_use and own.st_atime_ns == 0:
            continue
        elif tree.is_ours(entry.path) and (knows_use or not path.endswith(NOTES)):
            changed += _changed_under(path, began, tree)
    published = set(read_paths(layout.project.published_list))
    explained = published.union(*map(ancestors, published))
    files = [path for path in changed if not os.path.isdir(path)]
    explained.update(*map(ancestors, files))  # a folder counts only if a file has left it
    return sorted(p for p in changed if p not in explained and claims.owner_of(p) is None)


def edited_modules(layout: Layout) -> list[str]:
    """Loaded modules for which the copy had no room, and which have changed since it was taken."""
    project, edited = layout.project, []
    for module in list(sys.modules.values()):
        with suppress(OSError, TypeError, KeyError):
            path = realpath(vars(module)["__file__"])
            is_the_users = is_within_any(path, project.roots) and not is_within_any(path, LIBRARIES)
            if not is_the_users or is_within(path, layout.sweep):
                continue
            is_copied = os.path.exists(str(project.stored(path)))
            if not is_copied and os.stat(path).st_mtime_ns > project.taken_ns:
                edited.append(path)
    return edited


def _changed_under(top: str, began: int, tree: LinkTree) -> Iterator[str]:
    for path in itertools.islice(_breadth_first(top, tree), _MOST_ENTRIES):
        with suppress(FileNotFoundError):
            if os.lstat(path).st_mtime_ns > began:
                yield path


def _breadth_first(top: str, tree: LinkTree) -> Iterator[str]:
    waiting = [top]
    for path in waiting:
        if os.path.basename(path) in _BUSY_FOLDERS or not tree.is_guarded(path):
            continue
        entries = [] if os.path.islink(path) else listing(path, _MOST_ENTRIES)
        if not any(entry.name in (JOURNAL, "pyvenv.cfg", "conda-meta") for entry in entries):
            yield path
            waiting += (entry.path for entry in entries)


def _records_use_of_links(layout: Layout) -> bool:
    """Linux's local file systems set the access time of a link when it is followed."""
    if os.utime not in os.supports_follow_symlinks:
        return False
    probe = layout.part(f"{os.getpid()}.probe")
    os.symlink(layout.scaffold, probe)
    os.utime(probe, (0, 0), follow_symlinks=False)
    os.stat(probe)
    is_recorded = os.lstat(probe).st_atime_ns != 0
    os.unlink(probe)
    return is_recorded
