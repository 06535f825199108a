"""Successive halving (Li et al. 2020)."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from lightning_hpo.assessors.base import Assessor, AssessResult
from lightning_hpo.assessors.ladder import Ladder, Run
from lightning_hpo.assessors.rungs import Plan
from lightning_hpo.core.goal import loss_sign, parse_goal
from lightning_hpo.core.trial import State


class HalvingAssessor(Assessor):
    """Compares runs at rungs. If the next is three times as late, the best third go on.

    That is its rule in a callback, which can only stop a run. A study that is given one pauses
    runs at the same rungs instead, and chooses which to resume.
    """

    needs_horizon = True

    def __init__(self, optimize_mode: str | None = None) -> None:
        if optimize_mode is not None:
            self.optimize_mode = parse_goal(optimize_mode, "optimize_mode")
        self._ladder = Ladder()
        self._runs: dict[Hashable, Run] = {}

    def trial_plan(
        self, trial_job_id: Hashable, horizon: int | None, reports_per_epoch: float = 1.0
    ) -> None:
        self._run(trial_job_id).plan = Plan(horizon, 1, reports_per_epoch)
        self._ladder.review()

    def assess_trial(self, trial_job_id: Hashable, trial_history: Sequence[Any]) -> AssessResult:
        run, sign = self._run(trial_job_id), loss_sign(self.optimize_mode)
        at_rung = self._ladder.extend(run, [sign * value for value in trial_history[run.steps :]])
        if not at_rung or len(run.marks) == len(self._ladder.rungs):
            return AssessResult.Good
        rung, following = self._ladder.rungs[len(run.marks) - 1 : len(run.marks) + 1]
        return AssessResult(rung.rank(run.marks[-1]) < rung.fraction / following.fraction)

    def trial_end(self, trial_job_id: Hashable, success: bool) -> None:
        self._ladder.move(self._run(trial_job_id), State.COMPLETED if success else State.STOPPED)
        del self._runs[trial_job_id]

    def explain(self, trial_job_id: Hashable) -> str | None:
        run = self._runs.get(trial_job_id)
        if not (run and run.marks):
            return None
        rung = self._ladder.rungs[len(run.marks) - 1]
        place = round(rung.rank(run.marks[-1]) * len(rung.passed)) + 1
        best = loss_sign(self.optimize_mode) * run.loss
        return f"its best value, {best:.4g}, ranks {place} of {len(rung.passed)} at this point"

    def _run(self, trial_job_id: Hashable) -> Run:
        if trial_job_id not in self._runs:
            self._runs[trial_job_id] = self._ladder.add()
        return self._runs[trial_job_id]
