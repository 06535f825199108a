"""Sends a trial's values to the coordinator, with what they cost."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

from lightning_hpo.callback.schedule import Progress
from lightning_hpo.core.trial import Decision
from lightning_hpo.runtime.cuda import Meter
from lightning_hpo.runtime.messages import Report, Usage, Verdict

_SECONDS_BETWEEN_USAGES = 2.0


class Reporter:
    def __init__(self, ask: Callable[[Report], Any], meter: Meter | None, began: float) -> None:
        self.decision = Decision.CONTINUE
        self._ask, self._meter = ask, meter
        self._overhead = 0.0
        self._mark = began
        self._measured_at = -_SECONDS_BETWEEN_USAGES

    def start_training(self) -> None:
        """The time until now was overhead."""
        self._overhead = self._lap()

    def send(
        self,
        values: Sequence[float],
        progress: Progress,
        can_pause: bool,
        metrics: dict[str, float],
    ) -> Verdict:
        overhead, self._overhead = self._overhead, 0.0
        report = Report(
            value=values[0],
            others=tuple(values[1:]),
            epoch=progress.epoch,
            horizon=progress.horizon,
            earliest=progress.earliest,
            reports_per_epoch=progress.reports_per_epoch,
            can_pause=can_pause and progress.last_in_epoch,
            seconds=self._lap(),
            overhead=overhead,
            metrics=metrics,
            usage=self._usage(),
        )
        verdict: Verdict = self._ask(report)
        return verdict

    def obey(self, verdict: Verdict) -> None:
        """Every rank does this, where only the first sends."""
        self.decision = verdict.decision
        if self._meter is not None:
            self._meter.cap(verdict.memory_mb)

    def _usage(self) -> Usage | None:
        if self._meter is None or time.monotonic() - self._measured_at < _SECONDS_BETWEEN_USAGES:
            return None
        self._measured_at = time.monotonic()
        return self._meter.read()

    def _lap(self) -> float:
        earlier, self._mark = self._mark, time.monotonic()
        return self._mark - earlier
