"""Every decision of a sweep, with no I/O and no clock."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

from lightning_hpo.assessors import Assessor, HalvingAssessor
from lightning_hpo.assessors.base import is_good
from lightning_hpo.core.checks import integer, keyword, number
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.pareto import pareto_front
from lightning_hpo.core.trial import SCORE_RULES, Decision, ScoreRule, State, Trial
from lightning_hpo.samplers import BayesSampler, HyperoptSampler
from lightning_hpo.samplers.base import Goal, SubsamplingSampler
from lightning_hpo.space import Parameters, space_or_empty
from lightning_hpo.study.allocation import Allocation
from lightning_hpo.study.limits import Limits
from lightning_hpo.study.outlook import Outlook
from lightning_hpo.study.parts import assemble
from lightning_hpo.study.proposals import GuidedProposals, Proposals, best_few
from lightning_hpo.study.roster import Roster
from lightning_hpo.study.scheduler import Scheduler

_TIME_FOR_ALL_DATA = 2 / 3  # the share of a time limit that trials on fractions must leave
_LONGEST_RUN = 2**53  # in reports; beyond it, a float cannot count them


class Study:
    """Says which trial to train next, and when to pause or stop one.

    `budget` counts full trainings and `num_samples` configurations; with neither, the study goes
    on for as long as it is asked. `first` is the configuration that the user already has. Unless
    a sampler is named, it runs first, if it lies in the space, and trains to its end. `earlier`
    holds the configurations of an earlier search, best first; the best few are tried next.

    With a list of goals, each report has a value for each. With `scored_at_end`, the reports only
    guide the stopping, and `finish` brings the score. `adapt` respells each new configuration.
    `score` says which of a run's values counts: its "best" or its "last".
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
    ) -> None:
        self.score_rule = cast(ScoreRule, keyword(score, SCORE_RULES, "score"))
        goals, self.sampler, self.assessor = assemble(parameters, goal, seed, sampler, assessor)
        self.goal, self.other_goals = goals[0], goals[1:]
        self._scored_at_end, self._adapt = scored_at_end, adapt
        self.budget = None if budget is None else number(budget, "budget", least=1)
        if isinstance(self.sampler, SubsamplingSampler):
            self.sampler.budget = self.budget
        self._time_at_start: float | None = None
        self.num_samples = None if num_samples is None else integer(num_samples, "num_samples", 1)
        self._first, space = None, space_or_empty(parameters)
        if sampler is None and first is not None and first in space:
            self._first = copy.deepcopy(space.build(space.split(first)))

        # With nothing to cut trials short the budget is a count, which no crash can change.
        self._roster = Roster(
            Limits(None if self.assessor is None else self.budget), self.score_rule
        )
        self._outlook = Outlook(self._roster.ladder, space)
        subsamples = isinstance(self.sampler, SubsamplingSampler)
        halves = isinstance(self.assessor, HalvingAssessor) and not subsamples
        has_one_ranking = not self.other_goals and (halves or not scored_at_end)
        self._allocation = Allocation(self._roster.ladder, self._outlook) if halves else None
        self._judge = None if halves else self.assessor  # an assessor that can only stop
        self._scheduler = Scheduler(self._roster, self._allocation, self._first is not None)
        self._proposals = Proposals(self.sampler, self.pauses)
        if type(self.sampler) is BayesSampler and has_one_ranking and not self.sampler.has_scores:
            self._proposals = GuidedProposals(self.sampler, self._outlook)
        self._planned = [] if self._first is None else [self._first]
        if earlier:
            if sampler is not None and not isinstance(self.sampler, BayesSampler):
                raise ConfigError("A warm start needs the default search, or `sampler: bayes`.")
            self._planned += best_few(earlier, space, first or {}, self._planned)

    @property
    def trials(self) -> list[Trial]:
        """A trial's id is its index."""
        return self._roster.trials

    @property
    def leader(self) -> Trial | None:
        """The trial with the best score, among those that have not failed."""
        return self._roster.leader

    @property
    def front(self) -> list[Trial]:
        """The trials that no other beats on every metric."""
        return pareto_front(self.trials)

    @property
    def pauses(self) -> bool:
        """Whether `report` may answer "pause"."""
        return self._allocation is not None

    @property
    def baseline(self) -> Trial | None:
        """The trial of the user's own configuration."""
        return self.trials[0] if self._first is not None and self.trials else None

    @property
    def spent(self) -> float:
        """The training done so far, in full trainings."""
        return self._roster.limits.spent

    def ask(self, time_left: float | None = None) -> Trial | None:
        """A trial to start or to resume; None if nothing can start now.

        None while no trial is running means that the study is over.
        """
        time_left = _time_left(time_left)
        if time_left is not None and time_left <= 0:
            return None
        self._time_at_start = self._time_at_start or time_left
        if (
            time_left
            and self._time_at_start
            and time_left < _TIME_FOR_ALL_DATA * self._time_at_start
        ):
            self._proposals.end_fractions()
        if self._roster.queued:
            return self._resume(self.trials[min(self._roster.queued)])
        while (stretch := self._scheduler.choose(self._can_add(), time_left)) is not None:
            if stretch.trial is not None:
                return self._resume(stretch.trial)
            is_planned = len(self.trials) < len(self._planned)
            drawn = (self._planned[len(self.trials)], 1.0) if is_planned else self._proposals.draw()
            if drawn is not None:
                trial = Trial(len(self.trials), self._adapt(drawn[0]), self.goal, fraction=drawn[1])
                trial.other_goals, trial.is_scored_at_end = self.other_goals, self._scored_at_end
                trial.score_rule = self.score_rule
                self._place(self._roster.add(trial))
                return trial
        return None

    def revise(self, trial_id: int, parameters: Mapping[str, Any]) -> None:
        """Record the values that were really used."""
        trial = self._roster[trial_id]
        trial.parameters = {**trial.parameters, **parameters}
        self._place(trial)

    def report(
        self,
        trial_id: int,
        value: float | Sequence[float],
        horizon: int | None = None,
        *,
        can_pause: bool = True,
        earliest: int = 1,
        reports_per_epoch: float = 1.0,
        seconds: float = 0.0,
        overhead: float = 0.0,
        time_left: float | None = None,
    ) -> Decision:
        """Record a trial's next value, and decide what it does now.

        Args:
            horizon: How many reports a full run makes. None: as many as the first full run made.
            can_pause: False if the trial cannot wait here, so can only go on or stop.
            earliest: The first report at which the Trainer's `min_epochs` lets the trial end.
            reports_per_epoch: Below 1 if validation skips epochs.
            seconds: Spent on training and validating since the last report.
            overhead: Seconds spent on starting the trial's process, with its first report.
            time_left: Seconds until the sweep's time limit.
        """
        roster, trial = self._roster, self._roster[trial_id]
        value, *others = self._one_for_each_goal(value)
        horizon = None if horizon is None else integer(horizon, "horizon", 1, _LONGEST_RUN)
        earliest = integer(earliest, "earliest", 0, _LONGEST_RUN)
        reports_per_epoch = number(reports_per_epoch, "reports_per_epoch", 0, _LONGEST_RUN)
        seconds, overhead = _duration(seconds, "seconds"), _duration(overhead, "overhead")
        time_left = _time_left(time_left)
        trial.horizon, trial.earliest, trial.reports_per_epoch = (
            horizon,
            earliest,
            reports_per_epoch,
        )
        roster.pausable |= bool(can_pause)
        roster.always_pausable &= bool(can_pause)
        roster.measure(trial, seconds, overhead)
        if trial.state in (State.PAUSED, State.QUEUED):
            roster.move(trial, State.RUNNING)
        roster.schedule(trial)
        roster.record(trial, value, others)
        if trial.state.ended:
            return Decision.STOP
        if not math.isfinite(value):
            return self._stop(trial, f"the metric became {value}")
        if trial.fraction < 1:  # it is cheap, and its curve is not comparable with the others
            return Decision.CONTINUE

        horizon, good = roster.plan(trial).horizon, True
        if self._judge:
            self._judge.trial_plan(trial.id, horizon, reports_per_epoch)
            good = is_good(self._judge.assess_trial(trial.id, list(trial.values)))
        if trial is self.baseline or not earliest <= trial.steps < (horizon or math.inf):
            return Decision.CONTINUE
        if self._judge and not good and not (others and roster.holds_its_own(trial)):
            return self._stop(trial, self._judge.explain(trial.id) or "the assessor judged it bad")
        if self._allocation and trial.steps >= roster.due.get(trial.id, math.inf):
            if can_pause:
                return self._pause_or_continue(trial, time_left)
            return self._stop_or_continue(trial, self._allocation, time_left)
        return Decision.CONTINUE

    def finish(self, trial_id: int, error: str | None = None, score: float | None = None) -> None:
        """The trial ended by itself or, with `error`, failed. It may have been told to pause."""
        trial = self._roster[trial_id]
        score = math.nan if score is None else _as_float(score)
        trial.final_score = score if math.isfinite(score) else None
        if error is not None:
            trial.error = str(error)
            self._end(trial, State.FAILED)
        else:
            self._end(trial, trial.state if trial.state.ended else State.COMPLETED)
        self._proposals.tell(trial)

    def requeue(self, trial_id: int, steps: int) -> None:
        """The trial was cut off, in any state. It is handed out again first, from `steps` on."""
        trial = self._roster[trial_id]
        steps = integer(steps, "steps", least=0)
        trial.reason = trial.error = None
        self._roster.rewind(trial, steps, State.QUEUED)

    def restart(self, trial_id: int, steps: int) -> None:
        """A trial that `ask` just resumed has no checkpoint after `steps`, so goes on from there.

        It is next judged where it would have been, so it gets further than before. From now on, a
        paused trial is resumed only if the limits would let it train again from its start.
        """
        roster, trial = self._roster, self._roster[trial_id]
        due, steps = roster.due.get(trial.id), integer(steps, "steps", least=0)
        was_leader, was_planned_for = trial is roster.frontrunner, roster.limits.has_restarts
        roster.rewind(trial, steps, State.RUNNING)
        if due is not None:
            roster.due[trial.id] = due
            if not (was_leader or was_planned_for or self._scheduler.fits(trial, None)):
                roster.due[trial.id] = steps + 1

    def restore(self, trials: Iterable[Trial]) -> None:
        """Take over the trials of an earlier run of this study. None of them is running."""
        if self.trials:
            raise ValueError("Only a study that has no trials yet can take over earlier ones.")
        self._roster.restore(trials)
        self._proposals.restore(self.trials)
        for trial in self.trials:
            self._place(trial)
            if self._judge and trial.state.ended and trial.fraction == 1:
                horizon = self._roster.plan(trial).horizon
                self._judge.trial_plan(trial.id, horizon, trial.reports_per_epoch)
                self._judge.recall(trial.id, list(trial.values), trial.state is State.COMPLETED)

    def resumable(self) -> list[Trial]:
        """The paused trials that may yet be resumed, likeliest first."""
        if not self._allocation:
            return []
        leader = self._roster.paused_leader
        first = [trial.id for trial in (leader, *self._roster.front_waiting()) if trial]
        return [self.trials[i] for i in dict.fromkeys(first + self._allocation.prospects())]

    def _can_add(self) -> bool:
        roster = self._roster
        if roster.on_all_data >= (self.num_samples or math.inf) or self._proposals.finished():
            return False
        return self.assessor is not None or roster.fractions + 1 <= (self.budget or math.inf)

    def _one_for_each_goal(self, value: Any) -> list[float]:
        is_several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
        values = list(
            map(_as_float, value if is_several and getattr(value, "ndim", 1) else [value])
        )
        if len(values) != 1 + len(self.other_goals):
            raise ValueError(
                f"Expected a value for each of {1 + len(self.other_goals)} goals, got {value!r}."
            )
        return values

    def _place(self, trial: Trial) -> None:
        self._outlook.place(trial)
        self._proposals.place(trial)

    def _resume(self, trial: Trial) -> Trial:
        trial.starts += 1
        self._roster.move(trial, State.RUNNING)
        self._roster.schedule(trial)
        return trial

    def _pause_or_continue(self, trial: Trial, time_left: float | None) -> Decision:
        if self._roster.postpone(trial) and self._scheduler.fits(trial, time_left):
            return Decision.CONTINUE
        self._roster.move(trial, State.PAUSED)
        choice = self._scheduler.choose(self._can_add(), time_left, awake=trial)
        if choice is not None and choice.trial is trial:
            self._roster.move(trial, State.RUNNING)
            return Decision.CONTINUE
        self._proposals.tell(trial)
        return Decision.PAUSE

    def _stop_or_continue(
        self, trial: Trial, allocation: Allocation, time_left: float | None
    ) -> Decision:
        del self._roster.due[trial.id]
        if trial is self._roster.frontrunner:
            return Decision.CONTINUE
        is_on_front = trial.other_goals and self._roster.holds_its_own(trial)
        if not (is_on_front or allocation.deserves_more(trial.id)):
            reason = f"at {trial.curve_score:.4g}, it is less promising than most so far"
            return self._stop(trial, reason)
        if not self._scheduler.fits(trial, time_left):
            return self._stop(trial, "the sweep's limits leave no room to finish it")
        return Decision.CONTINUE

    def _stop(self, trial: Trial, reason: str) -> Decision:
        trial.reason = reason
        self._end(trial, State.STOPPED)
        return Decision.STOP

    def _end(self, trial: Trial, state: State) -> None:
        had_ended = trial.state.ended
        self._roster.move(trial, state)
        if not self._scored_at_end:
            self._proposals.tell(trial)
        if self._judge and not had_ended and trial.fraction == 1:
            self._judge.trial_end(trial.id, state is State.COMPLETED)


def _as_float(value: Any) -> float:
    """Any real number, finite or not, such as a tensor with one element."""
    try:
        if not isinstance(value, str | bytes):
            return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        pass
    raise ValueError(f"Expected a number, got {value!r}.")


def _duration(seconds: Any, name: str) -> float:
    return max(number(seconds, name, most=_LONGEST_RUN), 0.0)  # a difference may round below 0


def _time_left(seconds: Any) -> float | None:
    seconds = math.inf if seconds is None else _as_float(seconds)
    return None if seconds == math.inf else number(seconds, "time_left")
