"""How far a sweep has got, kept up to date from its events at a constant cost for each."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from typing import NamedTuple

from lightning_hpo.core.ranking import ranked
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.storage.events import Event, SpaceChanged, SweepSettings, TrialEvent
from lightning_hpo.storage.state import Attempt, SweepState

RUNNING, DEAD, HISTORY, EMPTY = "running", "dead", "history", "empty"
_ENDED_FOR_GOOD = ("finished", "out of time")
_STATES = ("running", "paused", "queued", "unfinished", "completed", "stopped", "failed")
_LEAST_SHARE_TO_EXTRAPOLATE = 0.02


class LimitUsage(NamedTuple):
    name: str  # its key under `hyperopt`
    used: float
    total: float

    @property
    def share(self) -> float:
        return min(self.used / self.total, 1.0)


class SweepProgress:
    """Counts, leaders and limits, on top of the sweep's state."""

    def __init__(self, sweep: SweepState) -> None:
        self.sweep, self.trials = sweep, sweep.trials
        self.seconds = sweep.seconds  # it runs on between events
        self._known_state: str | None = None
        # What follows lags behind, by the trials in `_changed`, until `_catch_up`.
        self._changed = set(range(len(sweep.trials)))
        self._states: dict[int, State] = {}
        self._rank_keys: dict[int, tuple[int, float, int]] = {}
        self._shares: dict[int, float] = {}
        self._counts: Counter[State] = Counter()

    def apply(self, event: Event) -> None:
        self.sweep.apply(event)
        self.seconds = max(self.seconds, event.time)
        if isinstance(event, TrialEvent):
            self._changed.add(event.trial)
            first = self.trials[event.trial].origin.repeat_of
            if first is not None:
                self._changed.add(first)
        elif isinstance(event, SpaceChanged):
            self._changed.update(range(len(self.trials)))

    @property
    def state(self) -> str:
        """RUNNING, HISTORY, the outcome that closed the journal, or what was set."""
        in_journal = HISTORY if self.sweep.is_history else self.sweep.outcome or RUNNING
        return self._known_state or in_journal

    @state.setter
    def state(self, state: str) -> None:
        """A journal cannot say that its writer has died."""
        self._known_state = state

    @property
    def running(self) -> dict[int, Attempt]:
        return self.sweep.running

    @property
    def settings(self) -> SweepSettings:
        return self.sweep.settings

    @property
    def metric(self) -> str:
        return self.settings.metric

    @property
    def samples(self) -> int:
        self._catch_up()
        return len(self._shares)

    def state_of(self, trial: Trial) -> str:
        is_running = trial.id in self.running and self.state == RUNNING
        return RUNNING if is_running else self._name_of(trial.state)

    def _name_of(self, state: State) -> str:
        if state.ended:
            return str(state)
        if self.state in _ENDED_FOR_GOOD:  # as the results have it
            return str(State.STOPPED)
        return "unfinished" if self.state == HISTORY else str(state)

    def counts(self) -> dict[str, int]:
        self._catch_up()
        running = len(self.running) if self.state == RUNNING else 0
        counts = Counter({RUNNING: running})
        for state, count in self._counts.items():
            counts[self._name_of(state)] += count - (running if state is State.QUEUED else 0)
        return {name: counts[name] for name in _STATES if counts[name]}

    def leaders(self, most: int) -> list[Trial]:
        self._catch_up()
        best = heapq.nsmallest(most, self._rank_keys.values())
        leaders = [self.trials[trial_id] for _, _, trial_id in best]
        return ranked(self.trials)[: len(leaders)] if self.sweep.confirmed else leaders

    def nearest_limit(self) -> LimitUsage | None:
        """The limit of which the largest share is used up."""
        return max(self._limits(), key=lambda limit: limit.share, default=None)

    def seconds_left(self) -> float | None:
        """At the pace so far. None until that can be told."""
        estimates, began = [], self.sweep.training_began
        for limit in self._limits() if self.state == RUNNING else ():
            if limit.name == "time_limit":
                estimates.append(max(limit.total - limit.used, 0.0))
            elif began is not None and limit.share >= _LEAST_SHARE_TO_EXTRAPOLATE:
                estimates.append((self.seconds - began) * (1 / limit.share - 1))
        return min(estimates, default=None)

    def _limits(self) -> list[LimitUsage]:
        self._catch_up()
        settings = self.settings
        drawn = settings.sampler.get("num_samples")  # besides those of `start_with`
        samples = (settings.num_samples, drawn and drawn + len(settings.start_with))
        limits = [
            ("budget", self.sweep.spent, settings.budget),
            ("time_limit", self.seconds, settings.time_limit),
            (
                "num_samples",
                math.fsum(self._shares.values()),
                min(filter(None, samples), default=0),
            ),
        ]
        return [LimitUsage(name, used, of) for name, used, of in limits if of and used is not None]

    def _catch_up(self) -> None:
        for trial in map(self.trials.__getitem__, self._changed):
            if trial.id in self._states:
                self._counts[self._states[trial.id]] -= 1
            self._states[trial.id] = trial.state
            self._counts[trial.state] += 1
            done = min(trial.steps / trial.horizon, 1.0) if trial.horizon else 0.0
            if trial.fraction == 1 and not trial.is_repeat:  # the others do not count as samples
                self._shares[trial.id] = 1.0 if trial.state.ended else done
            if trial.can_win:
                self._rank_keys[trial.id] = trial.rank_key
            else:
                self._rank_keys.pop(trial.id, None)
        self._changed.clear()
