"""One slot on a node: local workers that train one trial at a time, while others wait."""

from __future__ import annotations

import dataclasses
import math
import os
import queue
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lightning_hpo.runtime.job import Job
from lightning_hpo.runtime.messages import (
    Check,
    Ended,
    FindGpus,
    LetGo,
    Outcome,
    Report,
    Task,
    Told,
    Verdict,
    Waiting,
    Wake,
)
from lightning_hpo.runtime.placement import FoundGpus, Gpu, Usage
from lightning_hpo.workers.base import Handler, Message
from lightning_hpo.workers.cluster.demand import Demand
from lightning_hpo.workers.cluster.protocol import Crowded, FromSlot, Kill, Priorities, ToSlot
from lightning_hpo.workers.hardware import DeviceRequest, Host
from lightning_hpo.workers.hardware.device import CONTEXT_MB, LEAST_CLAIM_MB
from lightning_hpo.workers.local import LocalWorkers

_TICK_SECONDS = 0.05


class SlotWorkers(LocalWorkers):
    """They keep to the share of the node that Ray has given them."""

    def __init__(self, job: Job, demand: Demand, memory_limit_mb: float | None) -> None:
        needs_gpu = "trainer.accelerator" if demand.needs_cuda else None
        request = DeviceRequest(None if demand.gpus else (), demand.ranks, needs_gpu)
        node = Host.here()
        host = dataclasses.replace(
            node,
            cores=demand.threads * demand.ranks,
            total_mb=node.total_mb * min(demand.cpus / node.cores, 1),
            most_threads=math.inf,  # Ray sets OMP_NUM_THREADS for its own processes
        )
        start_method = "fork" if sys.platform == "linux" else "spawn"
        super().__init__(job, start_method, request, 1, memory_limit_mb, host)
        self._gpu_share = min(demand.gpus, 1.0)
        self.gpus: tuple[int, ...] = ()  # as the node numbers them

    def withdraw(self, trial_id: int) -> None:
        """The trial has asked for a place, and no longer wants it."""
        self._packer.remove(trial_id)

    def _ask(self, request: FindGpus | Check) -> Any:
        answer = super()._ask(request)
        if not isinstance(answer, FoundGpus) or not answer.gpus:
            return answer
        self.gpus = tuple(map(_index_on_the_node, answer.gpus))
        gpus = tuple(share_of(gpu, self._gpu_share) for gpu in answer.gpus)
        self._limit_mb = min(self._limit_mb or math.inf, *(gpu.free_mb for gpu in gpus))
        return dataclasses.replace(answer, gpus=gpus)

    def _pass_on(self, handle: Handler, trial_id: int, message: Any) -> Verdict | None:
        if self._gpu_share < 1 and isinstance(message, Usage):  # what is free is other slots'
            message = dataclasses.replace(message, free_mb=None)
        return super()._pass_on(handle, trial_id, message)


def share_of(gpu: Gpu, share: float) -> Gpu:
    """The GPU as a slot with this share of it may see it."""
    share_mb = max(share * gpu.total_mb - CONTEXT_MB, LEAST_CLAIM_MB)
    return dataclasses.replace(gpu, total_mb=share_mb, free_mb=min(gpu.free_mb, share_mb))


def _index_on_the_node(gpu: Gpu) -> int:
    token = "".join(os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[gpu.index :][:1])
    return int(token) if token.isdecimal() else gpu.index


class Slot:
    """Stands in for the coordinator, whose commands may arrive after their trial has gone."""

    def __init__(self, workers: SlotWorkers, tell: Callable[[FromSlot], None]) -> None:
        self.commands: queue.SimpleQueue[ToSlot] = queue.SimpleQueue()
        self._workers, self._tell = workers, tell
        self._trials: set[int] = set()  # those that have a process
        self.running: int | None = None
        self._next: tuple[int, Task | Wake] | None = None  # until others have left it room
        self._priorities: tuple[int, ...] = ()
        self._crowded: tuple[int, ...] = ()

    def serve(self) -> None:
        """Never returns. Waits for whichever side is the likelier to speak next."""
        while True:
            is_busy = self.running is not None or self._next is not None
            with suppress(queue.Empty):
                self._obey(self.commands.get(timeout=0 if is_busy else _TICK_SECONDS))
            self._run_next()
            is_busy = self.running is not None or self._next is not None
            self._workers.poll(self._handle, _TICK_SECONDS if is_busy else 0)
            self._workers.tend(lambda text: self._tell(FromSlot(None, Told(text))))
            self._report_crowding()

    def _obey(self, command: ToSlot) -> None:
        trial_id, body = command
        if isinstance(body, Priorities):
            self._priorities = body.waiting
        elif trial_id is None or isinstance(body, Verdict):
            return
        elif isinstance(body, Task) or (isinstance(body, Wake) and trial_id in self._trials):
            self._next = trial_id, body
        elif isinstance(body, (LetGo, Kill)):
            self._end(trial_id, body)

    def _end(self, trial_id: int, how: LetGo | Kill) -> None:
        is_next = self._next is not None and self._next[0] == trial_id
        if is_next:
            self._next = None
        if trial_id in self._trials and isinstance(how, Kill):
            self._workers.kill(trial_id, how.ended)
        elif trial_id in self._trials and isinstance(how, LetGo):
            self._workers.let_go(trial_id, how.save)
        elif is_next:
            self._workers.withdraw(trial_id)
            self._tell(FromSlot(trial_id, Ended(Outcome.LET_GO)))

    def _run_next(self) -> None:
        if self._next is None or self._workers.reserve(self._next[0]) is None:
            return
        (self.running, request), self._next = self._next, None
        self._trials.add(self.running)
        if isinstance(request, Task):
            self._workers.start(request)
        else:
            self._workers.wake(self.running)

    def _handle(self, trial_id: int, message: Message) -> Verdict | None:
        self._tell(FromSlot(trial_id, message))
        if isinstance(message, Report):
            return self._await_verdict(trial_id)
        if isinstance(message, (Waiting, Ended)) and trial_id == self.running:
            self.running = None
        if isinstance(message, Ended):
            self._trials.discard(trial_id)
            if self._next is not None and self._next[0] == trial_id:
                self._next = None
        return None

    def _await_verdict(self, trial_id: int) -> Verdict | None:
        while True:
            command = self.commands.get()
            if command.trial_id == trial_id and isinstance(command.body, Verdict):
                return command.body
            self._obey(command)
            if command.trial_id == trial_id and isinstance(command.body, Kill):
                return None

    def _report_crowding(self) -> None:
        waiting = [each for each in self._priorities if each in self._trials - {self.running}]
        crowded = tuple(self._workers.to_let_go(waiting)) if waiting else ()
        if crowded != self._crowded:
            self._crowded = crowded
            self._tell(FromSlot(None, Crowded(crowded)))
