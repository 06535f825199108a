"""Plain lines about what happens in a sweep, few enough to read."""

from __future__ import annotations

import math
from typing import NamedTuple

from lightning_hpo.core.text import cause_key, counted, describe_parameters, root_cause
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.reporting.reasons import Reasons
from lightning_hpo.reporting.terminal.cells import clock, one_line, roughly, score_text
from lightning_hpo.reporting.terminal.progress import RUNNING, SweepProgress
from lightning_hpo.storage.events import (
    Event,
    Notice,
    TrialCut,
    TrialEnded,
    TrialPaused,
    TrialScouted,
)

_CURVES_TO_COMPARE = 4
# Of each kind of line there may be this many at once, and then one in so many seconds.
_BURST = 30
_SECONDS_PER_LINE = 20.0


class LogLine(NamedTuple):
    seconds: float
    headline: str
    parameters: str = ""
    why: str = ""
    state: State | None = None  # in which a trial ended

    @property
    def stamp(self) -> str:
        return f"[{clock(self.seconds)}] "

    def __str__(self) -> str:
        text = self.stamp + ": ".join(filter(None, (self.headline, self.parameters)))
        return f"{text}\n{' ' * len(self.stamp)}{self.why}" if self.why else text


class EventLog:
    """Call `about` with each event, after `progress` has had it."""

    def __init__(self, progress: SweepProgress) -> None:
        self.left_out = 0  # lines, since the last overview
        self._progress = progress
        self._has_compared_curves = False
        self._best_loss = math.inf
        self._causes: set[str] = set()
        self._allowances: dict[str, tuple[float, float]] = {}  # by kind: lines, and as of when

    def about(self, event: Event) -> list[LogLine]:
        items, lines = [], []
        match event:
            case Notice():
                lines.append(event.text)
            case TrialCut(cause=str(cause)) if self._may_tell("retry"):
                lines.append(f"trial {event.trial} will be tried again: {root_cause(cause)}")
            case TrialScouted(error=str(error)) if self._may_tell("retry"):
                lines.append(f"trial {event.trial} trains without a scout: {root_cause(error)}")
            case TrialPaused():
                lines += self._compare_first_curves()
            case TrialEnded():
                trial = self._progress.trials[event.trial]
                if self._may_tell(self._kind_of_end(trial)):
                    items.append(self._describe_end(trial))
                lines += self._compare_first_curves()
        return items + [LogLine(event.time, one_line(line)) for line in lines]

    def overview(self) -> LogLine:
        progress = self._progress
        parts = [
            "" if progress.state == RUNNING else progress.state,
            describe_limit(progress),
            describe_time_left(progress),
            ", ".join(f"{count} {state}" for state, count in progress.counts().items()),
            *(describe_best(progress, best) for best in progress.leaders(1)),
            f"{counted(self.left_out, 'line')} left out" if self.left_out else "",
        ]
        self.left_out = 0
        return LogLine(progress.seconds, one_line("; ".join(filter(None, parts))))

    def _kind_of_end(self, trial: Trial) -> str:
        """A flood of ordinary endings must not hide a new best, or a new cause of failure."""
        if trial.can_win and not trial.is_provisional and trial.loss < self._best_loss:
            self._best_loss = trial.loss
            return "best"
        if trial.error and (cause := cause_key(trial.error)) not in self._causes:
            self._causes.add(cause)
            return "failure"
        return "end"

    def _may_tell(self, kind: str) -> bool:
        now = self._progress.seconds
        lines, then = self._allowances.get(kind, (_BURST, now))
        lines = min(lines + (now - then) / _SECONDS_PER_LINE, _BURST)
        self._allowances[kind] = (lines - (lines >= 1), now)
        self.left_out += lines < 1
        return lines >= 1

    def _compare_first_curves(self) -> list[str]:
        if self._has_compared_curves:
            return []
        curves = [t.values for t in self._progress.trials if t.values and not t.is_repeat]
        self._has_compared_curves = len(curves) >= _CURVES_TO_COMPARE
        steps = zip(*curves, strict=False)
        if self._has_compared_curves and all(len(set(values)) == 1 for values in steps):
            text = f"The first {len(curves)} trials report the very same values."
            return [f"{text} Do the parameters reach the model?"]
        return []

    def _describe_end(self, trial: Trial) -> LogLine:
        sweep = self._progress.sweep
        text = f"trial {trial.id} {trial.state}"
        if trial.repeat is not None and trial.repeat.is_confirmation:
            text = f"trial {sweep.original_id(trial)} on seed {trial.seed} {trial.state}"
        elif trial.is_repeat:
            run = f"run {trial.origin.run + 1} of trial {sweep.original_id(trial)}"
            text = f"trial {trial.id}, {run}, {trial.state}"
        if trial.state is State.STOPPED and trial.values:
            text += f" after {sweep.details[trial.id].describe(trial.steps)}"
        if trial.fraction < 1:
            text += f" on {trial.fraction:.0%} of the data"
        if trial.state is not State.FAILED and trial.score is not None:
            text += f" with {self._progress.metric} {score_text(trial.score)}"
        if trial.recovered:
            text += " (recovered)"
        why = Reasons(sweep.trials, sweep.details).of(trial, is_over=False)
        if trial.error:
            why = root_cause(trial.error)
        elif trial.is_repeat:
            why = trial.reason
        text, parameters, why = map(
            one_line, (text, describe_parameters(trial.parameters | trial.arguments), why or "")
        )
        return LogLine(self._progress.seconds, text, parameters, why, trial.state)


def describe_best(progress: SweepProgress, best: Trial) -> str:
    split = progress.settings.split
    where = "" if split == "validation" else f" on the {split} split"
    trial_id = progress.sweep.original_id(best)
    return f"best {progress.metric} {score_text(best.score)}{where} (trial {trial_id})"


def describe_limit(progress: SweepProgress) -> str:
    limit, spent = progress.nearest_limit(), progress.sweep.spent
    if limit is not None and limit.name == "budget":
        return f"{limit.used:.1f} of {limit.total:g} full trainings spent"
    parts = [] if spent is None else [f"{spent:.1f} full trainings spent"]
    if limit is not None and limit.name == "time_limit":
        parts.insert(0, f"time limit {clock(limit.total)}")
    elif limit is not None:
        parts.insert(0, f"{progress.samples} of {limit.total:g} trials")
    return ", ".join(parts)


def describe_time_left(progress: SweepProgress) -> str:
    seconds = progress.seconds_left()
    return "" if seconds is None else f"about {roughly(seconds)} left"
