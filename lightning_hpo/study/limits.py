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
    until: float | None  # None: to its end
    from_start: bool = False  # it may have been let go, and then trains again
    is_scouts: bool = False  # it is thrown away, so the trial's whole run is still to come


class Limits:
    """Any trial that trains may become the leader, and the leader must reach its end.

    So a stretch is granted only if, after all stretches under way, there is enough left to
    finish whichever of those trials is then the best, even if that one has to train again.
    """

    def __init__(self, budget: float | None) -> None:
        self.budget = budget
        self.costs = Costs()
        self.horizon: int | None = None  # for trials that have not stated their own
        self.spent = 0.0
        self.reserved = 0  # full trainings, for repeats
        self.has_restarts = False  # whether a paused trial has had to train again
        self._charged: dict[int, float] = {}

    def charge(self, trial: Trial) -> None:
        """Bring `spent` up to date with the trial."""
        horizon = trial.horizon or self.horizon
        share = (trial.steps + trial.lost_steps) / horizon if horizon else 0.0
        has_result = bool(trial.best_step) or trial.final_score is not None
        if not horizon and trial.state.ended and has_result:
            share = 1.0
        share *= trial.fraction
        if trial.state is State.FAILED or (trial.state.ended and not has_result):
            share = max(share, _LEAST_FAILURE_COST)
        share += trial.look.share if trial.look else 0.0
        self.spent += share - self._charged.get(trial.id, 0.0)
        self._charged[trial.id] = share

    def fits_budget(self, stretches: Sequence[Stretch], leader: Trial | None) -> bool:
        """`leader` is the leader if it is paused."""
        if self.budget is None:
            return True
        reserves = [
            self.share(each._replace(until=None)) - (0 if each.is_scouts else self.share(each))
            for each in stretches
        ]
        if self.has_restarts and len(stretches) > 1 and max(reserves) > 0:
            reserves.append(1.0)
        if leader and all(each.trial is not leader for each in stretches):
            reserves.append(self.share(Stretch(leader, None, from_start=True)))
        needed = sum(map(self.share, stretches)) + max(reserves)
        return self.spent + needed + self.reserved <= self.budget + _ROUNDING

    def fits_time(
        self,
        stretch: Stretch,
        leader: Trial | None,
        baseline: Trial | None,
        time_left: float | None,
    ) -> bool:
        """`leader` and `baseline` are given if paused. The baseline must end whoever leads."""
        if time_left is None:
            return True

        def finishing(trial: Trial | None) -> float:
            if trial is None or trial is stretch.trial:
                return 0.0
            return self._seconds(Stretch(trial, None, self.has_restarts))

        if_it_leads = self._seconds(stretch._replace(until=None))
        if stretch.is_scouts:
            if_it_leads += self._seconds(stretch)
        otherwise = self._seconds(stretch) + finishing(None if leader is baseline else leader)
        needed = max(if_it_leads, otherwise) + finishing(baseline)
        return _TIME_MARGIN * needed < time_left

    @property
    def seconds_for_a_run(self) -> float:
        """0 until it has been measured."""
        return _TIME_MARGIN * self._seconds(Stretch(None, None))

    def _horizon(self, trial: Trial | None) -> int | None:
        return (trial.horizon if trial else None) or self.horizon

    def _steps(self, stretch: Stretch) -> float:
        horizon = self._horizon(stretch.trial) or 0
        done = stretch.trial.steps if stretch.trial and not stretch.from_start else 0
        return max(min(stretch.until or horizon, horizon) - done, 0)

    def share(self, stretch: Stretch) -> float:
        horizon = self._horizon(stretch.trial)
        share = self._steps(stretch) / horizon if horizon else 1.0
        return share * (stretch.trial.fraction if stretch.trial else 1.0)

    def _seconds(self, stretch: Stretch) -> float:
        training = self._steps(stretch) * self.costs.step_seconds(stretch.trial)
        needs_process = stretch.trial is None or stretch.from_start
        return training + needs_process * self.costs.start_seconds
