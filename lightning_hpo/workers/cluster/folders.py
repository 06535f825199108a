"""Looking through a user's folders without wandering into environments, results or data sets."""

from __future__ import annotations

import itertools
import os
from pathlib import Path

from lightning_hpo.storage.folder import is_sweep

_NOT_THE_USERS = ("__pycache__", "site-packages", "node_modules", "lightning_logs")
_MARKS_OF_AN_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}
_MOST_ENTRIES = 500  # a folder that has more, and no Python among them, is a data set
_DEPTH_OF_A_PACKAGE, _MOST_SUBPACKAGES = 2, 20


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


def holds_python(folder: Path, depth: int = _DEPTH_OF_A_PACKAGE) -> bool:
    """A package needs no `__init__.py`, so its modules may all lie further down."""
    entries = entries_of(folder)
    inner = (Path(entry) for entry in entries[:_MOST_SUBPACKAGES] if entry.is_dir())
    return has_python(entries) or (depth > 0 and any(holds_python(p, depth - 1) for p in inner))
