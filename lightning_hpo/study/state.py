"""The trials of a study, with the accounts and the search's ladder kept in step with them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral

from lightning_hpo.core.trial import Look, Plan, State, Trial, note_returned_score
from lightning_hpo.search.search import Search
from lightning_hpo.study.limits import Limits
from lightning_hpo.study.scouting import Scouting

_USUAL_START_COST = 0.25  # in reports, until it has been measured
_REVIEW_GROWTH = 1.25


class StudyState:
    """`trials` is the list that the search was given. A trial's id is its index."""

    def __init__(self, trials: list[Trial], search: Search, limits: Limits) -> None:
        self.trials, self.limits, self.search = trials, limits, search
        self.scouting = Scouting(limits.costs, limits.budget)
        self.baseline: Trial | None = None
        self.leader: Trial | None = None
        self.frontrunner: Trial | None = None  # the best by its curve, which must reach its end
        self.in_state: dict[State, set[int]] = {state: set() for state in State}
        self.due: dict[int, int] = {}  # the step at which a running trial is next reviewed
        self.on_all_data = 0  # how many trials are
        self.repeats = 0  # how many trials are further runs of a configuration
        self.fractions = 0.0  # of the data, summed over the trials
        self.typical_plan = Plan()
        self._learned_horizon: int | None = None
        self.workers = 1  # the most trials that have run at once
        self._start_cost = _USUAL_START_COST
        self._reviewed_at = 0

    def __getitem__(self, trial_id: int) -> Trial:
        if not (isinstance(trial_id, Integral) and trial_id in range(len(self.trials))):
            raise ValueError(f"There is no trial {trial_id!r}; ids come from `ask`.")
        return self.trials[trial_id]

    @property
    def active(self) -> list[Trial]:
        """The trials that are running, or queued to."""
        ids = self.in_state[State.RUNNING] | self.in_state[State.QUEUED]
        return [self.trials[index] for index in sorted(ids)]

    @property
    def paused_frontrunner(self) -> Trial | None:
        trial = self.frontrunner
        return trial if trial and trial.state is State.PAUSED else None

    def plan(self, trial: Trial) -> Plan:
        horizon = trial.horizon or self._learned_horizon
        return Plan(horizon, trial.earliest, trial.reports_per_epoch, trial.schedule)

    def add(self, trial: Trial) -> None:
        if self.trials:
            trial.is_score_returned = self.trials[0].is_score_returned
        self.trials.append(trial)
        if trial.is_baseline:
            self.baseline = trial
        self.in_state[trial.state].add(trial.id)
        self.on_all_data += trial.fraction == 1 and not trial.is_repeat
        if trial.origin.repeat_of is not None:
            self.trials[trial.origin.repeat_of].repeats.append(trial)
            self.repeats += 1
        self.fractions = round(self.fractions + trial.fraction, 9)
        self.place(trial)

    def place(self, trial: Trial) -> None:
        """Tell the search of a trial that is new or revised. Of a repeat it learns only the id."""
        if trial.is_repeat:
            self.search.pass_over(trial)
        else:
            self.search.place(trial)

    def restore(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            trial.repeats = []
            if trial.is_repeat and trial.state is State.PAUSED:  # no policy would resume it
                trial.state = State.QUEUED
            self.add(trial)
            self.limits.costs.add_training(trial.seconds, trial.steps + trial.lost_steps)
            if trial.overhead > 0:
                self.limits.costs.add_start(trial.overhead, workers=1)
        self._review()
        for trial in self.trials:
            self._update(trial)
            self._learn_horizon(trial)
        self._elect_leaders(self.trials)

    def change_search(self, search: Search) -> None:
        """The trials may have been excluded, or given further parameters."""
        self.search, self._reviewed_at = search, 0
        for trial in self.trials:
            self.place(trial)
        self._review()
        for trial in self.trials:
            self._update(trial)
        self._elect_leaders(self.trials)

    def measure(self, trial: Trial, plan: Plan, seconds: float, overhead: float) -> None:
        """Take in what a report says about the trial's plan and its costs."""
        before = self.plan(trial)
        trial.horizon, trial.earliest = plan.horizon, plan.earliest
        trial.reports_per_epoch, trial.schedule = plan.reports_per_epoch, plan.schedule
        trial.seconds += seconds
        trial.overhead += overhead
        self.limits.costs.add_training(seconds)
        self._measure_start(overhead)
        if self.plan(trial) != before or not trial.steps or overhead > 0:
            self._observe(trial)
            self._review()

    def _measure_start(self, overhead: float) -> None:
        if overhead > 0:
            self.workers = max(self.workers, len(self.active))
            self.limits.costs.add_start(overhead, self.workers)

    def record_look(self, trial: Trial, look: Look, overhead: float) -> None:
        """A trial whose scout has failed trains without, as soon as the limits allow."""
        self._measure_start(overhead)
        trial.look, trial.scout_share = look, None
        self.move(trial, State.PAUSED)

    def record(
        self, trial: Trial, value: float, others: Sequence[float], logged: Mapping[str, float]
    ) -> None:
        trial.record(value, others, logged)
        self._update(trial)
        self._reconsider(trial)

    def move(self, trial: Trial, state: State) -> None:
        self.in_state[trial.state].discard(trial.id)
        self.in_state[state].add(trial.id)
        trial.state = state
        self.due.pop(trial.id, None)
        self._update(trial)
        if state.ended:
            self._reconsider(trial)
            self._learn_horizon(trial)

    def rewind(self, trial: Trial, steps: int, state: State) -> None:
        self.limits.has_restarts |= state is State.RUNNING and steps < trial.steps
        trial.rewind(steps)
        self.move(trial, state)
        self._elect_leaders(self.trials)

    def _update(self, trial: Trial) -> None:
        self._observe(trial)
        self.limits.charge(trial)
        self.scouting.note(trial)

    def _observe(self, trial: Trial) -> None:
        if not trial.is_repeat:
            self.search.ladder.observe(trial, self.plan(trial))

    def _review(self) -> None:
        """Move the rungs if the runs' lengths or the cost of a start call for it."""
        cost = self.limits.costs.start_in_steps or self._start_cost
        cost_is_steady = (
            1 / _REVIEW_GROWTH < (cost + 0.1) / (self._start_cost + 0.1) < _REVIEW_GROWTH
        )
        if cost_is_steady and len(self.trials) < self._reviewed_at * _REVIEW_GROWTH:
            return
        plans = [plan for plan in map(self.plan, self.trials) if plan.horizon]
        if plans:
            self.typical_plan = sorted(plans, key=lambda plan: plan.horizon or 0)[len(plans) // 2]
            self._reviewed_at, self._start_cost = len(self.trials), cost
            self.limits.horizon = self.typical_plan.horizon
            self.search.ladder.place_rungs(self.typical_plan, cost)

    def _learn_horizon(self, trial: Trial) -> None:
        """Where runs do not state their length, the first that completes sets it."""
        if trial.state is not State.COMPLETED or trial.horizon or self._learned_horizon:
            return
        self._learned_horizon = trial.steps or None
        if self._learned_horizon:
            self._review()
            for each in self.trials:
                self._update(each)

    def _reconsider(self, trial: Trial) -> None:
        """The trial has a new value, or has ended."""
        leaders = [each for each in (self.leader, self.frontrunner) if each]
        may_be_worse = trial.state.ended or trial.score_rule == "last" or trial.requirements
        changes_a_mean = trial.is_repeat and trial.state.ended
        changes_the_order = note_returned_score(trial, self.trials)
        if (
            changes_a_mean
            or changes_the_order
            or (may_be_worse and any(each is trial for each in leaders))
        ):
            self._elect_leaders(self.trials)
        else:
            self._elect_leaders([trial, *leaders])

    def _elect_leaders(self, among: Sequence[Trial]) -> None:
        scored = (trial for trial in among if trial.can_win)
        self.leader = min(scored, key=lambda trial: trial.rank_key, default=None)
        curves = (trial for trial in among if trial.can_lead)
        self.frontrunner = min(
            curves, key=lambda t: (t.shortfall, t.curve_loss, t.id), default=None
        )
