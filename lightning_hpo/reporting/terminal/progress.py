"""How far a sweep has got, kept up to date from its events at a constant cost for each."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from lightning_hpo.core.trial import State, Trial
from lightning_hpo.storage.journal import Record

RUNNING, DEAD, HISTORY, EMPTY = "running", "dead", "history", "empty"
_ENDED_FOR_GOOD = ("finished", "out of time")
_STATES = ("running", "paused", "queued", "unfinished", "completed", "stopped", "failed")
_LEAST_SHARE_TO_EXTRAPOLATE = 0.02


class Place(NamedTuple):
    worker: int | None
    gpus: list[int]
    node: str | None


class Limit(NamedTuple):
    name: str  # its key under `hyperopt`
    used: float
    total: float

    @property
    def share(self) -> float:
        return min(self.used / self.total, 1.0)


class Progress:
    """`state` is RUNNING, DEAD, HISTORY, EMPTY, or the outcome that closed the journal."""

    def __init__(self, events: Iterable[dict[str, Any]] = ()) -> None:
        self._record = Record()
        self.trials = self._record.trials
        self.header: dict[str, Any] = {"hyperopt": {}}
        self.state = RUNNING
        self.seconds = 0.0
        self.spent: float | None = None  # in full trainings; older journals do not say
        self.places: dict[int, Place] = {}  # of the trials that are in a worker
        self.latest_failure: Trial | None = None
        self._training_began: float | None = None
        # What follows lags behind, by the trials in `_changed`, until `_catch_up`.
        self._changed: set[int] = set()
        self._states: dict[int, State] = {}
        self._losses: dict[int, float] = {}
        self._shares: dict[int, float] = {}
        self._counts: Counter[State] = Counter()
        for event in events:
            self.apply(event)

    def apply(self, event: dict[str, Any]) -> None:
        kind, record = event["event"], self._record
        record.apply(event)
        self.seconds = max(self.seconds, event["time"])
        self.spent = event.get("spent", self.spent)
        if (trial_id := event.get("trial")) is not None:
            self._changed.add(trial_id)
            record.metrics[trial_id].clear()  # these are large, and never shown
            record.stats.clear()
        if kind == "report":
            if self._training_began is None:
                self._training_began = event["time"] - event.get("seconds", 0.0)
        elif kind == "start":
            place = Place(event.get("worker"), event.get("gpus", []), event.get("node"))
            self.places[event["trial"]] = place
        elif kind in ("pause", "cut", "end"):
            self.places.pop(event["trial"], None)
            if event.get("state") == State.FAILED:
                self.latest_failure = self.trials[event["trial"]]
        elif kind == "sweep":
            self.header, self.state = event, RUNNING if "id" in event else HISTORY
            self.places.clear()
        elif kind == "close":
            self.end(event["outcome"])

    def end(self, state: str) -> None:
        self.state = state
        self.places.clear()

    @property
    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = self.header["hyperopt"]
        return settings

    @property
    def metric(self) -> str:
        return str(self.settings.get("metric", "score"))

    @property
    def baseline(self) -> int | None:
        return self._record.baseline

    @property
    def samples(self) -> int:
        self._catch_up()
        return len(self._shares)

    def state_of(self, trial: Trial) -> str:
        is_running = trial.id in self.places and self.state == RUNNING
        return RUNNING if is_running else self._name_of(trial.state)

    def _name_of(self, state: State) -> str:
        if state.ended:
            return str(state)
        if self.state in _ENDED_FOR_GOOD:  # as the results have it
            return str(State.STOPPED)
        return "unfinished" if self.state == HISTORY else str(state)

    def counts(self) -> dict[str, int]:
        self._catch_up()
        running = len(self.places) if self.state == RUNNING else 0
        counts = Counter({RUNNING: running})
        for state, count in self._counts.items():
            counts[self._name_of(state)] += count - (running if state is State.QUEUED else 0)
        return {name: counts[name] for name in _STATES if counts[name]}

    def leaders(self, most: int) -> list[Trial]:
        self._catch_up()
        best = heapq.nsmallest(most, zip(self._losses.values(), self._losses, strict=True))
        return [self.trials[trial_id] for _, trial_id in best]

    def nearest_limit(self) -> Limit | None:
        """The limit of which the largest share is used up."""
        return max(self._limits(), key=lambda limit: limit.share, default=None)

    def seconds_left(self) -> float | None:
        """At the pace so far. None until that can be told."""
        estimates = []
        for limit in self._limits() if self.state == RUNNING else ():
            if limit.name == "time_limit":
                estimates.append(max(limit.total - limit.used, 0.0))
            elif self._training_began is not None and limit.share >= _LEAST_SHARE_TO_EXTRAPOLATE:
                estimates.append((self.seconds - self._training_began) * (1 / limit.share - 1))
        return min(estimates, default=None)

    def _limits(self) -> list[Limit]:
        self._catch_up()
        settings = self.settings
        samples = (settings.get("num_samples"), settings.get("sampler", {}).get("num_samples"))
        limits = [
            ("budget", self.spent, settings.get("budget")),
            ("time_limit", self.seconds, settings.get("time_limit")),
            (
                "num_samples",
                math.fsum(self._shares.values()),
                min(filter(None, samples), default=0),
            ),
        ]
        return [Limit(name, used, of) for name, used, of in limits if of and used is not None]

    def _catch_up(self) -> None:
        for trial in map(self.trials.__getitem__, self._changed):
            if trial.id in self._states:
                self._counts[self._states[trial.id]] -= 1
            self._states[trial.id] = trial.state
            self._counts[trial.state] += 1
            done = min(trial.steps / trial.horizon, 1.0) if trial.horizon else 0.0
            if trial.fraction == 1:  # the others do not count as samples
                self._shares[trial.id] = 1.0 if trial.state.ended else done
            if trial.can_win:
                self._losses[trial.id] = trial.loss
            else:
                self._losses.pop(trial.id, None)
        self._changed.clear()
