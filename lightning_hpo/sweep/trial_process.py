"""A trial's life in one process."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from lightning_hpo.core.trial import Decision, Trial
from lightning_hpo.runtime.messages import Task


@dataclass
class TrialProcess:
    trial: Trial
    task: Task
    worker: int | None = None  # a number for people; None while it waits
    decision: Decision = Decision.CONTINUE  # the study's latest
    is_leaving: bool = False  # it has been let go
    deadline: float = math.inf  # of its `trial_timeout`, by `time.monotonic`
    has_timed_out: bool = False
    is_stopped: bool = False  # by the `stop` command
    logged: set[str] = field(default_factory=set)  # the names of its metrics

    @property
    def is_waiting(self) -> bool:
        return self.worker is None and not self.is_leaving
