"""What a folder's journal holds already. A long one is read while the workers start."""

from __future__ import annotations

import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning_hpo.storage.journal import JOURNAL
from lightning_hpo.storage.state import SweepState


class Past:
    """`likely` is the folder that the sweep is expected to go on in."""

    def __init__(self, likely: Path | None) -> None:
        self._early: tuple[Any, SweepState] | None = None
        self._reader = threading.Thread(target=self._read_early, args=[likely], daemon=True)
        self._reader.start()

    def of(self, folder: Path) -> SweepState:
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


def _read(folder: Path) -> SweepState:
    return SweepState.read(folder, keeps_metrics=False)
