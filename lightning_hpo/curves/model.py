"""The forecast of one learning curve."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lightning_hpo.checks import integer
from lightning_hpo.curves.fitting import fit_families
from lightning_hpo.curves.mixing import sample_weights
from lightning_hpo.goal import loss_sign, parse_goal

_FEWEST_POINTS = 3
_MOST_POINTS = 64


class Forecast(NamedTuple):
    mean: float
    spread: float  # a standard deviation


class CurveModel:
    """Forecasts a run's value at report `target_pos` from its reports so far."""

    def __init__(self, target_pos: int, optimize_mode: str = "maximize") -> None:
        self.target_pos = integer(target_pos, "target_pos", least=0)
        self.optimize_mode = parse_goal(optimize_mode, "optimize_mode")

    def predict(self, trial_history: ArrayLike) -> float | None:
        """The expected value at the target, or None if the history supports no forecast."""
        forecast = self.forecast(trial_history)
        return None if forecast is None else forecast.mean

    def forecast(self, trial_history: ArrayLike) -> Forecast | None:
        """As `predict`, with the spread."""
        history = np.asarray(trial_history, float)
        if 0 < self.target_pos <= len(history):
            known = float(history[self.target_pos - 1])
            return Forecast(known, 0.0) if math.isfinite(known) else None
        if len(history) < _FEWEST_POINTS or not self.target_pos or not np.isfinite(history).all():
            return None
        unit = -loss_sign(self.optimize_mode) * float(np.abs(history).max())
        if np.ptp(history) == 0:
            return Forecast(float(history[-1]), 0.0)
        width = math.ceil(len(history) / _MOST_POINTS)
        values = (history[len(history) % width :] / unit).reshape(-1, width).mean(axis=1)
        target = len(values) + (self.target_pos - len(history)) / width
        fits = fit_families(values, target)
        if fits.errors.min() > max(values.mean() ** 2, values.var() / 2):
            return None
        fits = fits.only(fits.errors <= 4 * np.median(fits.errors))
        weights = sample_weights(fits)
        gains = weights @ (fits.final - fits.now)
        mean = values[-1] + 0.7 * gains.mean()
        spread = math.sqrt(gains.var() + fits.errors.min() + (0.4 * gains.mean()) ** 2)
        return Forecast(float(mean * unit), spread * abs(unit))
