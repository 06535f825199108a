"""Asks a cluster for workers while there is work for them, and follows them as they come and go."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lightning_hpo.core.errors import SweepError
from lightning_hpo.core.text import counted, say
from lightning_hpo.core.trial import Decision
from lightning_hpo.runtime.messages import Ended, Job, Report, Verdict
from lightning_hpo.workers.base import Handler
from lightning_hpo.workers.cluster.demand import Demand
from lightning_hpo.workers.cluster.outpost import Place
from lightning_hpo.workers.cluster.packing import ClusterPacker
from lightning_hpo.workers.packing import Slot
from lightning_hpo.workers.pool import Pool

if TYPE_CHECKING:
    from lightning_hpo.workers.cluster.links import RayWorkers

_FIRST_WORKERS = 32  # each imports torch, so a small sweep should not take a whole large cluster
_SECONDS_BETWEEN_REVIEWS = 0.5
_SECONDS_TO_KEEP_A_SURPLUS = 60.0
_SECONDS_BEFORE_SAYING_SO = 20.0
_SECONDS_TO_FETCH_FILES = 120.0
_LOSSES_TO_GIVE_UP = 3  # in a row, of each worker that is asked for, before it has started


@dataclass(frozen=True)
class Unfit:
    """A worker could not start."""

    error: str
    is_lost: bool  # or else its actor lives, and the fault is its node's


class ClusterPool(Pool):
    workers: RayWorkers
    packer: ClusterPacker

    def __init__(
        self,
        workers: RayWorkers,
        job: Job,
        demand: Demand,
        num_workers: int | None,
        memory_limit_mb: float | None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        super().__init__(workers, ClusterPacker(demand, memory_limit_mb), job, demand.ranks)
        self._demand, self._num_workers, self._clock = demand, num_workers, clock
        self._workers_by_slot: dict[Slot, int] = {}
        self._nodes: dict[int, str] = {}
        self._pending: set[int] = set()
        self._unfit = self._losses = 0
        self._reviewed_at = self._needed_all_at = clock()
        self._complain_at = clock() + _SECONDS_BEFORE_SAYING_SO
        self._ceiling = float("inf")
        self._has_arrivals = self._had_room = False
        self._notices: list[str] = []
        self._noticed: set[str] = set()

    def describe(self) -> str:
        room = [count for count in map(self._demand.fitting, self.workers.nodes) if count]
        most = min(self._num_workers or sum(room), sum(room))
        text = (
            f"Using Ray at {self.workers.address}: up to {counted(most, 'worker')} on "
            f"{counted(len(room), 'node')}, each with {self._demand}."
        )
        if most < (self._num_workers or 0):
            text += f" The other {counted((self._num_workers or 0) - most, 'worker')} must wait"
            text += " for nodes to join."
        return text

    def warm_up(self) -> int:
        """Returns the first worker to get a place."""
        self._ask_for_workers()
        if not self._capacity():
            self._complain_at = self._clock()
        while not self._slots:
            self.wait(lambda worker, _: self.retire(worker), 0.1)
            self.tend(say)
        return next(iter(self._slots))

    def wait(self, handle: Handler, timeout: float) -> None:
        def sort_out(worker: int, message: Any) -> Any:
            if isinstance(message, Place):
                return self._welcome(worker, message)
            if isinstance(message, Unfit):
                return self._write_off(worker, message)
            return handle(worker, message)

        self.workers.wait(sort_out, timeout)

    def tend(self, notify: Callable[[str], None]) -> bool:
        now = self._clock()
        if len(self.packer.idle) <= 1:
            self._needed_all_at = now
        if now - self._reviewed_at >= _SECONDS_BETWEEN_REVIEWS:
            self._reviewed_at = now
            self._review(now)
        while self._notices:
            notify(self._notices.pop(0))
        has_arrivals, self._has_arrivals = self._has_arrivals, False
        return has_arrivals

    def worker_in(self, slot: Slot) -> int:
        return self._workers_by_slot[slot]

    def whereabouts(self, worker: int) -> dict[str, Any]:
        return {"node": self._nodes[worker]}

    def release(self, slot: Slot) -> None:
        self.packer.idle[slot] = None

    def retire(self, worker: int) -> None:
        self.workers.kill(worker)
        self._pending.discard(worker)
        if (slot := self._slots.pop(worker, None)) is not None:
            del self._workers_by_slot[slot], self._nodes[worker]
            self.packer.idle.pop(slot, None)

    def dismiss_all(self) -> None:
        for worker in [*self._slots, *self._pending]:
            self.retire(worker)

    def collect_files(self) -> None:
        busy = {worker for worker, slot in self._slots.items() if slot not in self.packer.idle}
        for worker in busy:
            self.workers.halt(worker)

        def handle(worker: int, message: Any) -> Verdict | None:
            if isinstance(message, Ended):
                busy.discard(worker)
            return Verdict(Decision.CONTINUE, False, None) if isinstance(message, Report) else None

        deadline = self._clock() + _SECONDS_TO_FETCH_FILES
        while busy and self._clock() < deadline:
            self.workers.wait(handle, 0.1)

    def _capacity(self) -> int:
        return sum(map(self._demand.fitting, self.workers.nodes))

    def _review(self, now: float) -> None:
        if self.packer.shed:
            self._ceiling, self.packer.shed = len(self._slots), 0
        if now - self._needed_all_at > _SECONDS_TO_KEEP_A_SURPLUS:
            surplus = [self.worker_in(slot) for slot in list(self.packer.idle)[:-1]]
            for worker in [*surplus, *self._pending]:
                self.retire(worker)
        elif not self.packer.idle:
            self._ask_for_workers()
        if self._slots:
            self._complain_at = now + _SECONDS_BEFORE_SAYING_SO
        if not self._slots and (now >= self._complain_at or self._has_just_lost_all_room()):
            self._complain_at = now + 3 * _SECONDS_BEFORE_SAYING_SO
            self._notices.append(self._what_we_wait_for())
        self._had_room = self._capacity() > 0

    def _has_just_lost_all_room(self) -> bool:
        return self._had_room and not self._capacity()

    def _what_we_wait_for(self) -> str:
        if self._capacity():
            return f"Waiting for a worker with {self._demand}: others hold them, or it is starting."
        return f"Waiting for the cluster to add a node with {self._demand}."

    def _ask_for_workers(self) -> None:
        """Only `num_workers` makes a cluster scale itself beyond one worker."""
        have = len(self._slots)
        wanted = self._num_workers or min(
            self._capacity() - self._unfit, max(2 * have, _FIRST_WORKERS)
        )
        for _ in range(int(max(min(wanted, self._ceiling), 1)) - have - len(self._pending)):
            self._pending.add(self.workers.open(self.job))

    def _welcome(self, worker: int, place: Place) -> None:
        self._pending.discard(worker)
        slot = self._slots[worker] = self.packer.add(place.gpus)
        self._workers_by_slot[slot], self._nodes[worker] = worker, place.node
        self._has_arrivals, self._losses = True, 0
        if self._demand.gpus and not place.gpus:
            self._notify_once(
                f"Ray counts GPUs on {place.node}, but torch sees none, so it trains on the CPU."
            )

    def _write_off(self, worker: int, unfit: Unfit) -> None:
        self._losses += 1
        tries = _LOSSES_TO_GIVE_UP * len(self._pending)
        if not self._slots and (not unfit.is_lost or self._losses >= tries):
            raise SweepError(
                f"No worker could be started on the cluster: {unfit.error}\n"
                "Every node needs lightning_hpo, and the packages that your code imports."
            )
        if unfit.is_lost:
            self.retire(worker)
        else:  # its actor stays, or Ray would offer the same place again
            self._pending.discard(worker)
            self._unfit += 1
        if not unfit.is_lost or self._losses == tries:
            self._notify_once(f"A worker could not be started, and is left out: {unfit.error}")

    def _notify_once(self, text: str) -> None:
        if text not in self._noticed:
            self._noticed.add(text)
            self._notices.append(text)
