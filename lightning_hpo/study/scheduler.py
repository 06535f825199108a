"""Picks the most wanted training that the limits allow."""

from __future__ import annotations

from collections.abc import Iterator

from lightning_hpo.core.trial import Trial
from lightning_hpo.study.allocation import Allocation
from lightning_hpo.study.limits import Stretch
from lightning_hpo.study.roster import Roster


class Scheduler:
    """Without an `allocation` nothing is paused, so a trial starts only if it can also end."""

    def __init__(self, roster: Roster, allocation: Allocation | None, has_baseline: bool) -> None:
        self._roster, self._allocation, self._has_baseline = roster, allocation, has_baseline

    def choose(self, can_add: bool, time_left: float | None) -> Stretch | None:
        fitting = (trial for trial in self._wanted(can_add) if self.fits(trial, time_left))
        return next(map(self._stretch, fitting), None)

    def fits(self, trial: Trial | None, time_left: float | None) -> bool:
        """Whether there is room for the next stretch of this trial, or of a new one."""
        roster, limits, stretch = self._roster, self._roster.limits, self._stretch(trial)
        running = (roster.trials[index] for index in roster.ladder.running)
        others = [other for other in running if other is not trial]
        is_leader = trial is not None and trial is roster.leader
        if is_leader and not others:
            return True
        if not (is_leader or limits.fits_time(stretch, roster.leader, time_left)):
            return False
        return limits.budget is None or limits.fits_budget(
            [stretch, *map(self._stretch, others)], roster.leader
        )

    def _wanted(self, can_add: bool) -> Iterator[Trial | None]:
        if self._allocation:
            for index in self._allocation.choices(can_add):
                yield None if index is None else self._roster.trials[index]
        elif can_add:
            yield None
        if leader := self._roster.paused_leader:
            yield leader

    def _stretch(self, trial: Trial | None) -> Stretch:
        roster, ladder = self._roster, self._roster.ladder
        is_baseline = self._has_baseline and trial is not None and trial.id == 0
        if is_baseline or not (self._allocation and roster.pausable):
            return Stretch(trial, None)
        run = ladder.runs[trial.id] if trial else None
        due = (trial and roster.due.get(trial.id)) or ladder.next_step(run)
        # A leader is never stopped, so it cannot be set aside before its first epoch ends.
        return Stretch(trial, max(due, round(ladder.plan.reports_per_epoch)))
