"""Successive halving, with pausing where a study allows it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

from lightning_hpo.assessors.base import Assessor, AssessResult
from lightning_hpo.assessors.ladder import Ladder, Run
from lightning_hpo.assessors.rungs import RATIO, Plan
from lightning_hpo.goal import loss_sign, parse_goal
from lightning_hpo.trial import State

_OPENING = 5  # runs to compare before any is promoted


class HalvingAssessor(Assessor):
    """Compares runs at rungs about three times apart, and lets the best third go on.

    In a study it pauses the others instead, and chooses which to resume.
    """

    needs_horizon = True

    def __init__(self, optimize_mode: str | None = None) -> None:
        if optimize_mode is not None:
            self.optimize_mode = parse_goal(optimize_mode, "optimize_mode")
        self.ladder = Ladder()
        self._runs: dict[Hashable, Run] = {}

    def trial_plan(
        self, trial_job_id: Hashable, horizon: int | None, reports_per_epoch: float = 1.0
    ) -> None:
        self._run(trial_job_id).plan = Plan(horizon, 1, reports_per_epoch)
        self.ladder.review()

    def assess_trial(self, trial_job_id: Hashable, trial_history: Sequence[Any]) -> AssessResult:
        run, sign = self._run(trial_job_id), loss_sign(self.optimize_mode)
        at_rung = self.ladder.extend(run, [sign * value for value in trial_history[run.steps :]])
        return AssessResult(not at_rung or self.deserves_more(run))

    def trial_end(self, trial_job_id: Hashable, success: bool) -> None:
        self.ladder.move(self._run(trial_job_id), State.COMPLETED if success else State.STOPPED)
        del self._runs[trial_job_id]

    def explain(self, trial_job_id: Hashable) -> str | None:
        run = self._runs.get(trial_job_id)
        return self.verdict(run) if run and run.marks else None

    def verdict(self, run: Run) -> str:
        rung = self.ladder.rungs[len(run.marks) - 1]
        place = round(rung.rank(run.marks[-1]) * len(rung.passed)) + 1
        best = loss_sign(self.optimize_mode) * run.loss
        return f"its best value, {best:.4g}, ranks {place} of {len(rung.passed)} at this point"

    def deserves_more(self, run: Run) -> bool:
        """The rule for a run that can only go on or stop."""
        if not 0 < len(run.marks) < len(self.ladder.rungs):
            return True
        return self.ladder.rungs[len(run.marks) - 1].rank(run.marks[-1]) < 1 / RATIO

    def choices(self, can_add: bool) -> list[Run | None]:
        """What to train next, in order of preference. None stands for a new run."""
        ladder = self.ladder
        rungs = ladder.rungs
        entered = [len(rung.passed) for rung in rungs]
        for index in ladder.running:
            entered[min(len(ladder.runs[index].marks), len(rungs) - 1)] += 1
        start = ladder.start_cost / (ladder.plan.horizon or 1)
        offers: list[tuple[float, Run | None]] = [(0, ladder.runs[i]) for i in ladder.unranked]
        if can_add:
            price = entered[0] * (rungs[0].fraction + start)
            offers.append((price if len(rungs[0].passed) >= _OPENING else 0, None))
        for level, rung in enumerate(rungs[:-1]):
            if rung.waiting:
                loss, index = rung.waiting[0]
                stretch = rungs[level + 1].fraction - rung.fraction + start
                price = (entered[level + 1] + 1) * stretch * (1 + 4 * rung.rank(loss))
                if can_add or self.deserves_more(ladder.runs[index]):
                    offers.append((price, ladder.runs[index]))
        return [run for _, run in sorted(offers, key=lambda offer: offer[0])]

    def prospects(self) -> list[Run]:
        """The paused runs that may yet be resumed, likeliest first."""
        ladder = self.ladder
        found = [(-math.inf, index) for index in ladder.unranked]
        for rung in ladder.rungs:
            for place, (loss, index) in enumerate(rung.waiting):
                if place > 2 and rung.rank(loss) > 0.5:
                    break
                found.append((place - rung.fraction, index))
        return [ladder.runs[index] for _, index in sorted(found)]

    def _run(self, trial_job_id: Hashable) -> Run:
        if trial_job_id not in self._runs:
            self._runs[trial_job_id] = self.ladder.add()
        return self._runs[trial_job_id]
