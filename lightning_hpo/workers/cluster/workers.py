"""Workers on a Ray cluster. A paused trial waits in its slot, and goes on once that is free."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.text import say
from lightning_hpo.runtime.messages import (
    Check,
    Checked,
    Ended,
    LetGo,
    Outcome,
    Task,
    Told,
    Waiting,
    Wake,
)
from lightning_hpo.workers.base import Handler, Location, Message, Workers
from lightning_hpo.workers.cluster.pool import SlotPool
from lightning_hpo.workers.cluster.protocol import (
    Answer,
    Broken,
    Crowded,
    Kill,
    Priorities,
    Ready,
    ToSlot,
)

_TICK_SECONDS = 0.1
_SECONDS_TO_FETCH_FILES = 120.0
_SECONDS_BEFORE_MOVING = 10.0  # for a trial whose slot is busy while another has nothing to do


class RayWorkers(Workers):
    def __init__(self, pool: SlotPool, ranks: int) -> None:
        self.ranks = ranks
        self._pool, self._actors = pool, pool.actors
        self._homes: dict[int, int] = {}  # the slot of each trial that has one
        self._blocked_since: dict[int, float] = {}
        self._crowded: set[int] = set()
        self._killed: set[int] = set()
        self._answer: Answer | None = None
        self._has_news = False
        self._early_notices: set[str] = set()

    def describe(self) -> str:
        return self._pool.describe()

    def check(self, request: Check) -> Checked | ConfigError | Ended:
        slot = self._answer = None
        while self._answer is None:
            self.tend(self._say_once)
            if slot not in self._pool.slots and self._pool.slots:
                slot = next(iter(self._pool.slots))
                self._actors.send(slot, ToSlot(None, request))
            self.poll(lambda trial_id, message: None, _TICK_SECONDS)
        return self._answer.checked

    def has_room(self) -> bool:
        return bool(self._pool.idle)

    def reserve(self, trial_id: int) -> Location | None:
        pool = self._pool
        # The one that was last in use, so that any surplus stays idle and can be given back.
        slot = self._homes.get(trial_id, next(reversed(pool.idle), None))
        if slot is None or slot not in pool.idle:
            if trial_id in self._homes:
                self._blocked_since.setdefault(trial_id, pool.clock())
            return None
        del pool.idle[slot]
        self._blocked_since.pop(trial_id, None)
        self._crowded.discard(trial_id)
        self._homes[trial_id], pool.slots[slot].running = slot, trial_id
        pool.slots[slot].trials.add(trial_id)
        return pool.slots[slot].location

    def start(self, task: Task) -> None:
        self._send(ToSlot(task.trial_id, task))

    def wake(self, trial_id: int) -> None:
        self._send(ToSlot(trial_id, Wake()))

    def let_go(self, trial_id: int, save: bool) -> None:
        self._blocked_since.pop(trial_id, None)
        self._send(ToSlot(trial_id, LetGo(save)))

    def kill(self, trial_id: int, ended: Ended) -> None:
        if trial_id not in self._killed:
            self._killed.add(trial_id)
            self._send(ToSlot(trial_id, Kill(ended)))

    def to_let_go(self, waiting: Sequence[int]) -> list[int]:
        """Each slot judges its own memory, so its answer comes with a later call."""
        by_slot: dict[int, list[int]] = defaultdict(list)
        for trial_id in waiting:
            by_slot[self._homes[trial_id]].append(trial_id)
        for slot, trial_ids in by_slot.items():
            if self._pool.slots[slot].priorities != tuple(trial_ids):
                self._pool.slots[slot].priorities = tuple(trial_ids)
                self._actors.send(slot, ToSlot(None, Priorities(tuple(trial_ids))))
        leaving = {*self._crowded, *self._to_move()}
        leaving.update(each for slot in self._pool.surplus for each in by_slot.get(slot, ()))
        return [trial_id for trial_id in waiting if trial_id in leaving]

    def poll(self, handle: Handler, timeout: float) -> None:
        received = self._actors.receive(timeout)
        if received is None:
            return
        slot, (trial_id, body) = received
        if isinstance(body, Ready):
            self._pool.welcome(slot, body.location)
            self._has_news = True
        elif isinstance(body, Broken):
            self._lose(handle, slot, body)
        elif isinstance(body, Crowded):
            self._crowded.update(each for each in body.trial_ids if self._homes.get(each) == slot)
            self._has_news = True
        elif isinstance(body, Answer):
            self._answer = body
        elif isinstance(body, Told):
            self._pool.notices.append(body.text)
        elif trial_id is not None and self._homes.get(trial_id) == slot:
            self._pass_on(handle, trial_id, body)

    def tend(self, notify: Callable[[str], None]) -> bool:
        self._pool.review()
        while self._pool.notices:
            notify(self._pool.notices.pop(0))
        has_news, self._has_news = self._has_news, False
        return has_news or bool(self._pool.surplus or self._to_move())

    def close(self) -> None:
        try:
            for trial_id in list(self._homes):
                self.kill(trial_id, Ended(Outcome.LET_GO))
            deadline = self._pool.clock() + _SECONDS_TO_FETCH_FILES
            while self._homes and self._pool.clock() < deadline:
                self.poll(lambda trial_id, message: None, _TICK_SECONDS)
        finally:
            self._homes.clear()
            self._actors.close()

    def _send(self, command: ToSlot) -> None:
        assert command.trial_id is not None
        self._actors.send(self._homes[command.trial_id], command)

    def _to_move(self) -> list[int]:
        since = self._pool.clock() - _SECONDS_BEFORE_MOVING
        blocked = [trial_id for trial_id, time in self._blocked_since.items() if time < since]
        return blocked[: len(self._pool.idle)]

    def _pass_on(self, handle: Handler, trial_id: int, message: Message) -> None:
        slot = self._homes[trial_id]
        state = self._pool.slots[slot]
        if isinstance(message, (Waiting, Ended)) and state.running == trial_id:
            state.running, self._pool.idle[slot] = None, None
        if isinstance(message, Ended):
            state.trials.discard(trial_id)
            self._forget(trial_id)
        verdict = handle(trial_id, message)
        if verdict is not None:
            self._send(ToSlot(trial_id, verdict))

    def _lose(self, handle: Handler, slot: int, broken: Broken) -> None:
        state = self._pool.slots.get(slot)
        for trial_id in sorted(state.trials) if state else ():
            self._forget(trial_id)
            handle(trial_id, broken.ended)
        self._pool.write_off(slot, broken)

    def _forget(self, trial_id: int) -> None:
        del self._homes[trial_id]
        self._blocked_since.pop(trial_id, None)
        self._crowded.discard(trial_id)
        self._killed.discard(trial_id)

    def _say_once(self, text: str) -> None:
        if text not in self._early_notices:
            self._early_notices.add(text)
            say(text)
