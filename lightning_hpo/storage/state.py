"""A sweep as its journal tells it, for resuming, the results, the display and the report."""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lightning_hpo.core.repeats import Repeat, read_repeat
from lightning_hpo.core.requirements import read_requirements
from lightning_hpo.core.text import without_escape_codes
from lightning_hpo.core.trial import Look, Origin, State, Trial, note_returned_score
from lightning_hpo.storage.events import (
    Confirmed,
    Event,
    OptionsRead,
    SpaceChanged,
    SweepClosed,
    SweepOutcome,
    SweepSettings,
    SweepStarted,
    TrialCut,
    TrialEnded,
    TrialPaused,
    TrialReported,
    TrialRevised,
    TrialScouted,
    TrialStarted,
    Unit,
)
from lightning_hpo.storage.journal import read_events

# Of the time between reports. Trials with other batch sizes validate at slightly other places.
_SLACK = 0.25
_NO_SETTINGS = SweepSettings(metric="score", goal="minimize")


@dataclass
class Attempt:
    """A trial's time on a device, from a start to the next pause or end, in the sweep's seconds."""

    trial: int
    start: float
    end: float
    worker: int | None
    gpus: Sequence[int]
    node: str | None


@dataclass
class TrialDetails:
    """What the journal knows of a trial besides what the search needs."""

    unit: Unit = "epoch"
    positions: list[float] = field(default_factory=list)  # of each report, in that unit
    times: list[float] = field(default_factory=list)  # of each report, and then of the end
    metrics: dict[int, dict[str, float]] = field(default_factory=dict)  # all that was logged
    stats: dict[str, Any] = field(default_factory=dict)  # the `training` curve, and the `test`

    @classmethod
    def counting_reports(cls, trial: Trial) -> TrialDetails:
        return cls("report", list(range(1, trial.steps + 1)))

    def position(self, step: int) -> float:
        """Of this report. One that is still to come is placed at the pace so far."""
        if 0 < step <= len(self.positions):
            return round(self.positions[step - 1], 4)
        return round(step * self._spacing, 4)

    def describe(self, step: int) -> str:
        return describe_position(self.unit, self.position(step))

    def steps_until(self, position: float) -> int:
        return bisect.bisect_right(self.positions, position + _SLACK * self._spacing)

    def has_reached(self, position: float, steps: int) -> bool:
        """Whether its first `steps` reports go so far."""
        return steps > 0 and self.position(steps) >= position - _SLACK * self._spacing

    @property
    def _spacing(self) -> float:
        return self.positions[-1] / len(self.positions) if self.positions else 1.0


def describe_position(unit: Unit, position: float) -> str:
    return f"{unit} {round(position, 2) or position:.12g}"


