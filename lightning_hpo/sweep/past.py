"""What a folder's journal holds already. A long one is read while the workers start."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning_hpo.reporting.terminal.live import LiveDisplay, open_display
from lightning_hpo.storage.journal import JOURNAL, Record, read_events


class Past:
    """`likely` is the folder that the sweep is expected to go on in."""

    def __init__(self, likely: Path | None) -> None:
        self._early: tuple[Any, tuple[Record, LiveDisplay]] | None = None
        self._reader = threading.Thread(target=self._read_early, args=[likely], daemon=True)
        self._reader.start()

    def of(self, folder: Path) -> tuple[Record, LiveDisplay]:
        """Call this once the folder is held, so that no other sweep can add to it."""
        self._reader.join()
        early, self._early = self._early, None
        return early[1] if early and early[0] == _sizes(folder) else _read(folder)

    def _read_early(self, folder: Path | None) -> None:
        if folder is not None:
            with suppress(Exception):  # `of` meets it again, and raises it
                self._early = _sizes(folder), _read(folder)


def _sizes(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_size for path in (folder / JOURNAL).glob("*.jsonl")}


def _read(folder: Path) -> tuple[Record, LiveDisplay]:
    record = Record()

    def events() -> Iterator[dict[str, Any]]:
        for event in read_events(folder):
            record.apply(event)
            yield event

    return record, open_display(events())
