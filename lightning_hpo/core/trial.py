"""What is known about one configuration's training."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from statistics import fmean
from typing import Any, Literal

from lightning_hpo.core.goal import loss_sign
from lightning_hpo.core.repeats import Repeat
from lightning_hpo.core.requirements import Requirement

ScoreRule = Literal["best", "last"]
SCORE_RULES: tuple[ScoreRule, ...] = ("best", "last")


class _TextEnum(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class Decision(_TextEnum):
    """What a trial does after a report. Each member equals its text, such as "pause"."""

    CONTINUE = "continue"
    PAUSE = "pause"
    STOP = "stop"


class State(_TextEnum):
    RUNNING = "running"
    PAUSED = "paused"
    QUEUED = "queued"  # cut off by a crash or a signal; it goes on before anything else
    COMPLETED = "completed"
    STOPPED = "stopped"
    FAILED = "failed"

    @property
    def ended(self) -> bool:
        return self in (State.COMPLETED, State.STOPPED, State.FAILED)


@dataclass(frozen=True)
class Schedule:
    """What a run's learning rate will do, in fractions of the run."""

    warm_up: float = 0.0  # it rises until then
    drop: float | None = None  # by then it has fallen to a third of its peak, if it ever does


@dataclass(frozen=True)
class Plan:
    """What the Trainer's limits say about one run, in reports."""

    horizon: int | None = None
    earliest: int = 1
    reports_per_epoch: float = 1.0
    schedule: Schedule | None = None

    @property
    def warm_up_steps(self) -> int:
        """The reports that come before the learning rate has reached its peak."""
        share = self.schedule.warm_up if self.schedule else 0
        return math.floor(share * (self.horizon or 0) + 1e-9)

    def step_at(self, fraction: float) -> int:
        """The report at about this part of the run: an epoch's last, once an epoch has passed."""
        horizon = self.horizon or 1
        step, epoch = fraction * horizon, max(self.reports_per_epoch, 1)
        if step > 0.75 * epoch:
            step = round(step / epoch) * epoch
        return horizon if fraction == 1 else min(max(round(step), self.earliest, 1), horizon)


@dataclass(frozen=True)
class Origin:
    """Where a trial's configuration came from. By default, from the sampler's next sample."""

    is_planned: bool = False  # it is not the sampler's
    passed_over: int = 0  # samples before it, which broke a constraint or had been tried
    # All that the user's code is told, if it has its own values for the other parameters.
    given: dict[str, Any] | None = None
    repeat_of: int | None = None  # the trial that was this configuration's first run
    run: int = 0  # its place among the configuration's runs

    def as_dict(self) -> dict[str, Any]:
        """The fields that are not at their defaults."""
        usual = vars(Origin())
        return {name: value for name, value in vars(self).items() if value != usual[name]}


@dataclass(frozen=True)
class Look:
    """What a scout found. It guides the search, and is never a score."""

    share: float  # of a run, after which it validated
    value: float | None  # None if the scout failed
    seconds: float = 0.0


