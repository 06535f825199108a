"""Picks the most wanted training that the limits allow."""

from __future__ import annotations

from collections.abc import Iterator

from lightning_hpo.core.trial import State, Trial
from lightning_hpo.study.allocation import Allocation
from lightning_hpo.study.limits import Stretch
from lightning_hpo.study.roster import Roster


class Scheduler:
    """Without an `allocation` nothing is paused, so a trial starts only if it can also end."""

    def __init__(self, roster: Roster, allocation: Allocation | None, has_baseline: bool) -> None:
        self._roster, self._allocation, self._has_baseline = roster, allocation, has_baseline

    def choose(
        self, can_add: bool, time_left: float | None, awake: Trial | None = None
    ) -> Stretch | None:
        """`awake` counts as paused, but has not been told so yet."""
        for trial in self._wanted(can_add):
            if self.fits(trial, time_left, is_awake=trial is awake):
                return self._stretch(trial)
        roster = self._roster
        if roster.has_completed or roster.ladder.running:
            return None
        # One whole run is worth more than the limits. The latest values may keep changing places.
        last_hope = awake if awake and awake.is_provisional else roster.paused_leader
        return self._stretch(last_hope) if last_hope else None

    def fits(self, trial: Trial | None, time_left: float | None, is_awake: bool = True) -> bool:
        """Whether there is room for the next stretch of this trial, or of a new one."""
        roster, limits, stretch = self._roster, self._roster.limits, self._stretch(trial)
        if trial and trial.state is State.PAUSED and not is_awake:
            stretch = stretch._replace(from_start=limits.has_restarts)
        running = (roster.trials[index] for index in roster.ladder.running)
        others = [other for other in running if other is not trial]
        is_leader = trial is not None and trial is roster.frontrunner and not trial.is_provisional
        if not (is_leader or limits.fits_time(stretch, roster.paused_leader, time_left)):
            return False
        return limits.fits_budget([stretch, *map(self._stretch, others)], roster.paused_leader)

    def _wanted(self, can_add: bool) -> Iterator[Trial | None]:
        if self._allocation:
            favoured = (trial.id for trial in self._roster.front_waiting())
            for index in self._allocation.choices(can_add, favoured):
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
        if roster.always_pausable:
            return Stretch(trial, due)
        # A leader is never stopped, so it cannot be set aside before its first epoch ends.
        return Stretch(trial, max(due, round(ladder.plan.reports_per_epoch)))
