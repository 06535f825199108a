"""What training and starting have been measured to cost."""

from __future__ import annotations

from collections import deque

from lightning_hpo.core.trial import Trial

_RECENT_STARTS = 15


class Costs:
    def __init__(self) -> None:
        self._seconds = 0.0
        self._steps = 0
        self._starts: deque[float] = deque(maxlen=_RECENT_STARTS)
        self._cold_starts: list[float] = []

    def add_training(self, seconds: float, steps: int = 1) -> None:
        if seconds > 0:
            self._seconds += seconds
            self._steps += steps

    def add_start(self, seconds: float, workers: int) -> None:
        """Each worker's first start is left out: it may have waited for the imports."""
        if len(self._cold_starts) < workers:
            self._cold_starts.append(seconds)
        else:
            self._starts.append(seconds)

    @property
    def knows_only_cold_starts(self) -> bool:
        return bool(self._cold_starts) and not self._starts

    @property
    def start_seconds(self) -> float:
        """The least of late: early starts import libraries that later ones find imported."""
        return min(self._starts, default=0.0)

    @property
    def least_start_seconds(self) -> float:
        """As `start_seconds`, but a cold start stands in until there is another."""
        return min(self._starts or self._cold_starts, default=0.0)

    @property
    def start_in_steps(self) -> float | None:
        """None until both costs are known."""
        return self.start_seconds / self.step_seconds() if self._starts and self._steps else None

    def step_seconds(self, trial: Trial | None = None) -> float:
        """The trial's own pace, or else everyone's; 0 if nothing has been measured."""
        if trial and trial.seconds > 0 and trial.steps + trial.lost_steps:
            return trial.seconds / (trial.steps + trial.lost_steps)
        return self._seconds / max(self._steps, 1)
