"""Stop a run when it is unlikely to beat the best."""

from __future__ import annotations

import numpy as np

from lightning_hpo.assessors.records import Run, TargetedAssessor
from lightning_hpo.curves import CurveModel
from lightning_hpo.curves.families import Array


class ForecastAssessor(TargetedAssessor):
    """Stops a run that trails the best one, unless an optimistic forecast beats it."""

    def __init__(self, epoch_num: int | None = None, optimize_mode: str | None = None) -> None:
        super().__init__(epoch_num, optimize_mode)
        self._leader = np.empty(0)

    def _learn(self, values: Array, success: bool) -> None:
        scores = np.fmax.accumulate(self._sign * values)
        if success and scores[-1] > self._leader.max(initial=-np.inf):
            self._leader = scores

    def _object(self, run: Run) -> str | None:
        step, target, sign = len(run.values), self._target(run), self._sign
        if target is None or not len(self._leader):
            return None
        if (sign * run.values).max() >= self._leader[:step][-1]:
            return None
        forecast = CurveModel(target, self.optimize_mode).forecast(run.values)
        best = self._leader[-1]
        if forecast is None or sign * forecast.mean + forecast.spread >= best:
            return None
        return f"forecast {forecast} cannot beat {sign * best:.4g}"
