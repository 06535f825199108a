"""What is known about one configuration's training."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from lightning_hpo.goal import loss_sign


class _TextEnum(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class Decision(_TextEnum):
    CONTINUE = "continue"
    PAUSE = "pause"
    STOP = "stop"


class State(_TextEnum):
    RUNNING = "running"
    PAUSED = "paused"
    QUEUED = "queued"  # cut off by a crash or a signal; it goes on before anything else
    COMPLETED = "completed"
    STOPPED = "stopped"
    FAILED = "failed"

    @property
    def ended(self) -> bool:
        return self in (State.COMPLETED, State.STOPPED, State.FAILED)


@dataclass
class Trial:
    """A step is one report of the metric, and steps count from 1."""

    id: int
    parameters: dict[str, Any]
    goal: str
    state: State = State.RUNNING
    values: list[float] = field(default_factory=list)
    best_step: int = 0  # the first step with the best finite value; 0 if there is none
    horizon: int | None = None  # steps in a full run, where the Trainer's limits say
    earliest: int = 1  # the first step at which it may be paused or stopped
    reports_per_epoch: float = 1.0
    lost_steps: int = 0  # trained, then given up along with a checkpoint
    seconds: float = 0.0  # training and validating
    overhead: float = 0.0  # seconds of starting, saving and resuming
    starts: int = 1
    reason: str | None = None  # why it was stopped
    error: str | None = None

    @property
    def steps(self) -> int:
        return len(self.values)

    @property
    def score(self) -> float | None:
        """The best value so far."""
        return self.values[self.best_step - 1] if self.best_step else None

    @property
    def loss(self) -> float:
        """The score, turned so that lower is better; infinite if there is none."""
        return math.inf if self.score is None else loss_sign(self.goal) * self.score

    def record(self, value: float) -> None:
        self.values.append(value)
        if math.isfinite(value) and loss_sign(self.goal) * value < self.loss:
            self.best_step = self.steps

    def rewind(self, steps: int) -> None:
        """Forget the values after `steps`, which are newer than the trial's checkpoint."""
        kept = self.values[:steps]
        self.lost_steps += self.steps - len(kept)
        self.values, self.best_step = [], 0
        for value in kept:
            self.record(value)
