"""Looking through a user's folders without wandering into environments, results or data sets."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from lightning_hpo.storage.folder import is_sweep

_NOT_THE_USERS = ("__pycache__", "site-packages", "node_modules", "lightning_logs")
_MARKS_OF_AN_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}
_MOST_ENTRIES = 500  # a folder that has more, and no Python among them, is a data set


def entries_of(folder: Path) -> list[os.DirEntry[str]]:
    """Those that are not hidden; none if the folder is not worth a look."""
    try:
        with os.scandir(folder) as listing:
            entries = list(itertools.islice(listing, _MOST_ENTRIES + 1))
            if len(entries) > _MOST_ENTRIES and not has_python(entries):
                return []
            entries += listing
        if is_sweep(folder) and not has_python(entries):
            return []
    except OSError:
        return []
    if any(entry.name in _MARKS_OF_AN_ENVIRONMENT for entry in entries):
        return []
    return [e for e in entries if not e.name.startswith(".") and e.name not in _NOT_THE_USERS]


def has_python(entries: list[os.DirEntry[str]]) -> bool:
    return any(entry.name.endswith(".py") for entry in entries)


def subfolders(folder: Path, depth: int) -> Iterator[Path]:
    for entry in entries_of(folder) if depth else ():
        if entry.is_dir(follow_symlinks=False):
            yield Path(entry)
            yield from subfolders(Path(entry), depth - 1)
