"""What a configuration's steps take, for a search whose limit is time."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lightning_hpo.core.trial import Trial
from lightning_hpo.samplers.gaussian_process import Array
from lightning_hpo.search.ladder import Ladder

_RIDGE = 0.1
_RECENT = 256  # trials, which bounds the time of a decision


class CostModel:
    """Gives penalties on scores: `weight` times the logarithm of a step's seconds, centred."""

    def __init__(self, ladder: Ladder, weight: float) -> None:
        self._ladder, self._weight = ladder, weight
        self.counts = False  # a budget of trainings charges a slow trial no more than a fast one

    def of_trials(self, ids: Sequence[int]) -> Array:
        if not self.counts:
            return np.zeros(len(ids))
        logs = np.array([_log_seconds(self._ladder.curves[index].trial) for index in ids])
        if np.isnan(logs).all():
            return np.zeros(len(ids))
        return np.asarray(self._weight * np.nan_to_num(logs - np.nanmean(logs)))

    def of_new(self, points: Array) -> Array:
        """By a ridge regression, since most parameters scale the cost by a power."""
        recent = self._ladder.curves[-_RECENT:] if self.counts else []
        timed = [each for each in recent if each.trial.seconds > 0]
        if not timed:
            return np.zeros(len(points))
        known = np.array([each.point for each in timed])
        centre = known.mean(axis=0)
        known -= centre
        penalties = self.of_trials([each.trial.id for each in timed])
        slopes = np.linalg.solve(
            known.T @ known + _RIDGE * np.eye(len(centre)), known.T @ penalties
        )
        return np.asarray((points - centre) @ slopes)


def _log_seconds(trial: Trial) -> float:
    steps = trial.steps + trial.lost_steps
    return math.log(trial.seconds) - math.log(steps) if trial.seconds > 0 and steps else math.nan
