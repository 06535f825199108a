"""Asks a cluster for slots while there is work for them, and follows them as they come and go."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from lightning_hpo.core.errors import SweepError
from lightning_hpo.core.text import counted
from lightning_hpo.workers.base import Location
from lightning_hpo.workers.cluster.demand import Demand
from lightning_hpo.workers.cluster.protocol import Broken

if TYPE_CHECKING:
    from lightning_hpo.workers.cluster.client import Actors

_FIRST_SLOTS = 32  # each imports torch, so a small sweep should not take a whole large cluster
_SECONDS_BETWEEN_REVIEWS = 0.5
_SECONDS_TO_KEEP_A_SURPLUS = 60.0
_SECONDS_BEFORE_SAYING_SO = 20.0
_LOSSES_TO_GIVE_UP = 3  # in a row, of each slot that is asked for, before it has started


@dataclass
class SlotState:
    location: Location
    running: int | None = None
    trials: set[int] = field(default_factory=set)  # that one, and those that wait
    priorities: tuple[int, ...] = ()  # as the slot last heard them


class SlotPool:
    """The slots that a sweep has.

    Attributes:
        idle: The slots where no trial runs, in the order in which they fell idle.
        surplus: Idle slots that are given back as soon as their waiting trials have left.
    """

    def __init__(
        self,
        actors: Actors,
        demand: Demand,
        num_workers: int | None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.actors, self.clock = actors, clock
        self.slots: dict[int, SlotState] = {}
        self.idle: dict[int, None] = {}
        self.surplus: list[int] = []
        self.notices: list[str] = []
        self._demand, self._num_workers = demand, num_workers
        self._pending: set[int] = set()
        self._unfit = self._losses = 0
        self._review_at = self._needed_all_at = clock()
        self._complain_at = clock() + _SECONDS_BEFORE_SAYING_SO
        self._had_room = True

    def describe(self) -> str:
        room = [count for count in map(self._demand.fitting, self.actors.nodes) if count]
        most = min(self._num_workers or sum(room), sum(room))
        text = (
            f"Using Ray at {self.actors.address}: up to {counted(most, 'worker')} on "
            f"{counted(len(room), 'node')}, each with {self._demand}."
        )
        if most < (self._num_workers or 0):
            text += f" The other {counted((self._num_workers or 0) - most, 'worker')} must wait"
            text += " for nodes to join."
        return text

    def review(self) -> None:
        now = self.clock()
        if len(self.idle) <= 1:
            self._needed_all_at = now
        if now < self._review_at:
            return
        self._review_at, self.surplus = now + _SECONDS_BETWEEN_REVIEWS, []
        if now - self._needed_all_at > _SECONDS_TO_KEEP_A_SURPLUS:
            self.surplus = list(self.idle)[:-1]
            for slot in [*(s for s in self.surplus if not self.slots[s].trials), *self._pending]:
                self._give_back(slot)
        elif not self.idle:
            self._ask_for_slots()
        has_room = self._capacity() > 0
        if self.slots:
            self._complain_at = now + _SECONDS_BEFORE_SAYING_SO
        elif now >= self._complain_at or (self._had_room and not has_room):
            self._complain_at = now + 3 * _SECONDS_BEFORE_SAYING_SO
            self.notices.append(
                f"Waiting for a worker with {self._demand}: others hold them, or it is starting."
                if has_room
                else f"Waiting for the cluster to add a node with {self._demand}."
            )
        self._had_room = has_room

    def welcome(self, slot: int, location: Location) -> None:
        self._pending.discard(slot)
        self.slots[slot], self.idle[slot], self._losses = SlotState(location), None, 0
        if self._demand.gpus and not location.gpus:
            self.notices.append(
                f"Ray counts GPUs on {location.node}, but torch sees none, so it trains on the CPU."
            )

    def write_off(self, slot: int, broken: Broken) -> None:
        """Raises SweepError if no slot works, and there is no hope of one."""
        self._losses += 1
        tries = _LOSSES_TO_GIVE_UP * len(self._pending | {slot})
        was_ready = self.slots.pop(slot, None) is not None
        self.idle.pop(slot, None)
        is_hopeless = not broken.is_lost or (self._losses >= tries and not was_ready)
        if is_hopeless and not self.slots:
            raise SweepError(
                f"No worker could be started on the cluster: {broken.error}\n"
                "Every node needs lightning_hpo, and the packages that your code imports."
            )
        if broken.is_lost:
            self._give_back(slot)
        else:  # its actor stays, or Ray would offer the same place again
            self._pending.discard(slot)
            self._unfit += 1
        if is_hopeless:
            self.notices.append(f"A worker could not be started, and is left out: {broken.error}")

    def _give_back(self, slot: int) -> None:
        self.actors.kill(slot)
        self._pending.discard(slot)
        self.slots.pop(slot, None)
        self.idle.pop(slot, None)

    def _capacity(self) -> int:
        return sum(map(self._demand.fitting, self.actors.nodes))

    def _ask_for_slots(self) -> None:
        """Only `num_workers` makes a cluster scale itself beyond one slot."""
        have = len(self.slots)
        most = min(self._capacity() - self._unfit, max(2 * have, _FIRST_SLOTS))
        for _ in range(max(self._num_workers or most, 1) - have - len(self._pending)):
            self._pending.add(self.actors.open())