@dataclass
class SweepState:
    """A trial that has started, and has neither paused nor ended, is QUEUED."""

    keeps_metrics: bool = True  # they are large, and only the results need them
    header: SweepStarted | None = None  # the latest
    began: float | None = None  # the Unix time of the first
    trials: list[Trial] = field(default_factory=list)  # a trial's id is its index
    details: list[TrialDetails] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    running: dict[int, Attempt] = field(default_factory=dict)  # by trial
    # By trial: how often it had to train again after a crash.
    retrainings: Counter[int] = field(default_factory=Counter)
    baseline: int | None = None  # the trial of the user's own configuration
    guide: str | None = None  # the logged metric that the function has been seen to return
    # Release 0.1.0 scored a function by its curve alone, and later trials must be comparable.
    drops_returned_scores: bool = False
    latest_failure: Trial | None = None
    training_began: float | None = None
    seconds: float = 0.0
    spent: float | None = None  # full trainings; a history does not say
    outcome: SweepOutcome | None = None  # None while it runs, or if it died
    spaces: list[Any] = field(default_factory=list)  # each that it has searched, in order
    # The ranges that the sweep has moved by itself, by name, as the user stated them.
    stated_ranges: dict[str, Any] = field(default_factory=dict)
    planned: Sequence[dict[str, Any]] = ()  # by the latest change of the space
    script_options: dict[str, Any] = field(default_factory=dict)  # those that are not tuned
    repeat: Repeat | None = None
    confirmed: Confirmed | None = None  # the latest

    @classmethod
    def read(cls, folder: Path, keeps_metrics: bool = True) -> SweepState:
        return cls.of(read_events(folder), keeps_metrics)

    @classmethod
    def of(cls, events: Iterable[Event], keeps_metrics: bool = True) -> SweepState:
        state = cls(keeps_metrics)
        for event in events:
            state.apply(event)
        return state

    @property
    def settings(self) -> SweepSettings:
        return _NO_SETTINGS if self.header is None else self.header.hyperopt

    @property
    def space(self) -> Any:
        return self.spaces[-1] if self.spaces else None

    @property
    def is_history(self) -> bool:
        """Whether these are runs that were launched by hand."""
        return self.header is not None and self.header.id is None

    def original_id(self, trial: Trial) -> int:
        """Of a configuration's first run or, in a confirmation, of its trial in the sweep."""
        first = trial.id if trial.origin.repeat_of is None else trial.origin.repeat_of
        return self.header.confirms[first] if self.header and self.header.confirms else first

    def copy_trials(self) -> list[Trial]:
        """For `Study.restore`, which goes on to change them."""
        return [
            replace(
                trial,
                values=trial.values.copy(),
                other_values=trial.other_values.copy(),
                required_values=trial.required_values.copy(),
            )
            for trial in self.trials
        ]

    def apply(self, event: Event) -> None:
        self.seconds = event.time
        if event.spent is not None:
            self.spent = event.spent
        match event:
            case TrialReported():
                self._report(event)
            case TrialStarted():
                self._start(event)
            case TrialPaused():
                self.trials[event.trial].state = State.PAUSED
                self._leave(event.trial, event.stats)
            case TrialScouted():
                trial = self.trials[event.trial]
                trial.look, trial.scout_share = Look(event.share, event.value, event.seconds), None
                trial.state = State.PAUSED
                self._leave(event.trial, None)
            case TrialCut():
                if event.trains_again:
                    self.retrainings[event.trial] += 1
                self.trials[event.trial].state = State.QUEUED
                self._leave(event.trial, None)
            case TrialEnded():
                self._end(event)
            case SweepStarted():
                self.header, self.outcome = event, None
                if "function" in (event.config or {}) and not event.function_digest:
                    self.drops_returned_scores = True
                self._take_repeat(event)
                self.began = self.began or event.clock
                if not self.spaces:
                    self.spaces.append(event.hyperopt.parameters)
                self.running.clear()
            case TrialRevised():
                trial = self.trials[event.trial]
                trial.parameters, trial.is_excluded = event.parameters, event.excluded
            case OptionsRead():
                self.script_options = event.options
            case SpaceChanged():
                self._change_space(event)
            case Confirmed():
                self._confirm(event)
            case SweepClosed():
                self.outcome = event.outcome
                self.running.clear()

    def _take_repeat(self, event: SweepStarted) -> None:
        seed = (event.config or {}).get("seed_everything", 0)
        self.repeat = read_repeat(event.hyperopt.repeat, seed)
        if self.repeat is not None and event.confirms:
            self.repeat = replace(self.repeat, first_seed=seed, is_confirmation=True)
        for trial in self.trials:  # a confirmation may go on with more seeds
            trial.repeat = self.repeat

    def _confirm(self, event: Confirmed) -> None:
        if event.identical and self.confirmed is not None and not self.confirmed.identical:
            return  # an earlier one, with the seed's option, still holds
        self.confirmed = event
        ids = [] if event.identical else [each["trial"] for each in event.candidates]
        for trial in self.trials:
            trial.confirmed_place = ids.index(trial.id) if trial.id in ids else None

    def _note_moved_ranges(self, event: SpaceChanged) -> None:
        if not (isinstance(self.space, dict) and isinstance(event.parameters, dict)):
            self.stated_ranges.clear()
            return
        for name, before in self.space.items():
            if event.parameters.get(name) == before:
                continue
            if event.automatic:
                self.stated_ranges.setdefault(name, before)
            else:
                self.stated_ranges.pop(name, None)

    def _change_space(self, event: SpaceChanged) -> None:
        self._note_moved_ranges(event)
        self.spaces.append(event.parameters)
        self.planned, excluded = event.planned, set(event.excluded)
        if self.header is not None:
            settings = replace(self.settings, parameters=event.parameters)
            self.header = replace(self.header, hyperopt=settings)
        for trial in self.trials:
            trial.parameters = (event.values or {}) | trial.parameters
            trial.predates_space, trial.is_excluded = True, trial.id in excluded
            if trial.is_excluded and trial.state is State.QUEUED and not event.automatic:
                trial.state = State.PAUSED

    def _start(self, event: TrialStarted) -> None:
        if event.trial == len(self.trials):
            self._add_trial(event)
        trial, details = self.trials[event.trial], self.details[event.trial]
        trial.rewind(event.step)
        trial.state, trial.reason, trial.error = State.QUEUED, None, None
        if not event.woken:
            trial.starts += 1
        del details.positions[event.step :], details.times[event.step :]
        if event.step == 0:
            trial.recovered = False
        trial.parameters, trial.origin = event.parameters, Origin(**event.origin or {})
        trial.is_baseline, trial.scout_share = event.baseline, event.scout
        if event.baseline or self.baseline == trial.id:
            self.baseline = trial.id if event.baseline else None
        attempt = Attempt(trial.id, event.time, event.time, event.worker, event.gpus, event.node)
        self.attempts.append(attempt)
        self.running[trial.id] = attempt

    def _add_trial(self, event: TrialStarted) -> None:
        settings = self.settings
        trial = Trial(event.trial, event.parameters, settings.goal, starts=0)
        trial.fraction, trial.score_rule = event.fraction, settings.score
        trial.other_goals = tuple(settings.other_goals)
        trial.is_scored_at_end = settings.split != "validation"
        trial.requirements = read_requirements(settings.require) if settings.require else ()
        trial.repeat = self.repeat
        trial.is_score_returned = bool(self.trials) and self.trials[0].is_score_returned
        first = Origin(**event.origin or {}).repeat_of
        if first is not None:
            self.trials[first].repeats.append(trial)
        self.trials.append(trial)
        self.details.append(TrialDetails())

    def _report(self, event: TrialReported) -> None:
        trial, details = self.trials[event.trial], self.details[event.trial]
        trial.record(event.value, event.others, event.required)
        trial.horizon, trial.earliest = event.horizon, event.earliest
        trial.reports_per_epoch = event.reports_per_epoch
        trial.seconds += event.seconds
        trial.overhead += event.overhead
        details.unit, position = _position(event, len(trial.values))
        details.positions.append(position)
        details.times.append(event.time)
        trial.recovered |= event.recovered
        trial.torch_seed = event.torch_seed
        if self.keeps_metrics and event.metrics is not None:
            details.metrics[trial.steps] = event.metrics
        if trial.id in self.running:
            self.running[trial.id].end = event.time
        if self.training_began is None:
            self.training_began = event.time - event.seconds

    def _end(self, event: TrialEnded) -> None:
        trial = self.trials[event.trial]
        trial.state, trial.final_score = State(event.state), event.score
        note_returned_score(trial, self.trials)
        self.guide = self.guide or event.guide
        trial.reason = event.reason
        trial.error = event.error and without_escape_codes(event.error)
        self.details[trial.id].times.append(event.time)
        if trial.state is State.FAILED:
            self.latest_failure = trial
        self._leave(trial.id, event.stats)

    def _leave(self, trial_id: int, stats: dict[str, Any] | None) -> None:
        if trial_id in self.running:  # a waiting trial may end without being woken
            self.running.pop(trial_id).end = self.seconds
        if self.keeps_metrics and stats is not None:
            self.details[trial_id].stats = stats


def _position(event: TrialReported, step: int) -> tuple[Unit, float]:
    if event.unit == "epoch" and event.epoch is None:  # a history has only the rate
        return "epoch", step / (event.reports_per_epoch or 1)
    if event.unit == "epoch" and event.epoch:
        return "epoch", event.epoch
    if event.unit != "report" and event.global_step is not None:
        return "step", event.global_step
    return "report", step
