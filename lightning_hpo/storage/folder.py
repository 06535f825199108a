"""Choosing a sweep's folder, and holding it."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lightning_hpo.core.errors import ConfigError, SweepError
from lightning_hpo.storage.checkpoints import TrialFiles
from lightning_hpo.storage.journal import JOURNAL, read_events
from lightning_hpo.storage.locks import is_locked, locked
from lightning_hpo.storage.state import SweepState
from lightning_hpo.storage.stop_requests import take_stop_requests

_LOCK = "lock"


def trial_files(folder: Path, trial_id: int) -> TrialFiles:
    return TrialFiles(folder / "trials" / str(trial_id))


def is_sweep(folder: Path) -> bool:
    return (folder / JOURNAL).is_dir()


def find(path: Path) -> Path:
    """The sweep at this path or, in an output directory, the one that was last written to."""
    path = path.expanduser()
    try:
        if is_sweep(path):
            return path
        inside = [each for each in path.iterdir() if os.path.isdir(each / JOURNAL)]  # noqa: PTH112
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Name a sweep's folder.") from None
    if not inside:
        raise ConfigError(f"{path} is not a sweep's folder, and holds none: it has no {JOURNAL}/.")
    return max(inside, key=lambda folder: (_last_written(folder), folder))


def _last_written(folder: Path) -> float:
    journal = folder / JOURNAL
    return max(path.stat().st_mtime for path in (journal, *journal.glob("*.jsonl")))


def create(parent: Path, name: str) -> Path:
    """A new sweep folder: `name` or, if that is taken, `name-2` and so on."""
    parent.mkdir(parents=True, exist_ok=True)
    while True:
        folder = next_folder(parent, name)
        with suppress(FileExistsError):  # another sweep was quicker
            folder.mkdir()
            (folder / JOURNAL).mkdir()
            return folder


def next_folder(parent: Path, name: str) -> Path:
    return next(free_folders(parent, name))


def free_folders(parent: Path, name: str) -> Iterator[Path]:
    """Past the newest, so that the highest number is the newest even after some were deleted."""
    numbers = itertools.count(max(_numbered(parent, name), default=0) + 1)
    folders = (parent / (name if number == 1 else f"{name}-{number}") for number in numbers)
    return (folder for folder in folders if not os.path.lexists(folder))


def newest(parent: Path, name: str) -> Path | None:
    folders = _numbered(parent, name)
    return folders[max(folders)] if folders else None


def _numbered(parent: Path, name: str) -> dict[int, Path]:
    pattern = re.compile(rf"{re.escape(name)}(?:-([1-9]\d*))?")
    folders = {}
    for folder in parent.glob("*"):
        match = pattern.fullmatch(folder.name)
        # "digits-2" may be another sweep's own name.
        if match and is_sweep(folder) and _name_of(folder) in (None, name):
            folders[int(match[1] or 1)] = folder
    return folders


def _name_of(folder: Path) -> str | None:
    header = SweepState.of(itertools.islice(read_events(folder), 1)).header
    return None if header is None else header.name


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Keep other coordinators out. The lock dies with this process."""
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder / JOURNAL / _LOCK, timeout=1))
        except TimeoutError:
            raise SweepError(f"Another sweep is running in {folder}.") from None
        take_stop_requests(folder)  # they were meant for a run that has ended
        yield


def is_held(folder: Path) -> bool:
    return is_locked(folder / JOURNAL / _LOCK)
