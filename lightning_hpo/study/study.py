"""Every decision of a sweep, with no I/O and no clock."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, cast

from lightning_hpo.assessors import Assessor
from lightning_hpo.core.checks import integer, keyword, number
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.pareto import pareto_front
from lightning_hpo.core.repeats import Repeat, read_repeat
from lightning_hpo.core.requirements import read_requirements
from lightning_hpo.core.trial import SCORE_RULES, Decision, Look, Schedule, ScoreRule, State, Trial
from lightning_hpo.samplers import HyperoptSampler
from lightning_hpo.samplers.base import Goal
from lightning_hpo.search.policy import Policy
from lightning_hpo.search.proposals import Proposals, best_few
from lightning_hpo.search.search import Search
from lightning_hpo.space import Parameters, Space, space_or_empty
from lightning_hpo.space.constraints import Constraint, Constraints
from lightning_hpo.study import inputs
from lightning_hpo.study.agenda import Planned, as_written, opening, read_start_with
from lightning_hpo.study.intake import Intake
from lightning_hpo.study.limits import Limits
from lightning_hpo.study.parts import assemble, never_finishes
from lightning_hpo.study.repeating import Repeating, require_repeatable
from lightning_hpo.study.scheduler import Scheduler
from lightning_hpo.study.state import StudyState

_TIME_FOR_ALL_DATA = 2 / 3  # the share of a time limit that trials on fractions must leave


class Study:
    """Says which trial to train next, and when to pause or stop one.

    Args:
        parameters: The search space.
        goal: "minimize" or "maximize". With a list, each report has a value for each goal.
        seed: For a sampler that has none of its own.
        sampler: A name or an object. With neither this nor an assessor, the default search runs.
        assessor: Likewise.
        budget: Training to spend, in full trainings.
        num_samples: Configurations to try. With neither limit, the study goes on for as long as
            it is asked.
        first: The configuration that the user already has. Unless a sampler is named, it starts
            first, if it lies in the space, and reaches its end.
        earlier: The configurations of an earlier search, best first. The best few are tried next.
        scored_at_end: The reports only guide the stopping, and `finish` brings the score.
        adapt: Respells each new configuration.
        score: Which of a run's values counts: its "best" or its "last".
        start_with: Configurations to try first.
        constraints: Expressions or functions that each configuration must satisfy.
        require: Bounds on the metrics that `report` gets as `logged`.
        repeat: A number of seeds, or a parameter's name with its values. Each repeat is a trial,
            to be trained with its `arguments` and its `seed`.
        has_own_values: The user's code chooses any parameter that it is not given, so the
            baseline is given none.
        scouts: With False, `ask` never gives a scout, whatever `report` is told.
    """

    def __init__(
        self,
        parameters: Parameters,
        goal: Goal | None = None,
        seed: int = 0,
        sampler: str | HyperoptSampler | None = None,
        assessor: str | Assessor | None = None,
        budget: float | None = None,
        *,
        num_samples: int | None = None,
        first: Mapping[str, Any] | None = None,
        earlier: Sequence[Mapping[str, Any]] = (),
        scored_at_end: bool = False,
        adapt: Callable[[dict[str, Any]], dict[str, Any]] = dict,
        score: str = "best",
        start_with: Sequence[Mapping[str, Any]] | None = None,
        constraints: Sequence[Constraint] | Constraints | None = None,
        require: Mapping[str, Mapping[str, float]] | None = None,
        repeat: int | Mapping[str, Sequence[Any]] | Repeat | None = None,
        has_own_values: bool = False,
        scouts: bool = True,
    ) -> None:
        self.score_rule = cast(ScoreRule, keyword(score, SCORE_RULES, "score"))
        goals, self.sampler, self.assessor = assemble(parameters, goal, seed, sampler, assessor)
        self.goal, self.other_goals = goals[0], goals[1:]
        self._scored_at_end, self._adapt = scored_at_end, adapt
        self.budget = None if budget is None else number(budget, "budget", least=1)
        self.sampler.plan_fractions(self.budget)
        self._time_at_start: float | None = None
        self.num_samples = None if num_samples is None else integer(num_samples, "num_samples", 1)
        self._seed, self._named_sampler = seed, sampler
        self._requirements = read_requirements(require)
        space = space_or_empty(parameters)
        is_read = isinstance(constraints, Constraints)
        self._allows = cast(
            Constraints, constraints if is_read else Constraints(constraints, space)
        )

        trials: list[Trial] = []
        # With nothing to cut trials short the budget is a count, which no crash can change.
        limits = Limits(None if self.assessor is None else self.budget)
        self._state = StudyState(trials, self._search_of(space, trials), limits)
        self.repeat = read_repeat(repeat, seed)
        self._repeating: Repeating | None = None
        if self.repeat is not None:
            require_repeatable(self.repeat, space, self.budget, len(goals))
            self._repeating = Repeating(self.repeat, self._state, self.budget)
        self._scheduler = Scheduler(self._state, lambda: self.has_plans)
        # A scout's one value says nothing of further metrics, and `num_samples` promises scores.
        is_plain = not (self.other_goals or self._requirements or self.num_samples)
        self._may_scout = scouts and sampler is None and assessor is None and is_plain
        make = functools.partial(
            Trial,
            goal=self.goal,
            other_goals=self.other_goals,
            is_scored_at_end=scored_at_end,
            score_rule=self.score_rule,
            requirements=self._requirements,
            repeat=self.repeat,
        )
        self._intake = Intake(self._state, make, lambda each: self._adapt(each))
        self._agenda, own = self._intake.agenda, first or {}
        if sampler is None:
            self._agenda.add(as_written(space, self._allows, first, has_own_values))
        entries = read_start_with(start_with, space)
        self._agenda.add(opening(space, self._allows, entries, own, has_own_values))
        if earlier:
            if sampler is not None and not self.sampler.takes_a_guide:
                raise ConfigError("A warm start needs the default search, or `sampler: bayes`.")
            carried = best_few(earlier, space, own, self.budget or self.num_samples)
            self.plan(filter(self._allows, carried))
        self._learnt: Sequence[Trial] = ()

    def _search_of(self, space: Space, trials: list[Trial]) -> Search:
        search = Search(space, self.sampler, self.assessor, trials, self._scored_at_end)
        if self._allows:
            search.proposals.constrain(lambda sample: self._allows(self._adapt(sample)))
        return search

    @property
    def _policy(self) -> Policy:
        return self._state.search.policy

    @property
    def _proposals(self) -> Proposals:
        return self._state.search.proposals

    @property
    def trials(self) -> list[Trial]:
        """A trial's id is its index."""
        return self._state.trials

    @property
    def leader(self) -> Trial | None:
        """The trial with the best score, among those that have not failed."""
        return self._state.leader

    @property
    def front(self) -> list[Trial]:
        """The trials that no other beats on every metric."""
        return pareto_front(self.trials)

    @property
    def pauses(self) -> bool:
        """Whether `report` may answer "pause"."""
        return self._policy.pauses

    @property
    def baseline(self) -> Trial | None:
        """The trial of the user's own configuration."""
        return self._scheduler.baseline

    @property
    def has_plans(self) -> bool:
        """Whether some configuration that was asked for by name has not been tried."""
        return bool(self._agenda)

    @property
    def spent(self) -> float:
        """The training done so far, in full trainings."""
        return self._state.limits.spent

    def ask(self, time_left: float | None = None) -> Trial | None:
        """A trial to start or to resume; None if nothing can start now.

        None while no trial is running means that the study is over.

        Args:
            time_left: Seconds until the sweep's time limit.
        """
        time_left = inputs.time_left(time_left)
        if time_left is not None:
            if time_left <= 0:
                return None
            self._time_at_start = self._time_at_start or time_left
            if time_left < _TIME_FOR_ALL_DATA * self._time_at_start:
                self.sampler.plan_fractions(1)
        if time_left is not None or not (self.budget or self.num_samples):
            self._state.search.weigh_costs()
        if queued := self._state.in_state[State.QUEUED]:
            return self._resume(self.trials[min(queued)])
        if self._repeating is None:
            return self._search_on(time_left)
        has_end = self.budget or self.num_samples or time_left or not never_finishes(self.sampler)
        trial = None if has_end else self._new_repeat(self._repeating, time_left)
        trial = trial or self._search_on(self._repeating.time_for_search(time_left))
        trial = trial or self._new_repeat(self._repeating, time_left)
        return self.ask(time_left) if trial is None and self._repeating.give_back() else trial

    def _new_repeat(self, repeating: Repeating, time_left: float | None) -> Trial | None:
        first = repeating.choose(time_left)
        if first is None:
            return None
        trial = self._intake.new_repeat(first)
        repeating.keep_room()
        return trial

    def _search_on(self, time_left: float | None) -> Trial | None:
        if self._agenda and self._can_add() and self._scheduler.has_room_for_new(time_left):
            return self._intake.new_trial()
        while (stretch := self._scheduler.choose(self._can_add(), time_left)) is not None:
            share = self._scheduler.scout_share if stretch.is_scouts else None
            trial = self._resume(stretch.trial) if stretch.trial else self._intake.new_trial(share)
            if trial is not None:
                return trial
        return None

    def plan(self, configurations: Iterable[Mapping[str, Any]], as_baseline: bool = False) -> None:
        """Try these configurations next, unless they have been tried; `as_baseline` marks them."""
        self._agenda.add(Planned(dict(each), as_baseline) for each in configurations)

    def learn_from(self, earlier: Sequence[Trial]) -> None:
        """Let the trials of another sweep inform the search. They never train or win."""
        self._learnt = earlier
        self._state.search.learn_from(earlier)

    def change_space(self, parameters: Parameters, excluded: Collection[int] = ()) -> None:
        """Go on with other ranges or options, even while trials run.

        The `excluded` trials can no longer win.
        """
        if not isinstance(self._named_sampler, str | None):
            raise ValueError("A sampler object keeps its space. Restore a new study instead.")
        goals = (self.goal, *self.other_goals)
        self.sampler = assemble(parameters, goals, self._seed, self._named_sampler, None)[1]
        self.sampler.plan_fractions(self.budget)
        for trial in self.trials:
            trial.predates_space, trial.is_excluded = True, trial.id in excluded
        space = space_or_empty(parameters)
        self._adapt = space.with_integers
        search = self._search_of(space, self.trials)
        search.proposals.restore(self.trials)
        self._state.change_search(search)
        self._recall()
        if self._learnt:
            search.learn_from(self._learnt)

    def revise(self, trial_id: int, parameters: Mapping[str, Any]) -> None:
        """Record the `parameters` that the trial really used."""
        trial = self._state[trial_id]
        trial.parameters = {**trial.parameters, **parameters}
        self._state.place(trial)

    def exclude(self, trial_id: int) -> None:
        """The trial can no longer win, and is not resumed."""
        self._state[trial_id].is_excluded = True
        self._state.change_search(self._state.search)

    def replace(self, trial_id: int) -> bool:
        """Queue a trial that could not begin again, with the next configuration if there is one."""
        is_replaced = self._intake.replace(self._state[trial_id])
        if is_replaced:
            self.requeue(trial_id, 0)
        return is_replaced

    def report(
        self,
        trial_id: int,
        value: float | Sequence[float],
        horizon: int | None = None,
        *,
        can_pause: bool = True,
        can_scout: bool = False,
        earliest: int = 1,
        reports_per_epoch: float = 1.0,
        seconds: float = 0.0,
        overhead: float = 0.0,
        time_left: float | None = None,
        schedule: Schedule | None = None,
        logged: Mapping[str, float] | None = None,
    ) -> Decision:
        """Record a trial's next value, and decide what it does now.

        Args:
            trial_id: The `id` of a trial that `ask` gave.
            value: The metric, or a list with a value for each goal. NaN stops the trial.
            horizon: How many reports a full run makes. None: as many as the first full run made.
            can_pause: False if the trial cannot wait here, so can only go on or stop.
            can_scout: Whether new trials can be run as scouts. `ask` may then give one with a
                `scout_share`, for `report_look`.
            earliest: The first report at which the Trainer's `min_epochs` lets the trial end.
            reports_per_epoch: Below 1 if validation skips epochs.
            seconds: Spent on training and validating since the last report.
            overhead: Seconds spent on starting the trial's process, with its first report.
            time_left: Seconds until the sweep's time limit.
            schedule: Where the run's learning rate ends its warm-up, and drops.
            logged: The values of the metrics that `require` names.
        """
        state, trial = self._state, self._state[trial_id]
        value, *others = inputs.values(value, 1 + len(self.other_goals))
        plan = inputs.plan(horizon, earliest, reports_per_epoch, schedule)
        seconds, overhead = (
            inputs.duration(seconds, "seconds"),
            inputs.duration(overhead, "overhead"),
        )
        time_left = inputs.time_left(time_left)
        required = inputs.required(logged, self._requirements)
        self._scheduler.note_pausing(bool(can_pause))
        state.scouting.is_possible = bool(can_scout and can_pause) and self._may_scout
        state.measure(trial, plan, seconds, overhead)
        if trial.state in (State.PAUSED, State.QUEUED):
            state.move(trial, State.RUNNING)
        self._scheduler.plan_review(trial)
        state.record(trial, value, others, required)
        if trial.state.ended:
            return Decision.STOP
        if not math.isfinite(value):
            return self._stop(trial, f"the metric became {value}")
        if trial.fraction < 1 or trial.is_repeat:  # its curve is not comparable with the others
            return Decision.CONTINUE
        if self._repeating is not None:
            time_left = self._repeating.time_for_search(time_left)
        return self._decide(trial, can_pause, time_left)

    def report_look(
        self, trial_id: int, value: float | None, *, seconds: float = 0.0, overhead: float = 0.0
    ) -> None:
        """A scout is over. If `ask` gives its trial again, that trains from its start.

        Args:
            trial_id: The `id` of a trial that has a `scout_share`.
            value: The metric after that part of a run, or None if the scout failed.
            seconds: Spent on training and validating.
            overhead: Seconds spent on starting its process.
        """
        trial = self._state[trial_id]
        if trial.scout_share is None:
            raise ValueError(f"Trial {trial_id} is no scout: it has no `scout_share`.")
        value = None if value is None else inputs.as_float(value)
        look = Look(trial.scout_share, value, inputs.duration(seconds, "seconds"))
        self._state.record_look(trial, look, inputs.duration(overhead, "overhead"))

    def finish(self, trial_id: int, error: str | None = None, score: float | None = None) -> None:
        """The trial ended by itself, or failed. It may have been told to pause.

        Args:
            trial_id: Its `id`.
            error: Why it failed.
            score: Its score, in a study with `scored_at_end`.
        """
        trial = self._state[trial_id]
        score = math.nan if score is None else inputs.as_float(score)
        trial.final_score = score if math.isfinite(score) else None
        if error is not None:
            trial.error = str(error)
            self._end(trial, State.FAILED)
        else:
            self._end(trial, trial.state if trial.state.ended else State.COMPLETED)
        self._proposals.tell(trial)

    def stop(self, trial_id: int, reason: str) -> None:
        """End a trial from outside, in any state, for `reason`. It keeps its score so far."""
        trial = self._state[trial_id]
        if not trial.state.ended:
            self._stop(trial, reason)

    def requeue(self, trial_id: int, steps: int) -> None:
        """The trial was cut off, in any state. It is handed out again first, from `steps` on."""
        trial = self._state[trial_id]
        steps = integer(steps, "steps", least=0)
        trial.reason = trial.error = None
        self._state.rewind(trial, steps, State.QUEUED)

    def restart(self, trial_id: int, steps: int) -> None:
        """A trial that `ask` just resumed has no checkpoint after `steps`, so goes on from there.

        It is next judged where it would have been, so it gets further than before. From now on, a
        paused trial is resumed only if the limits would let it train again from its start.
        """
        self._scheduler.restart(self._state[trial_id], integer(steps, "steps", least=0))

    def restore(self, trials: Iterable[Trial]) -> None:
        """Take over the trials of an earlier run of this study. None of them is running."""
        if self.trials:
            raise ValueError("Only a study that has no trials yet can take over earlier ones.")
        trials = list(trials)
        if trials:  # its baseline is among them, or could not be had
            self._agenda.drop_as_written()
        for trial in trials:
            trial.scout_share = trial.scout_share if self._may_scout else None
        self._state.scouting.is_possible = self._may_scout and any(t.is_scouted for t in trials)
        self._proposals.restore(trials)
        self._state.restore(trials)
        self._recall()
        if self._repeating is not None:
            self._repeating.keep_room()

    def _recall(self) -> None:
        for trial in self.trials:
            if not trial.is_repeat:
                self._policy.recall(trial, self._state.plan(trial))

    def resumable(self) -> list[Trial]:
        """The paused trials that may yet be resumed, likeliest first."""
        return self._scheduler.resumable()

    def contenders(self) -> list[Trial]:
        """With `repeat`, the first runs of the configurations that may yet win, likeliest first."""
        return [] if self._repeating is None else self._repeating.race.entrants

    def _can_add(self) -> bool:
        state = self._state
        if state.on_all_data >= (self.num_samples or math.inf) or not self._intake.has_more:
            return False
        needed = state.fractions + 1 + state.limits.reserved
        return self.assessor is not None or needed <= (self.budget or math.inf)

    def _resume(self, trial: Trial) -> Trial:
        trial.starts += 1
        self._state.move(trial, State.RUNNING)
        self._scheduler.plan_review(trial)
        return trial

    def _decide(self, trial: Trial, can_pause: bool, time_left: float | None) -> Decision:
        plan = self._state.plan(trial)
        reason = self._policy.objection(trial, plan)
        if not plan.earliest <= trial.steps < (plan.horizon or math.inf):
            return Decision.CONTINUE
        if trial.steps >= self._state.due.get(trial.id, math.inf):
            if not can_pause:
                reason = self._scheduler.reason_to_stop(trial, time_left)
            elif self._scheduler.should_pause(trial, self._can_add(), time_left):
                self._proposals.tell(trial)
                return Decision.PAUSE
        if reason is None or trial is self.baseline:
            return Decision.CONTINUE
        return self._stop(trial, reason)

    def _stop(self, trial: Trial, reason: str) -> Decision:
        trial.reason = reason
        self._end(trial, State.STOPPED)
        return Decision.STOP

    def _end(self, trial: Trial, state: State) -> None:
        had_ended = trial.state.ended
        self._state.move(trial, state)
        if not self._scored_at_end:
            self._proposals.tell(trial)
        if not (had_ended or trial.is_repeat):
            self._policy.ended(trial)
