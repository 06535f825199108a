"""Whether more training fits in the budget and the time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lightning_hpo.core.trial import State, Trial
from lightning_hpo.study.costs import Costs

_LEAST_FAILURE_COST = 0.05  # in full trainings, so that a sweep of failures ends
_TIME_MARGIN = 1.15  # trials slow each other down, and the results have to be written
_ROUNDING = 1e-9


class Stretch(NamedTuple):
    """A trial's training up to the next step at which it can be set aside. None: a new trial."""

    trial: Trial | None
    until: int | None  # None: to its end


class Limits:
    """Any trial that trains may become the leader, and the leader must reach its end.

    So a stretch is granted only if, after all stretches under way, there is enough left to
    finish whichever of those trials is then the best.
    """

    def __init__(self, budget: float | None) -> None:
        self.budget = budget
        self.costs = Costs()
        self.horizon: int | None = None  # for trials that have not stated their own
        self.spent = 0.0
        self._charged: dict[int, float] = {}

    def charge(self, trial: Trial) -> None:
        """Bring `spent` up to date with the trial."""
        horizon = trial.horizon or self.horizon
        share = (trial.steps + trial.lost_steps) / horizon if horizon else 0.0
        if not horizon and trial.state.ended and trial.best_step:
            share = 1.0
        share *= trial.fraction
        if trial.state is State.FAILED or (trial.state.ended and not trial.best_step):
            share = max(share, _LEAST_FAILURE_COST)
        self.spent += share - self._charged.get(trial.id, 0.0)
        self._charged[trial.id] = share

    def fits_budget(self, stretches: Sequence[Stretch], leader: Trial | None) -> bool:
        if self.budget is None:
            return True
        shares = [(self._share(trial, until), self._share(trial)) for trial, until in stretches]
        reserves = [whole - part for part, whole in shares]
        if (
            leader
            and leader.state is State.PAUSED
            and all(s.trial is not leader for s in stretches)
        ):
            reserves.append(self._share(leader))
        needed = sum(part for part, _ in shares) + max(reserves)
        return self.spent + needed <= self.budget + _ROUNDING

    def fits_time(self, stretch: Stretch, leader: Trial | None, time_left: float | None) -> bool:
        if time_left is None:
            return True
        needed = self._seconds(stretch.trial)
        if leader and leader.state is State.PAUSED:
            needed = max(needed, self._seconds(*stretch) + self._seconds(leader))
        return _TIME_MARGIN * needed < time_left

    def _horizon(self, trial: Trial | None) -> int | None:
        return (trial.horizon if trial else None) or self.horizon

    def _steps(self, trial: Trial | None, until: int | None) -> int:
        horizon = self._horizon(trial) or 0
        return max(min(until or horizon, horizon) - (trial.steps if trial else 0), 0)

    def _share(self, trial: Trial | None, until: int | None = None) -> float:
        horizon = self._horizon(trial)
        share = self._steps(trial, until) / horizon if horizon else 1.0
        return share * (trial.fraction if trial else 1.0)

    def _seconds(self, trial: Trial | None, until: int | None = None) -> float:
        return self.costs.start_seconds + self._steps(trial, until) * self.costs.step_seconds(trial)
