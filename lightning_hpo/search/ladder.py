"""The trials' results at each rung, kept in order."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from lightning_hpo.core.goal import loss_sign
from lightning_hpo.core.trial import Plan, State, Trial
from lightning_hpo.samplers.gaussian_process import Array
from lightning_hpo.search.rungs import place_rungs
from lightning_hpo.search.settings import SearchSettings

_MISSED = 1e9  # puts a trial that misses a requirement behind all that meet them


@dataclass
class Curve:
    """A trial as the ladder last saw it. Losses are lower where better, and never NaN."""

    trial: Trial
    point: Array  # its configuration, in the unit cube
    plan: Plan = field(default_factory=Plan)
    state: State = State.RUNNING
    losses: list[float] = field(default_factory=list)
    # Its result at each rung that it has passed; NaN at the scouts' rung if it had no scout.
    marks: list[float] = field(default_factory=list)

    def result_at(self, step: int) -> float:
        """The loss that would count if the trial ended here."""
        if not step:  # it may have had a score at its end, though it made no report
            return self.trial.loss
        if self.trial.score_rule == "best":
            step = self.losses.index(min(self.losses[:step])) + 1
        shortfall = self.trial.shortfall_at(step)
        return self.losses[step - 1] + (_MISSED * (1 + shortfall) if shortfall else 0)

    def mark_at(self, step: int, momentum: float) -> float:
        """The result, less a part of what the latest third has gained, for what is left to run."""
        result, before = self.result_at(step), self.result_at(max(2 * step // 3, 1))
        gain = min(before - result, abs(result))  # a recovery from a blow-up is no trend
        if not (gain > 0 and math.isfinite(result)):
            return result
        return result - momentum * gain * (1 - step / (self.plan.horizon or step))

    @property
    def staleness(self) -> float:
        """The part of its training that has come after its best value.

        It is 1 for a trial that was only scouted, which makes promoting it dear. Replays favour
        that: a further scout costs little, and a promoted trial starts from nothing.
        """
        return 1 - self.trial.best_step / max(self.trial.steps, 1)


class Rung:
    """Lists of (mark, trial id), best first."""

    def __init__(self, fraction: float) -> None:
        self.fraction = fraction
        self.passed: list[tuple[float, int]] = []
        self.waiting: list[tuple[float, int]] = []  # paused, with this as their last rung

    def rank(self, mark: float) -> float:
        """The share of the trials here that did better. A tie counts half."""
        better = bisect.bisect_left(self.passed, (mark, -1))
        no_worse = bisect.bisect_right(self.passed, (mark, math.inf))
        return max(better + no_worse - 1, 0) / 2 / max(len(self.passed), 1)


class Ladder:
    """A rung is a fraction of a run, so that runs of different lengths can be compared.

    Once a scout has looked, the lowest rung is the scouts', and the others are *trained* rungs.
    """

    def __init__(self, settings: SearchSettings) -> None:
        self._settings = settings
        self.curves: list[Curve] = []  # by trial id
        self.rungs = [Rung(1.0)]
        self.running: set[int] = set()
        self.unranked: set[int] = set()  # paused short of the first rung, which has moved
        self.plan = Plan()  # of a typical run
        self.scouted_share: float | None = None  # the fraction of the scouts' rung
        self.is_scouting = False  # whether new trials begin at that rung
        self.least_warm_up = math.inf
        self.version = 0  # changes whenever a prediction could

    @property
    def first_trained(self) -> int:
        """The level of the lowest rung that a trial reaches by its own reports."""
        return int(self.scouted_share is not None)

    @property
    def entry(self) -> int:
        """The level of a new trial's first rung."""
        return 0 if self.is_scouting else self.first_trained

    def place(self, trial: Trial, point: Array) -> None:
        """The trial is new, or its configuration has been revised."""
        if trial.id == len(self.curves):
            self.curves.append(Curve(trial, point))
            self.running.add(trial.id)
        self.curves[trial.id].point = point
        self.version += 1

    def observe(self, trial: Trial, plan: Plan) -> None:
        """Catch up with the trial's values, state and plan."""
        if trial.look is not None and trial.is_scouted and self.scouted_share is None:
            self.scouted_share = trial.look.share
            self._rebuild([rung.fraction for rung in self.rungs])
        curve, sign = self.curves[trial.id], loss_sign(trial.goal)
        has_only_trained = (
            trial.state is curve.state is State.RUNNING and len(curve.losses) <= trial.steps
        )
        if not has_only_trained:
            self._withdraw(curve)
        curve.plan, curve.state = plan, trial.state
        del curve.losses[trial.steps :]
        for value in trial.values[len(curve.losses) :]:
            curve.losses.append(sign * value if math.isfinite(value) else math.inf)
        self._enter(curve)
        if plan.schedule and plan.schedule.warm_up < self.least_warm_up:
            self.least_warm_up = plan.schedule.warm_up
            self._rebuild([rung.fraction for rung in self.rungs])

    def place_rungs(self, plan: Plan, start_cost: float) -> None:
        """For runs like this, whose start costs as much as `start_cost` reports."""
        self.plan, fractions = plan, place_rungs(plan, start_cost, self._settings)
        if self._with_scouts(fractions) != [rung.fraction for rung in self.rungs]:
            self._rebuild(fractions)

    def next_step(self, trial: Trial | None) -> int:
        """The step of the next rung that the trial, or a new one, will reach."""
        curve = self.curves[trial.id] if trial else None
        plan = curve.plan if curve and curve.plan.horizon else self.plan
        level = min(max(len(curve.marks) if curve else 0, self.first_trained), len(self.rungs) - 1)
        return self._step_at(plan, self.rungs[level])

    def approaching(self) -> list[list[int]]:
        """For each rung, the running trials that will reach it next."""
        found: list[list[int]] = [[] for _ in self.rungs]
        for index in sorted(self.running):
            if (level := len(self.curves[index].marks)) < len(found):
                found[level].append(index)
        return found

    def _step_at(self, plan: Plan, rung: Rung) -> int:
        """A longer warm-up than the others' loses half of its length, so its rungs come later."""
        delay = 0.0
        if plan.schedule and rung.fraction < 1:
            delay = max(plan.schedule.warm_up - self.least_warm_up, 0) / 2
        return plan.step_at(rung.fraction + delay * (1 - rung.fraction))

    def _with_scouts(self, fractions: Sequence[float]) -> list[float]:
        share = self.scouted_share
        return list(fractions) if share is None else [share, *(f for f in fractions if f > share)]

    def _rebuild(self, fractions: Sequence[float]) -> None:
        self.rungs = [Rung(fraction) for fraction in self._with_scouts(fractions)]
        self.unranked.clear()
        self.version += 1
        for curve in self.curves:
            curve.marks = []
            self._enter(curve)

    def _climb(self, curve: Curve) -> None:
        """Mark the rungs that the trial has reached. One that is over keeps its result above."""
        if len(curve.marks) < self.first_trained and not self._pass_scouts_rung(curve):
            return
        steps, state = len(curve.losses), curve.state
        diverged = steps > 0 and curve.losses[-1] == math.inf
        for rung in self.rungs[len(curve.marks) :]:
            step = self._step_at(curve.plan, rung) if curve.plan.horizon else math.inf
            is_unmarked = len(curve.marks) == self.first_trained
            is_over = state is State.COMPLETED or (state.ended and (diverged or is_unmarked))
            if state is State.FAILED:
                mark = math.inf
            elif steps >= step and rung.fraction < 1:
                mark = curve.mark_at(int(step), self._settings.momentum)
            elif steps >= step or is_over:
                mark = curve.result_at(steps)
            else:
                return
            curve.marks.append(mark)
            bisect.insort(rung.passed, (mark, curve.trial.id))
            self.version += 1
            if state.ended and (mark == math.inf or (diverged and steps < step)):
                return

    def _pass_scouts_rung(self, curve: Curve) -> bool:
        trial = curve.trial
        if trial.scout_share is not None:
            return False
        curve.marks.append(trial.scouted_loss if trial.is_scouted else math.nan)
        if trial.is_scouted:
            bisect.insort(self.rungs[0].passed, (trial.scouted_loss, trial.id))
            self.version += 1
        return True

    def _enter(self, curve: Curve) -> None:
        self._climb(curve)
        index, is_marked = curve.trial.id, bool(curve.marks) and not math.isnan(curve.marks[-1])
        if curve.trial.is_excluded:
            self.running.discard(index)
        elif curve.state is State.PAUSED and is_marked:
            bisect.insort(self.rungs[len(curve.marks) - 1].waiting, (curve.marks[-1], index))
        elif curve.state is State.PAUSED:
            self.unranked.add(index)
        elif not curve.state.ended:
            self.running.add(index)

    def _withdraw(self, curve: Curve) -> None:
        index = curve.trial.id
        self.running.discard(index)
        self.unranked.discard(index)
        if curve.marks:
            _discard(self.rungs[len(curve.marks) - 1].waiting, (curve.marks[-1], index))
        for rung, mark in zip(self.rungs, curve.marks, strict=False):
            _discard(rung.passed, (mark, index))
        curve.marks = []
        self.version += 1


def _discard(ordered: list[tuple[float, int]], entry: tuple[float, int]) -> None:
    place = bisect.bisect_left(ordered, entry)
    if ordered[place : place + 1] == [entry]:
        del ordered[place]
