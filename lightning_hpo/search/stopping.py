"""The policy that runs each trial once, to its end or until an assessor stops it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lightning_hpo.assessors.base import Assessor, is_good
from lightning_hpo.core.pareto import holds_its_own
from lightning_hpo.core.trial import Plan, State, Trial
from lightning_hpo.search.policy import Policy


class StoppingPolicy(Policy):
    """The assessor sees only the first metric, and no trial on a fraction of the data."""

    def __init__(self, assessor: Assessor | None, trials: Sequence[Trial]) -> None:
        self._assessor, self._trials = assessor, trials

    def choices(self, can_add: bool) -> Iterator[Trial | None]:
        if can_add:
            yield None

    def objection(self, trial: Trial, plan: Plan) -> str | None:
        if self._assessor is None:
            return None
        self._assessor.trial_plan(trial.id, plan.horizon, plan.reports_per_epoch)
        if plan.schedule is not None:
            self._assessor.trial_schedule(trial.id, plan.schedule)
        verdict = self._assessor.assess_trial(trial.id, list(trial.values))
        if is_good(verdict) or trial.steps <= plan.warm_up_steps:
            return None
        if trial.other_goals and holds_its_own(trial, self._trials):
            return None
        return self._assessor.explain(trial.id) or "the assessor judged it bad"

    def ended(self, trial: Trial) -> None:
        if self._assessor and trial.fraction == 1:
            self._assessor.trial_end(trial.id, trial.state is State.COMPLETED)

    def recall(self, trial: Trial, plan: Plan) -> None:
        if self._assessor and trial.state.ended and trial.fraction == 1:
            self._assessor.trial_plan(trial.id, plan.horizon, plan.reports_per_epoch)
            self._assessor.recall(trial.id, list(trial.values), trial.state is State.COMPLETED)
