"""How many trials one device should run at once, found by experiment. Pure: it has no clock."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from lightning_hpo.runtime.placement import USAGE_SECONDS, Usage

_LEAST_GAIN = 0.05  # in the device's total rate, below which a difference is noise
_LEAST_EFFICIENCY = 0.15  # of the gain that there would be if trials did not hinder each other
_DOUBLING_EFFICIENCY = 0.5
_SAMPLES = 2  # of one trial's rate, on each side of a comparison
_FIRST_REST_SECONDS = 20.0
_LONGEST_REST_SECONDS = 600.0
_BRIEF_SECONDS = 1.5  # a trial that leaves sooner cannot be measured twice


class _Sample(NamedTuple):
    rate: float
    load: float  # the mean number of trials that trained meanwhile


@dataclass
class _Trial:
    began: float
    usage: Usage | None = None  # at the start of the present sample; None until it trains
    seen_at: float = 0.0
    load_seconds: float = 0.0
    samples: deque[_Sample] = field(default_factory=lambda: deque(maxlen=7))


@dataclass
class _Experiment:
    was: int
    before: dict[int, _Sample]


class Concurrency:
    """Changes the number of trials, and keeps the larger number only if the total rate is higher.

    Configurations differ in cost, so each trial is compared with itself. If one trains at rate r
    among n trials and at r' among n', the device's total has changed by the factor n' r' / (n r).
    The number doubles while that pays well. Afterwards a step up and a step down are tried in
    turn, ever more rarely, since the search moves on and other people's jobs come and go.
    """

    def __init__(self) -> None:
        self.target = 1
        self._trials: dict[int, _Trial] = {}
        self._experiment: _Experiment | None = None
        self._is_doubling = True
        self._goes_up = True
        self._rest_seconds = _FIRST_REST_SECONDS
        self._rests_until = -math.inf
        self._brief_stays = 0
        self._now = self._load_seconds = 0.0

    @property
    def is_rising(self) -> bool:
        """Whether the target may well double soon."""
        return self._is_doubling

    def start(self, trial_id: int, now: float) -> None:
        self._trials[trial_id] = _Trial(now)

    def stop(self, trial_id: int, now: float, most: int) -> None:
        """The trial has ended, or waits."""
        self._advance(now)
        trial = self._trials.pop(trial_id, None)
        if trial is None:
            return
        is_brief = now - trial.began < _BRIEF_SECONDS
        self._brief_stays = self._brief_stays + 1 if is_brief else 0
        experiment = self._experiment
        if experiment is not None:
            experiment.before.pop(trial_id, None)
            if not experiment.before:  # nothing is left to compare
                self.target, self._experiment = experiment.was, None
        # Such trials spend much of their time in starting, which leaves the device idle.
        if self._is_doubling and self._experiment is None and self._brief_stays > self.target:
            self.target, self._brief_stays = max(min(2 * self.target, most), self.target), 0

    def observe(self, trial_id: int, usage: Usage, now: float, most: int) -> None:
        """Take a sample of a trial's rate. `most` is what memory and cores allow."""
        self._advance(now)
        trial = self._trials.get(trial_id)
        if trial is None or not usage.work_done:
            return
        if trial.usage is not None:
            work = usage.work_done - trial.usage.work_done
            seconds = usage.seconds - trial.usage.seconds
            if work == 0 or seconds < USAGE_SECONDS / 2 or now <= trial.seen_at:
                return
            if work > 0:  # a second `fit` counts from 0 again
                load = (self._load_seconds - trial.load_seconds) / (now - trial.seen_at)
                trial.samples.append(_Sample(work / seconds, load))
        trial.usage, trial.seen_at, trial.load_seconds = usage, now, self._load_seconds
        if self._experiment is not None:
            self._conclude(self._experiment)
        if self._experiment is None and now >= self._rests_until:
            self._begin(most)

    def _advance(self, now: float) -> None:
        training = sum(trial.usage is not None for trial in self._trials.values())
        self._load_seconds += training * max(now - self._now, 0.0)
        self._now = max(now, self._now)

    def _typical(self, least_load: float, most_load: float) -> dict[int, _Sample]:
        """Each trial's median rate at such a load. The median passes over validations."""
        typical = {}
        for trial_id, trial in self._trials.items():
            samples = [each for each in trial.samples if least_load <= each.load <= most_load]
            if len(samples) >= _SAMPLES:
                rates, loads = zip(*samples, strict=True)
                typical[trial_id] = _Sample(median(rates), median(loads))
        return typical

    def _begin(self, most: int) -> None:
        was = self.target
        if self._is_doubling and 1 < most <= was:
            self._is_doubling = False
            return self._rest()
        step = was if self._is_doubling else math.ceil(was / 4)
        if not self._is_doubling and (was >= most or was == 1):
            self._goes_up = was == 1
        target = min(was + step, most) if self._goes_up else was - step
        # At any moment some of the trials are starting or ending.
        before = self._typical(0.6 * was, was + 0.25)
        if before and (target > was or not self._goes_up):
            self.target, self._experiment = target, _Experiment(was, before)
            for trial in self._trials.values():
                trial.samples.clear()

    def _conclude(self, experiment: _Experiment) -> None:
        change = self.target - experiment.was
        efficiencies, gains = [], []
        load = median(sample.load for sample in experiment.before.values())
        halfway = load + change / 2
        after = self._typical(halfway, math.inf) if change > 0 else self._typical(0.0, halfway)
        for trial_id in after.keys() & experiment.before.keys():
            few, many = sorted((experiment.before[trial_id], after[trial_id]), key=lambda s: s.load)
            if many.load > few.load:
                gains.append(many.load * many.rate / (few.load * few.rate) - 1)
                efficiencies.append(gains[-1] / (many.load / few.load - 1))
        if 2 * len(gains) < len(experiment.before):
            return
        efficiency = median(efficiencies)
        more_pays = median(gains) >= _LEAST_GAIN and efficiency >= _LEAST_EFFICIENCY
        self._experiment, self._brief_stays = None, 0
        self._is_doubling &= more_pays and efficiency >= _DOUBLING_EFFICIENCY
        if more_pays != (change > 0):
            self.target, self._goes_up = experiment.was, not self._goes_up
            self._rest()

    def _rest(self) -> None:
        self._rests_until = self._now + self._rest_seconds
        self._rest_seconds = min(2 * self._rest_seconds, _LONGEST_REST_SECONDS)
