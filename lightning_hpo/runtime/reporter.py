"""Sends a trial's values to the coordinator, with what they cost, and waits through a pause."""

from __future__ import annotations

import dataclasses
import time
from typing import Any

from lightning_hpo.core.trial import Decision
from lightning_hpo.runtime.accelerators import Accelerator
from lightning_hpo.runtime.channel import Channel
from lightning_hpo.runtime.libraries import ImportLog
from lightning_hpo.runtime.messages import (
    Ended,
    Imported,
    LetGo,
    OptionValues,
    Outcome,
    Report,
    Scouted,
    Verdict,
    Waiting,
    Wake,
)
from lightning_hpo.runtime.placement import USAGE_SECONDS


class Reporter:
    def __init__(self, channel: Channel, accelerator: Accelerator, can_pause: bool) -> None:
        self.is_stopped = False
        self.imports: ImportLog | None = None
        self.options: dict[str, Any] | None = None  # to go with the next report
        self.tuned_values: dict[str, Any] = {}  # likewise
        self.torch_seed: int | None = None
        self._channel, self._accelerator, self._can_pause = channel, accelerator, can_pause
        self._overhead = 0.0
        self._lap_began = time.monotonic()
        self._usage_due_at = 0.0
        self._work_done = 0.0

    @property
    def let_go(self) -> LetGo | None:
        return self._channel.let_go

    def begin_training(self) -> None:
        """The time until now was overhead."""
        self._overhead += self._lap()

    def show_progress(self, work_done: float) -> None:
        """Call this often; it sends the process's usage when that is due."""
        self._work_done = work_done
        if time.monotonic() >= self._usage_due_at:
            self._channel.send(self._accelerator.usage(work_done))
            self._usage_due_at = time.monotonic() + USAGE_SECONDS

    def send(self, report: Report, work_done: float) -> Verdict:
        self.show_progress(work_done)
        if self.imports is not None:
            self._channel.send(Imported(self.imports.close()))
            self.imports = None
        overhead, self._overhead = self._overhead, 0.0
        can_pause = report.can_pause and self._can_pause
        facts: dict[str, Any] = {"seconds": self._lap(), "overhead": overhead}
        facts["options"] = OptionValues(self.options, self.tuned_values) if self.options else None
        self.options = None
        facts["torch_seed"] = self.torch_seed
        self._channel.send(dataclasses.replace(report, can_pause=can_pause, **facts))
        verdict: Verdict = self._channel.receive(Verdict)
        self.is_stopped = verdict.decision is Decision.STOP
        self._accelerator.cap(verdict.memory_mb)
        return verdict

    def end_scout(self, value: float) -> Ended:
        return Ended(Outcome.SCOUTED, look=Scouted(float(value), self._lap(), self._overhead))

    def wait(self, stats: dict[str, Any]) -> float:
        """Until the trial is woken or let go. Returns the seconds that it waited."""
        began = time.monotonic()
        if self.let_go is None:
            self._accelerator.free_caches()
            self._channel.send(Waiting(self._accelerator.usage(self._work_done), stats))
            answer = self._channel.receive(Wake, LetGo)
            if isinstance(answer, Wake):
                self._accelerator.cap(answer.memory_mb)
        waited = time.monotonic() - began
        self._lap_began += waited
        return waited

    def _lap(self) -> float:
        began, self._lap_began = self._lap_began, time.monotonic()
        return self._lap_began - began
