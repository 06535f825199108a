"""Keeps saving to a small share of a trial's time."""

from __future__ import annotations

import time

import torch
from pytorch_lightning import Trainer

SHARE = 0.02
BYTES_PER_SECOND = 400e6  # assumed until a save has been timed
_SHORTEST_INTERVAL = 5.0


class Pacer:
    """Says when the next checkpoint is due.

    Rank 0's clock decides. It also says how many calls may pass before it is asked again, so that
    the ranks need no collective at the others.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._save_seconds: float | None = None
        self._since = time.monotonic()
        self._calls = self._next_question = 0

    def start(self) -> None:
        self._since = time.monotonic()
        self._calls = self._next_question = 0

    def note_save(self, seconds: float) -> None:
        self._save_seconds = seconds
        self.start()

    def exclude(self, seconds: float) -> None:
        self._since += seconds

    def is_due(self) -> bool:
        if self._trainer.world_size == 1:
            return self._seconds_left() <= 0
        self._calls += 1
        if self._calls < self._next_question:
            return False
        calls_left = self._trainer.strategy.broadcast(self._calls_left())
        self._next_question = self._calls + calls_left
        return calls_left == 0

    def _seconds_left(self) -> float:
        if self._save_seconds is None:
            self._save_seconds = expected_bytes(self._trainer) / BYTES_PER_SECOND
        interval = max(self._save_seconds / SHARE, _SHORTEST_INTERVAL)
        return self._since + interval - time.monotonic()

    def _calls_left(self) -> int:
        seconds_left = self._seconds_left()
        if seconds_left <= 0:
            return 0
        rate = self._calls / max(time.monotonic() - self._since, 1e-3)
        # No further ahead than the calls so far, since the rate may fall.
        return max(min(int(rate * seconds_left), self._calls), 1)


def expected_bytes(trainer: Trainer) -> int:
    """A weight that trains brings a gradient and, with Adam, two averages."""
    weights = trainer.lightning_module.parameters()
    ready = (each for each in weights if not torch.nn.parameter.is_lazy(each))
    return sum(each.nbytes * (4 if each.requires_grad else 1) for each in ready)
