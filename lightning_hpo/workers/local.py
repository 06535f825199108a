"""Workers on this machine, where each trial has a fresh process, or one for each DDP rank."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

from lightning_hpo.runtime.job import Job
from lightning_hpo.runtime.messages import (
    Check,
    Ended,
    FindGpus,
    LetGo,
    Outcome,
    Start,
    Task,
    Waiting,
    Wake,
)
from lightning_hpo.runtime.placement import Usage, host_memory_mb
from lightning_hpo.workers.base import Handler
from lightning_hpo.workers.hardware import DeviceRequest, Host
from lightning_hpo.workers.machine import MachineWorkers
from lightning_hpo.workers.memory import MemoryGuard
from lightning_hpo.workers.supervisor import Supervisor

_SECONDS_BETWEEN_REVIEWS = 0.1


class LocalWorkers(MachineWorkers):
    def __init__(
        self,
        job: Job,
        start_method: str,
        request: DeviceRequest,
        num_workers: int | None,
        memory_limit_mb: float | None,
        host: Host | None = None,
    ) -> None:
        self._supervisor = Supervisor(job, start_method)
        super().__init__(request, num_workers, memory_limit_mb, host)
        self._memory = MemoryGuard(self._host)
        self._waiting: set[int] = set()
        self._victim: int | None = None  # killed for memory, and not yet gone
        self._oom_kills = self._host.oom_kills()
        self._review_at = 0.0

    def _ask(self, request: FindGpus | Check) -> Any:
        if isinstance(request, FindGpus):
            return self._supervisor.ask(request)
        # The first trials' processes get ready meanwhile.
        self._supervisor.keep_spares(self._packer.spares(), self.ranks)
        # The check imports the user's modules, which may use a GPU as they load.
        return self._supervisor.ask(request, self._packer.roomiest_gpus())

    def start(self, task: Task) -> None:
        placement = self._placements[task.trial_id]
        if placement.is_alone:  # a spare's context would be in its way
            self._supervisor.keep_spares(self._packer.spares(), self.ranks)
        self._supervisor.start(Start(task, placement), self.ranks)
        self._supervisor.keep_spares(self._packer.spares(), self.ranks)

    def wake(self, trial_id: int) -> None:
        self._waiting.discard(trial_id)
        self._supervisor.tell(trial_id, Wake(self._packer.cap_mb(trial_id)))

    def let_go(self, trial_id: int, save: bool) -> None:
        self._supervisor.tell(trial_id, LetGo(save))

    def kill(self, trial_id: int, ended: Ended) -> None:
        self._supervisor.kill(trial_id, ended)

    def to_let_go(self, waiting: Sequence[int]) -> list[int]:
        running = len(self._placements) - len(self._waiting)
        return self._packer.to_let_go(list(waiting)) + self._memory.to_let_go(waiting, running)

    def poll(self, handle: Handler, timeout: float) -> None:
        received = self._supervisor.receive(timeout)
        if received is None:
            return
        trial_id, message = received
        if isinstance(message, Usage) and self._packer.must_start_again(trial_id, message):
            cause = "It was refused GPU memory, so it starts again with a GPU to itself."
            self.kill(trial_id, Ended(Outcome.DISPLACED, cause))
        elif isinstance(message, Waiting):
            self._waiting.add(trial_id)
            self._memory.add_waiting(trial_id, self._size_mb(trial_id))
        elif isinstance(message, Ended):
            self._waiting.discard(trial_id)
            self._memory.remove(trial_id)
            if trial_id == self._victim:
                self._victim = None
            if message.outcome is Outcome.KILLED:
                self._shed_after_oom_kill()
        verdict = self._pass_on(handle, trial_id, message)
        if verdict is not None:
            self._supervisor.answer(trial_id, verdict)

    def tend(self, notify: Callable[[str], None]) -> bool:
        if time.monotonic() < self._review_at:
            return False
        self._review_at = time.monotonic() + _SECONDS_BETWEEN_REVIEWS
        if self._placements and self._victim is None and self._memory.is_about_to_run_out:
            self._free_memory_at_once()
        has_room = super().tend(notify)
        self._supervisor.keep_spares(self._packer.spares(), self.ranks)
        return has_room or bool(self.to_let_go(list(self._waiting)))

    def close(self) -> None:
        self._supervisor.close()

    def _size_mb(self, trial_id: int) -> float:
        return host_memory_mb(list(self._supervisor.processes(trial_id)))

    def _shed_after_oom_kill(self) -> None:
        """The kernel may act before we do, when memory goes quickly."""
        before, self._oom_kills = self._oom_kills, self._host.oom_kills()
        if self._oom_kills > before:
            self._packer.shed_worker()

    def _free_memory_at_once(self) -> None:
        sizes_mb = {trial_id: self._size_mb(trial_id) for trial_id in self._placements}
        chosen = self._memory.victim(sizes_mb, self._waiting.__contains__)
        if chosen is None:
            return
        victim, is_to_blame = chosen
        if not is_to_blame and victim not in self._waiting:
            self._packer.shed_worker()
        error = f"The machine ran out of memory while it held {sizes_mb[victim] / 1024:.1f} GB."
        self._victim = victim
        self.kill(victim, Ended(Outcome.FAILED if is_to_blame else Outcome.DISPLACED, error))
