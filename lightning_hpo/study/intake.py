"""Where a study's new trials come from: its agenda first, and then its sampler."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from lightning_hpo.core.trial import Origin, Trial
from lightning_hpo.study.agenda import Agenda
from lightning_hpo.study.state import StudyState


class _Entry(NamedTuple):
    parameters: dict[str, Any]
    origin: Origin
    fraction: float = 1.0
    may_be_baseline: bool = False


class Intake:
    """`make` is `Trial` with what all have in common, and `adapt` respells a configuration."""

    def __init__(
        self,
        state: StudyState,
        make: Callable[..., Trial],
        adapt: Callable[[dict[str, Any]], dict[str, Any]],
    ) -> None:
        self._state, self._make, self._adapt = state, make, adapt
        self.agenda = Agenda(state.trials, adapt)

    @property
    def has_more(self) -> bool:
        return not self._state.search.proposals.finished() or bool(self.agenda)

    def new_trial(self, scout_share: float | None = None) -> Trial | None:
        entry = self._next()
        return entry and self._add(entry, scout_share)

    def new_repeat(self, first: Trial) -> Trial:
        origin = Origin(True, given=first.origin.given, repeat_of=first.id, run=len(first.runs))
        return self._add(_Entry(dict(first.parameters), origin))

    def replace(self, trial: Trial) -> bool:
        """Give the trial the next configuration, if there is one."""
        entry = self._next() if self.has_more else None
        if entry is None:
            return False
        trial.parameters, trial.origin = entry.parameters, entry.origin
        if trial.is_baseline and not entry.may_be_baseline:
            trial.is_baseline, self._state.baseline = False, None
        self._state.place(trial)
        return True

    def _next(self) -> _Entry | None:
        planned = self.agenda.take()
        if planned:
            origin = Origin(True, given=dict(planned.parameters) if planned.is_partial else None)
            return _Entry(planned.parameters, origin, may_be_baseline=planned.may_be_baseline)
        drawn = self._state.search.proposals.draw()
        if drawn:
            sample, fraction, passed_over = drawn
            return _Entry(self._adapt(sample), Origin(passed_over=passed_over), fraction)
        return None

    def _add(self, entry: _Entry, scout_share: float | None = None) -> Trial:
        state = self._state
        trial = self._make(len(state.trials), entry.parameters)
        trial.origin, trial.fraction = entry.origin, entry.fraction
        trial.scout_share = scout_share
        trial.is_baseline = entry.may_be_baseline and state.baseline is None
        state.add(trial)
        return trial
