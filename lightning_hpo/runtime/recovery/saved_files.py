"""Notices if a trial's code, as it starts again, spoils what its training has saved.

Such code empties its output folder, or saves the untrained model as the best so far.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

# What code loads again. Logs and pictures are not worth a second training.
_SAVED = (".ckpt", ".pt", ".pth", ".safetensors", ".bin", ".pkl", ".joblib", ".npy", ".npz", ".h5")


class SavedFiles:
    """Must be made before the trial's code runs.

    Args:
        listing: Gives the paths of the trial's own files, by their names.
        is_resumed: Whether the trial goes on from a checkpoint.
    """

    def __init__(self, listing: Callable[[], Mapping[str, str]], is_resumed: bool) -> None:
        self._listing = listing
        self._at_launch = self._times() if is_resumed else {}
        self._earlier: list[str] = []
        self._training_since = 0

    def begin_training(self) -> None:
        self._training_since = time.time_ns()

    def written(self) -> list[str]:
        """The files that the training has written, in this process or an earlier one."""
        new = (name for name, changed in self._times().items() if changed > self._training_since)
        return sorted({*self._earlier, *new})

    def spoilt(self, written: list[str]) -> list[str]:
        """Those of these files that this process has replaced or removed."""
        self._earlier, now = [name for name in written if name in self._at_launch], self._times()
        return [name for name in self._earlier if now.get(name) != self._at_launch[name]]

    def _times(self) -> dict[str, int]:
        times = {}
        for name, path in self._listing().items():
            if name.endswith(_SAVED) and not name.startswith("hpo-"):
                with suppress(FileNotFoundError):
                    times[name] = Path(path).stat().st_mtime_ns
        return times
