"""Choosing a sweep's folder, and holding it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from lightning_hpo.errors import SweepError
from lightning_hpo.storage.checkpoints import TrialFiles
from lightning_hpo.storage.journal import JOURNAL, read_events


def trial_files(folder: Path, trial_id: int) -> TrialFiles:
    return TrialFiles(folder / "trials" / str(trial_id))


def is_sweep(folder: Path) -> bool:
    return (folder / JOURNAL).is_dir()


def create(parent: Path, name: str) -> Path:
    """A new sweep folder: `name` or, if that is taken, `name-2` and so on."""
    parent.mkdir(parents=True, exist_ok=True)
    # Past the newest, so that the highest number is the newest even after some were deleted.
    for number in itertools.count(max(_numbered(parent, name), default=0) + 1):
        folder = parent / (name if number == 1 else f"{name}-{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    (folder / JOURNAL).mkdir()
    return folder


def newest(parent: Path, name: str) -> Path | None:
    folders = _numbered(parent, name)
    return folders[max(folders)] if folders else None


def _numbered(parent: Path, name: str) -> dict[int, Path]:
    pattern = re.compile(rf"{re.escape(name)}(?:-([1-9]\d*))?")
    folders = {}
    for folder in parent.glob("*"):
        match = pattern.fullmatch(folder.name)
        # "digits-2" may be another sweep's own name.
        if match and is_sweep(folder) and next(read_events(folder), {}).get("name", name) == name:
            folders[int(match[1] or 1)] = folder
    return folders


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Keep other coordinators out. The lock dies with this process."""
    try:
        lock = FileLock(folder / JOURNAL / "lock").acquire(timeout=1)
    except Timeout:
        raise SweepError(f"Another sweep is running in {folder}.") from None
    with lock:
        yield
