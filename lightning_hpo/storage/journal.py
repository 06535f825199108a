"""The record of a sweep: JSON lines, one file for each writer. `docs/files.md` has the format."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from lightning_hpo.core.errors import SweepError
from lightning_hpo.storage.encoding import decode, encode
from lightning_hpo.storage.events import (
    VERSION,
    Confirmed,
    Event,
    SweepClosed,
    SweepStarted,
    TrialEnded,
    from_line,
    to_line,
)

JOURNAL = "journal"
# A power cut may lose the reports after the last of these, which are then simply made again.
_SYNCED = (SweepStarted, TrialEnded, SweepClosed, Confirmed)


class JournalWriter:
    """Starts a file of its own, so that it never appends to another writer's torn line."""

    def __init__(self, folder: Path, name: str | None = None) -> None:
        """A coordinator's file takes the next number as its name."""
        name = name or f"{max((int(path.stem) for path in _files(folder)), default=0) + 1:04d}"
        self._file = (folder / JOURNAL / f"{name}.jsonl").open("xb", buffering=0)

    def append(self, event: Event) -> None:
        line = memoryview(f"{encode(to_line(event))}\n".encode())
        while line:
            line = line[self._file.write(line) :]
        if isinstance(event, _SYNCED):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def _files(folder: Path) -> list[Path]:
    paths = (path for path in (folder / JOURNAL).glob("*.jsonl") if path.stem.isdecimal())
    return sorted(paths, key=lambda path: int(path.stem))


def read_events(folder: Path) -> Iterator[Event]:
    for path in _files(folder):
        yield from events_in(path)


def events_in(path: Path) -> Iterator[Event]:
    with path.open("rb") as file:
        for number, text in enumerate(file, 1):
            if not text.endswith(b"\n"):  # its writer was cut off
                break
            try:
                line = decode(text.decode())
                if number == 1 and line["version"] > VERSION:
                    raise SweepError(
                        f"{path} has format version {line['version']}, and this lightning_hpo "
                        f"reads up to {VERSION}. Upgrade it."
                    )
                event = from_line(line)
            except (ValueError, KeyError, TypeError):
                if file.peek(1):
                    raise SweepError(f"{path} is damaged at line {number}.") from None
                break
            yield event