@dataclass
class Trial:
    """A step is one report of the metric, and steps count from 1."""

    id: int
    parameters: dict[str, Any]
    goal: str
    state: State = State.RUNNING
    values: list[float] = field(default_factory=list)
    best_step: int = 0  # the first step with the best finite value; 0 if there is none
    horizon: int | None = None  # steps in a full run, where the Trainer's limits say
    earliest: int = 1  # the first step at which it may be paused or stopped
    reports_per_epoch: float = 1.0
    lost_steps: int = 0  # trained, then given up, so that they had to be trained again
    seconds: float = 0.0  # training and validating
    overhead: float = 0.0  # seconds of starting its processes
    starts: int = 1
    reason: str | None = None  # why it was stopped
    error: str | None = None
    fraction: float = 1.0  # of the training data
    other_goals: tuple[str, ...] = ()  # of any further metrics
    other_values: list[tuple[float, ...]] = field(default_factory=list)  # at each step
    # A score on the training or the test split is known only once the trial has ended.
    is_scored_at_end: bool = False
    final_score: float | None = None
    is_score_returned: bool = False  # by the code at a run's end, as some trial has shown
    score_rule: ScoreRule = "best"  # which of its values counts
    recovered: bool = False  # it went on from a checkpoint that could not be checked whole
    schedule: Schedule | None = None
    is_excluded: bool = False  # it informs the search, but is never resumed and cannot win
    is_baseline: bool = False  # the user's own configuration
    origin: Origin = Origin()
    predates_space: bool = False  # the space has changed since it began
    requirements: tuple[Requirement, ...] = ()
    required_values: list[Mapping[str, float]] = field(default_factory=list)  # at each step
    repeat: Repeat | None = None
    repeats: list[Trial] = field(default_factory=list)  # the further runs of its configuration
    torch_seed: int | None = None  # with which it really trained, if it was given a `seed`
    confirmed_place: int | None = None  # among those that were trained on fresh seeds; 0 is best
    scout_share: float | None = None  # while it runs as a scout: the part of a run to train
    look: Look | None = None

    @property
    def is_scouted(self) -> bool:
        return self.look is not None and self.look.value is not None

    @property
    def has_only_a_look(self) -> bool:
        """Whether it waits to train after its scout, which may have failed."""
        return self.look is not None and self.state is State.PAUSED and not self.values

    @property
    def is_only_scouted(self) -> bool:
        """Whether the search has left it at its scout's look."""
        return self.is_scouted and self.has_only_a_look

    @property
    def scouted_loss(self) -> float:
        return _as_loss(self.look.value if self.look else None, self.goal)

    @property
    def steps(self) -> int:
        return len(self.values)

    @property
    def best_value(self) -> float | None:
        return self.values[self.best_step - 1] if self.best_step else None

    @property
    def scored_step(self) -> int:
        """The step whose value counts and whose weights are kept; 0 if there is none."""
        if self.score_rule == "best":
            return self.best_step
        return self.steps if self.values and math.isfinite(self.values[-1]) else 0

    @property
    def curve_score(self) -> float | None:
        """The reported value that counts: the best so far, or the latest."""
        return self.values[self.scored_step - 1] if self.scored_step else None

    @property
    def run_score(self) -> float | None:
        """The score that it gave at its end, if any; else its curve's, unless that is no score."""
        if self.is_scored_at_end or self.final_score is not None:
            return self.final_score
        return self.curve_score

    @property
    def score(self) -> float | None:
        """Its own run's, or the mean over its configuration's whole runs."""
        scores = self.run_scores if self.repeats else None
        return fmean(scores) if scores else self.run_score

    @property
    def is_repeat(self) -> bool:
        return self.origin.repeat_of is not None

    @property
    def runs(self) -> list[Trial]:
        return [self, *self.repeats]

    @property
    def run_scores(self) -> list[float]:
        whole = (run.run_score for run in self.runs if run.state is State.COMPLETED)
        return [score for score in whole if score is not None]

    @property
    def missing_runs(self) -> int:
        return self.repeat.count - len(self.run_scores) if self.repeat else 0

    def describe_missing_runs(self) -> str:
        count = len(self.run_scores)
        text = f"its score is that of {count} of its {count + self.missing_runs} runs"
        spoilt = (r for r in self.repeats if r.state.ended and not r.run_scores)
        return next((f"{text}, since trial {r.id} gave no whole one" for r in spoilt), text)

    @property
    def can_be_repeated(self) -> bool:
        """Whether its first run is whole, and none of its runs has gone wrong."""
        if self.state is not State.COMPLETED or not self.can_win:
            return False
        return len(self.run_scores) == sum(run.state.ended for run in self.runs)

    @property
    def seed(self) -> int | None:
        """None for the sweep's own."""
        return self.repeat.seed_at(self.origin.run) if self.repeat else None

    @property
    def loss(self) -> float:
        """The score, turned so that lower is better; infinite if there is none."""
        return _as_loss(self.score, self.goal)

    @property
    def other_scores(self) -> tuple[float | None, ...]:
        """The further metrics at the scored step, so that all belong to one set of weights."""
        if self.other_goals and self.scored_step:
            return self.other_values[self.scored_step - 1]
        return (None,) * len(self.other_goals)

    @property
    def scores(self) -> tuple[float | None, ...]:
        return (self.score, *self.other_scores)

    @property
    def losses(self) -> tuple[float, ...]:
        return tuple(map(_as_loss, self.scores, (self.goal, *self.other_goals)))

    @property
    def curve_loss(self) -> float:
        return _as_loss(self.curve_score, self.goal)

    @property
    def is_provisional(self) -> bool:
        """Whether the value that counts comes at a run's end, and this run has not got there."""
        comes_last = self.score_rule == "last" or self.is_score_returned
        return comes_last and self.state is not State.COMPLETED

    @property
    def rank_key(self) -> tuple[int, float, int]:
        """Sorts the trials that can win, best first. A lucky start does not beat a whole run."""
        return self.is_provisional + self.missing_runs, self.loss, self.id

    @property
    def can_win(self) -> bool:
        return self._competes and self.score is not None and not self.shortfall

    @property
    def shortfall(self) -> float:
        """How far its runs' scored steps are from meeting the requirements; 0 if they do."""
        if not self.requirements:
            return 0.0
        whole = (run.shortfall for run in self.repeats if run.state is State.COMPLETED)
        return self.shortfall_at(self.scored_step) + sum(whole)

    def shortfall_at(self, step: int) -> float:
        return sum(each.shortfall(self.required_value(each, step)) for each in self.requirements)

    def required_value(self, requirement: Requirement, step: int) -> float | None:
        """At this step or else the nearest, since a metric need not be logged at each."""
        logged = self.required_values
        for each in (*logged[max(step - 1, 0) :], *reversed(logged[:step])):
            if requirement.metric in each:
                return each[requirement.metric]
        return None

    @property
    def handicap(self) -> str | None:
        """Why it cannot win, although it has a score."""
        if self.is_excluded:
            return "it lies outside the space or its constraints"
        for each in self.requirements if self.score is not None else ():
            value = self.required_value(each, self.scored_step)
            if each.shortfall(value):
                return each.describe_miss(value)
        misses = (run.handicap for run in self.repeats if run.state is State.COMPLETED)
        return next((f"in one of its runs, {miss}" for miss in misses if miss), None)

    @property
    def configuration(self) -> dict[str, Any]:
        """Its parameters, but for those that are left to the user's code."""
        return self.parameters if self.origin.given is None else self.origin.given

    @property
    def arguments(self) -> dict[str, Any]:
        """What the user's code is given."""
        return self.configuration | (self.repeat.values_at(self.origin.run) if self.repeat else {})

    def lacks_values(self, names: Collection[str]) -> bool:
        """Whether the user's code chose some of these parameters, and has not said how."""
        return self.origin.given is not None and any(n not in self.parameters for n in names)

    @property
    def can_lead(self) -> bool:
        """Whether its curve competes with the others', whether or not it has a score yet."""
        return self._competes and self.scored_step > 0

    @property
    def _competes(self) -> bool:
        is_apart = self.is_excluded or self.is_repeat
        return self.state is not State.FAILED and self.fraction == 1 and not is_apart

    def curve_loss_at(self, step: int) -> float:
        """`curve_loss` as it was at an earlier step."""
        values = self.values[:step]
        counted = values if self.score_rule == "best" else values[-1:]
        return min((_as_loss(value, self.goal) for value in counted), default=math.inf)

    def record(
        self, value: float, others: Sequence[float] = (), logged: Mapping[str, float] | None = None
    ) -> None:
        is_best = _as_loss(value, self.goal) < _as_loss(self.best_value, self.goal)
        self.values.append(value)
        if self.other_goals:
            self.other_values.append(tuple(others))
        if self.requirements:
            names = {each.metric for each in self.requirements}
            self.required_values.append({n: v for n, v in (logged or {}).items() if n in names})
        if is_best:
            self.best_step = self.steps

    def rewind(self, steps: int) -> None:
        """Forget the values after `steps`, which are newer than the trial's checkpoint."""
        if steps >= self.steps:
            return
        self.lost_steps += self.steps - steps
        del self.values[steps:], self.other_values[steps:], self.required_values[steps:]
        losses = [math.inf, *(_as_loss(value, self.goal) for value in self.values)]
        self.best_step = losses.index(min(losses))


def note_returned_score(trial: Trial, trials: Sequence[Trial]) -> bool:
    """For a trial that has ended. Returns whether it is the first to have returned its score."""
    if trial.final_score is None or trial.is_scored_at_end or trial.is_score_returned:
        return False
    for each in trials:
        each.is_score_returned = True
    return True


def runs_are_identical(trials: Sequence[Trial]) -> bool:
    """Whether each of these has had two whole runs, and all were the same run over again."""
    whole = [[run for run in t.runs if run.state is State.COMPLETED] for t in trials]
    return bool(whole) and all(runs[1:] and all(map(_are_alike, runs, runs[1:])) for runs in whole)


def _are_alike(one: Trial, other: Trial) -> bool:
    """On a GPU, even runs with one seed differ in their values."""
    share_a_seed = one.torch_seed is not None and one.torch_seed == other.torch_seed
    return share_a_seed or (one.values, one.run_score) == (other.values, other.run_score)


def _as_loss(value: float | None, goal: str) -> float:
    return loss_sign(goal) * value if value is not None and math.isfinite(value) else math.inf
