"""The runs' results at each rung, kept in order."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from lightning_hpo.assessors.rungs import Plan, place_rungs
from lightning_hpo.core.trial import State

_USUAL_START_COST = 0.25  # in reports, until it has been measured
_REVIEW_GROWTH = 1.25


@dataclass
class Run:
    id: int
    plan: Plan = field(default_factory=Plan)
    state: State = State.RUNNING
    bests: list[float] = field(default_factory=list)  # the loss that counts, at each step
    marks: list[float] = field(default_factory=list)  # the same, at each rung that it has passed
    diverged: bool = False  # its last loss is not finite

    @property
    def steps(self) -> int:
        return len(self.bests)

    @property
    def loss(self) -> float:
        return self.bests[-1] if self.bests else math.inf


class Rung:
    """Lists of (loss, run id), best first."""

    def __init__(self, fraction: float) -> None:
        self.fraction = fraction
        self.passed: list[tuple[float, int]] = []
        self.waiting: list[tuple[float, int]] = []  # paused, with this as their last rung

    def rank(self, loss: float) -> float:
        """The share of the runs here that did better. A tie counts half."""
        better = bisect.bisect_left(self.passed, (loss, -1))
        no_worse = bisect.bisect_right(self.passed, (loss, math.inf))
        return max(better + no_worse - 1, 0) / 2 / max(len(self.passed), 1)


class Ladder:
    """A rung is a fraction of a run, so that runs of different lengths can be compared."""

    def __init__(self, keeps_best: bool = True) -> None:
        self._keeps_best = keeps_best
        self.runs: list[Run] = []
        self.rungs = [Rung(1.0)]
        self.running: set[int] = set()
        self.unranked: set[int] = set()  # paused short of the first rung, which has moved
        self.plan = Plan()  # of a typical run
        self.start_cost = _USUAL_START_COST
        self._reviewed_at = 0

    @property
    def has_paused(self) -> bool:
        return bool(self.unranked) or any(rung.waiting for rung in self.rungs)

    def add(self) -> Run:
        self.runs.append(Run(len(self.runs)))
        self.running.add(self.runs[-1].id)
        return self.runs[-1]

    def extend(self, run: Run, losses: Sequence[float]) -> bool:
        """Record a run's next losses, and say whether it has reached a rung."""
        best, level = run.loss, len(run.marks)
        for loss in losses:
            best = best if self._keeps_best else math.inf
            best = loss if -math.inf < loss < best else best
            run.bests.append(best)
            run.diverged = not math.isfinite(loss)
        if run.state is State.RUNNING:
            self._climb(run)
        else:
            self.move(run, run.state)
        return len(run.marks) > level

    def move(self, run: Run, state: State, steps: int | None = None) -> None:
        """Change a run's state, and forget what came after `steps`."""
        self._withdraw(run)
        run.state = state
        if steps is not None:
            del run.bests[steps:]
        self._enter(run)

    def review(self, start_cost: float | None = None) -> None:
        """Move the rungs if the runs' lengths or the cost of a start call for it."""
        cost = self.start_cost if start_cost is None else start_cost
        cost_changed = (
            not 1 / _REVIEW_GROWTH < (cost + 0.1) / (self.start_cost + 0.1) < _REVIEW_GROWTH
        )
        if not cost_changed and len(self.runs) < self._reviewed_at * _REVIEW_GROWTH:
            return
        plans = sorted((r.plan for r in self.runs if r.plan.horizon), key=lambda p: p.horizon or 0)
        if not plans:
            return
        self._reviewed_at = len(self.runs)
        self.plan, self.start_cost = plans[len(plans) // 2], cost
        fractions = place_rungs(self.plan, cost)
        if fractions != tuple(rung.fraction for rung in self.rungs):
            self.rungs = [Rung(fraction) for fraction in fractions]
            self.unranked.clear()
            for run in self.runs:
                run.marks = []
                self._enter(run)

    def next_step(self, run: Run | None) -> int:
        """The step of the next rung that the run, or a new one, will reach."""
        plan = run.plan if run and run.plan.horizon else self.plan
        level = min(len(run.marks) if run else 0, len(self.rungs) - 1)
        return plan.step_at(self.rungs[level].fraction)

    def approaching(self) -> list[list[int]]:
        """For each rung, the running runs that will reach it next."""
        found: list[list[int]] = [[] for _ in self.rungs]
        for index in sorted(self.running):
            if (level := len(self.runs[index].marks)) < len(found):
                found[level].append(index)
        return found

    def _climb(self, run: Run) -> None:
        """Mark the rungs that the run has reached. One that is over keeps its result above."""
        for rung in self.rungs[len(run.marks) :]:
            step = run.plan.step_at(rung.fraction) if run.plan.horizon else math.inf
            if run.state is State.FAILED:
                loss = math.inf
            elif run.steps >= step and rung.fraction < 1:
                loss = run.bests[int(step) - 1]
            elif (
                run.steps >= step
                or run.state is State.COMPLETED
                or (run.state.ended and (run.diverged or not run.marks))
            ):
                loss = run.loss
            else:
                return
            run.marks.append(loss)
            bisect.insort(rung.passed, (loss, run.id))
            if run.state.ended and (loss == math.inf or (run.diverged and run.steps < step)):
                return

    def _enter(self, run: Run) -> None:
        self._climb(run)
        if run.state is State.PAUSED and run.marks:
            bisect.insort(self.rungs[len(run.marks) - 1].waiting, (run.marks[-1], run.id))
        elif run.state is State.PAUSED:
            self.unranked.add(run.id)
        elif not run.state.ended:
            self.running.add(run.id)

    def _withdraw(self, run: Run) -> None:
        self.running.discard(run.id)
        self.unranked.discard(run.id)
        if run.state is State.PAUSED and run.marks:
            _remove(self.rungs[len(run.marks) - 1].waiting, (run.marks[-1], run.id))
        for rung, loss in zip(self.rungs, run.marks, strict=False):
            _remove(rung.passed, (loss, run.id))
        run.marks = []


def _remove(ordered: list[tuple[float, int]], entry: tuple[float, int]) -> None:
    del ordered[bisect.bisect_left(ordered, entry)]
