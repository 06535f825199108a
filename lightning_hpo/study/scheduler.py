"""Grants the training that the policy wants most, as far as the limits allow."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from lightning_hpo.core.trial import State, Trial
from lightning_hpo.search.policy import Policy
from lightning_hpo.study.limits import Stretch
from lightning_hpo.study.state import StudyState


class Scheduler:
    """Whatever the policy wants, the frontrunner and the baseline reach their ends.

    Where nothing can be paused, a trial starts only if it can also end. `has_plans` says whether
    the next new trial was asked for by name, and so needs no scout.
    """

    def __init__(self, state: StudyState, has_plans: Callable[[], bool]) -> None:
        self._state, self._has_plans = state, has_plans
        self.scout_share: float | None = None  # for a new trial, as of the latest choice
        self._baseline_after = min(
            state.search.settings.baseline_after, (state.limits.budget or math.inf) / 2
        )
        self._can_pause: set[bool] = set()  # what reports have said

    @property
    def baseline(self) -> Trial | None:
        return self._state.baseline

    @property
    def _policy(self) -> Policy:
        return self._state.search.policy

    def note_pausing(self, can_pause: bool) -> None:
        self._can_pause.add(can_pause)

    def choose(
        self, can_add: bool, time_left: float | None, awake: Trial | None = None
    ) -> Stretch | None:
        """`awake` counts as paused, but has not been told so yet."""
        state = self._state
        self.scout_share = state.scouting.share(state.search)
        state.search.ladder.is_scouting = self.scout_share is not None
        for trial in self._wanted(can_add):
            if self._fits(trial, time_left, is_awake=trial is awake):
                return self._stretch(trial)
        if state.in_state[State.COMPLETED] or state.active:
            return None
        # One whole run is worth more than the limits. The latest values may keep changing places.
        last_hope = awake if awake and awake.is_provisional else state.paused_frontrunner
        return self._stretch(last_hope) if last_hope else None

    def has_room_for_new(self, time_left: float | None) -> bool:
        return self._fits(None, time_left)

    def plan_review(self, trial: Trial) -> None:
        """Fix where a running trial is next reviewed, so that moving rungs cannot lengthen it."""
        state = self._state
        step = self._policy.next_review(trial)
        if step and state.plan(trial).horizon and not (trial.is_repeat or trial.scout_share):
            state.due.setdefault(trial.id, step)

    def restart(self, trial: Trial, steps: int) -> None:
        """The trial keeps its review, so gets further than before, if the budget allows."""
        state = self._state
        due = state.due.get(trial.id)
        was_reserved = trial is state.frontrunner or state.limits.has_restarts
        state.rewind(trial, steps, State.RUNNING)
        if due is not None:
            state.due[trial.id] = due
            if not (was_reserved or self._fits(trial, None)):
                state.due[trial.id] = steps + 1

    def should_pause(self, trial: Trial, can_add: bool, time_left: float | None) -> bool:
        """For a trial at its review. If so, it has been moved to the paused ones."""
        if self._postpone(trial) and self._fits(trial, time_left):
            return False
        self._state.move(trial, State.PAUSED)
        choice = self.choose(can_add, time_left, awake=trial)
        if choice is None or choice.trial is not trial:
            return True
        self._state.move(trial, State.RUNNING)
        return False

    def reason_to_stop(self, trial: Trial, time_left: float | None) -> str | None:
        """For a trial at its review that cannot pause."""
        del self._state.due[trial.id]
        if trial is self._state.frontrunner or trial is self.baseline:
            return None
        if objection := self._policy.objection_at_review(trial):
            return objection
        if not self._fits(trial, time_left):
            return "the sweep's limits leave no room to finish it"
        return None

    def resumable(self) -> list[Trial]:
        owed = (self._state.paused_frontrunner, self._paused_baseline)
        trials = (trial for trial in (*owed, *self._policy.prospects()) if trial)
        return list({trial.id: trial for trial in trials}.values())

    @property
    def _paused_baseline(self) -> Trial | None:
        trial = self.baseline
        return trial if trial and trial.state is State.PAUSED and not trial.is_excluded else None

    def _wanted(self, can_add: bool) -> Iterator[Trial | None]:
        baseline = self._paused_baseline
        if baseline and self._state.limits.spent >= self._baseline_after:
            yield baseline
        yield from self._policy.choices(can_add)
        yield from filter(None, (baseline, self._state.paused_frontrunner))

    def _postpone(self, trial: Trial) -> bool:
        """Put off a review that has come too early, and say whether this one has."""
        state = self._state
        if not self._policy.is_ranked(trial):  # the first rung has moved
            state.due[trial.id] = self._policy.next_review(trial) or 0
        elif state.limits.costs.knows_only_cold_starts and state.in_state[State.PAUSED]:
            # One new trial shows what a start costs. More before then could prove dear.
            state.due[trial.id] = trial.steps + 1
        return state.due[trial.id] > trial.steps

    def _fits(self, trial: Trial | None, time_left: float | None, is_awake: bool = True) -> bool:
        """Whether there is room for the next stretch of this trial, or of a new one."""
        state, limits, stretch = self._state, self._state.limits, self._stretch(trial)
        if trial is not None and trial is self.baseline:  # room has been kept for it throughout
            return True
        if trial and trial.state is State.PAUSED and not is_awake:
            stretch = stretch._replace(from_start=limits.has_restarts)
        others = [self._stretch(other) for other in state.active if other is not trial]
        leader = state.paused_frontrunner
        if baseline := self._paused_baseline:
            others.append(Stretch(baseline, None, from_start=limits.has_restarts))
        is_leader = trial is not None and trial is state.frontrunner and not trial.is_provisional
        if not (is_leader or limits.fits_time(stretch, leader, baseline, time_left)):
            return False
        return limits.fits_budget([stretch, *others], leader)

    def _stretch(self, trial: Trial | None) -> Stretch:
        state = self._state
        share = self.scout_share if trial is None and not self._has_plans() else None
        share = trial.scout_share if trial else share
        if share is not None:
            return Stretch(trial, share * (state.limits.horizon or 1), is_scouts=True)
        may_pause = True in self._can_pause or state.in_state[State.PAUSED]
        if not may_pause or (trial is not None and (trial is self.baseline or trial.is_repeat)):
            return Stretch(trial, None)
        due = (trial and state.due.get(trial.id)) or self._policy.next_review(trial)
        if due and False in self._can_pause:
            # A leader is never stopped, so it cannot be set aside before its first epoch ends.
            due = max(due, round(state.typical_plan.reports_per_epoch))
        return Stretch(trial, due)
