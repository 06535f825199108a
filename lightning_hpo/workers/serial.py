"""Trains in the calling process, where a debugger can follow it. Trials never pause."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime.channel import Channel
from lightning_hpo.runtime.job import Job
from lightning_hpo.runtime.messages import Check, Ended, FindGpus, LetGo, Start, Task
from lightning_hpo.runtime.process import answer_before_training, train_in_caller
from lightning_hpo.workers.base import Handler
from lightning_hpo.workers.hardware import DeviceRequest
from lightning_hpo.workers.machine import MachineWorkers


class SerialWorkers(MachineWorkers):
    def __init__(self, job: Job, request: DeviceRequest, memory_limit_mb: float | None) -> None:
        if job.program.owns_its_process:
            problem = "a command needs a process of its own. Use {type: lightning, num_workers: 1}."
            raise ConfigError(problem, ("hyperopt", "executor"))
        super().__init__(request, 1, memory_limit_mb)
        self._job = job
        self._next: Task | None = None
        self._channel: Channel | None = None
        self._handle: Handler  # that of the present `poll`

    def _ask(self, request: FindGpus | Check) -> Any:
        if isinstance(request, Check) and self.ranks > 1:
            problem = "the serial executor trains on one device. Use the lightning executor."
            raise ConfigError(problem, ("trainer", "devices"))
        return answer_before_training(self._job, request, channel=None)

    def start(self, task: Task) -> None:
        self._next = task
        self._channel = Channel(lambda message: self._pass_on(self._handle, task.trial_id, message))

    def poll(self, handle: Handler, timeout: float) -> None:
        """Runs the whole trial."""
        task, self._next, self._handle = self._next, None, handle
        if task is not None and self._channel is not None:
            start = Start(task, self._placements[task.trial_id])
            self._channel.send(train_in_caller(self._job, start, self._channel))

    def let_go(self, trial_id: int, save: bool) -> None:
        if self._channel is not None:
            self._channel.take(LetGo(save))

    def wake(self, trial_id: int) -> None:
        raise AssertionError("No trial waits here.")

    def kill(self, trial_id: int, ended: Ended) -> None:
        raise AssertionError("There is no trial_timeout here.")

    def to_let_go(self, waiting: Sequence[int]) -> list[int]:
        return []

    def close(self) -> None:
        pass
