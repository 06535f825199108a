"""Why a trial did not train to its end, with the figures of that moment."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from functools import cached_property

from lightning_hpo.core.goal import loss_sign
from lightning_hpo.core.text import ordinal, told_apart
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.storage.state import TrialDetails


class Reasons:
    """Compares each trial with the others after the same amount of training."""

    def __init__(self, trials: Sequence[Trial], details: Sequence[TrialDetails]) -> None:
        self._trials, self._details = trials, details
        self._fields: dict[tuple[float, float], list[tuple[float, int]]] = {}

    def of(self, trial: Trial, is_over: bool) -> str | None:
        """None for a trial that failed, or completed and can win. `is_over` speaks of the sweep."""
        if trial.is_repeat:
            return f"it is run {trial.origin.run + 1} of trial {trial.origin.repeat_of}"
        if trial.handicap and trial.state is not State.FAILED:
            return f"it cannot win: {trial.handicap}"
        if trial.state is State.COMPLETED and trial.missing_runs and is_over:
            return trial.describe_missing_runs()
        if trial.state in (State.COMPLETED, State.FAILED):
            return None
        if trial.is_only_scouted:
            return self._scouts_standing(trial)
        if trial.state is State.STOPPED:
            why = trial.reason or "it was stopped"
        elif trial.state is State.PAUSED:
            why = "not continued" if is_over else "paused"
        else:
            why = "the sweep ended first" if is_over else "it is running, or was cut off"
        standing = self._standing(trial)
        return f"{why}: {standing}" if standing else why

    def _scouts_standing(self, trial: Trial) -> str:
        assert trial.look is not None
        place = bisect.bisect_left(self._scouted_losses, trial.scouted_loss) + 1
        return (
            f"only scouted: {ordinal(place)} of {len(self._scouted_losses)} after "
            f"{trial.look.share:.0%} of a run, with {trial.look.value:.4g}"
        )

    @cached_property
    def _scouted_losses(self) -> list[float]:
        return sorted(trial.scouted_loss for trial in self._trials if trial.is_scouted)

    def _standing(self, trial: Trial) -> str:
        if trial.curve_score is None:
            return "it reported no finite value" if trial.values and not trial.best_step else ""
        details = self._details[trial.id]
        position = details.position(trial.steps)
        field = self._field(position, trial.fraction)
        if len(field) < 2:
            return f"no other trial got as far as {details.describe(trial.steps)}"
        place = bisect.bisect_left(field, (trial.curve_loss, -1)) + 1
        rival_loss, rival = field[1] if field[0][1] == trial.id else field[0]
        own, theirs = told_apart([trial.curve_score, loss_sign(trial.goal) * rival_loss])
        return (
            f"{ordinal(place)} of {len(field)} after {details.describe(trial.steps)}, "
            f"with {own} against trial {rival}'s {theirs}"
        )

    def _field(self, position: float, fraction: float) -> list[tuple[float, int]]:
        """The losses and ids of the trials that got so far, best first."""
        if (position, fraction) not in self._fields:
            field = []
            for trial, details in zip(self._trials, self._details, strict=True):
                is_alike = trial.fraction == fraction and not trial.is_repeat
                if is_alike and details.has_reached(position, trial.steps):
                    field.append((loss_after(trial, details.steps_until(position)), trial.id))
            self._fields[position, fraction] = sorted(field)
        return self._fields[position, fraction]


def loss_after(trial: Trial, steps: int) -> float:
    """The loss that it would have had, had it ended there. Infinite if there is none."""
    sign, values = loss_sign(trial.goal), trial.values[:steps]
    counted = values[-1:] if trial.score_rule == "last" else values
    return min((sign * value for value in counted if math.isfinite(value)), default=math.inf)
