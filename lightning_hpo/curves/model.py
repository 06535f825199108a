"""The forecast of one learning curve."""

from __future__ import annotations

import math
import reprlib
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lightning_hpo.core.checks import integer
from lightning_hpo.core.goal import loss_sign, parse_goal
from lightning_hpo.curves.families import Array
from lightning_hpo.curves.fitting import fit_families
from lightning_hpo.curves.mixing import sample_weights

_FEWEST_POINTS = 3  # two fit every family exactly
_MOST_POINTS = 64  # longer histories are averaged in bins, which bounds the cost
_BLOW_UP = 100  # times the typical value
_JUMP = 5  # times the usual change between points
_JUMP_FLOOR = 0.05  # of the curve's span, so that a nudge on a flat stretch is no jump

# These four were set on recorded runs: docs/assessors.md.
_DISTRUST = 1.5  # how fast a fitted gain is discounted as the fit gets rough
_RECOVERY = 1.5  # a dip below the run's best is expected to be made up, to this many noise sds
_DISAGREEMENT = 2.0  # the families share their faults, so they disagree less than they err
_GAIN_DOUBT = 1 / 3  # the share of the fitted gain that is in doubt even when they all agree


class Forecast(NamedTuple):
    mean: float
    spread: float  # most outcomes are this near to the mean; the tails are heavy

    def __str__(self) -> str:
        return f"{self.mean:.4g} ± {self.spread:.2g}"


class CurveModel:
    """Forecasts a run's value at report `target_pos` from its reports so far.

    After Domhan, Springenberg and Hutter (2015): fit twelve families of curves, drop the
    outliers, and sample the weights that combine the rest. The combination's remaining gain,
    discounted by how roughly it fits, is added to the run's present level. The result is
    repeatable, and follows any change of the metric's unit, except for its bounds.

    Args:
        target_pos: The report to forecast.
        optimize_mode: "maximize" or "minimize".
        bounded: Whether a curve that nears 0 stays on its side of it, and one that has risen
            between 0 and 1, as an accuracy does, stays under 1.
    """

    def __init__(
        self, target_pos: int, optimize_mode: str = "maximize", bounded: bool = True
    ) -> None:
        self.bounded = bounded
        self.target_pos = integer(target_pos, "target_pos", least=0)
        self.optimize_mode = parse_goal(optimize_mode, "optimize_mode")

    def predict(self, trial_history: ArrayLike) -> float | None:
        """The expected value at the target, or None if the history supports no forecast.

        Args:
            trial_history: The run's values so far, one for each report.
        """
        forecast = self.forecast(trial_history)
        return None if forecast is None else forecast.mean

    def forecast(self, trial_history: ArrayLike) -> Forecast | None:
        """As `predict`, with the spread. A target that has been reached is read off."""
        history = _as_curve(trial_history)[: self.target_pos]
        if not len(history) or not math.isfinite(history[-1]):
            return None
        if len(history) == self.target_pos:
            return Forecast(float(history[-1]), 0.0)
        # In this unit higher is better, and nothing overflows.
        largest = float(np.abs(history[np.isfinite(history)]).max())
        unit = -loss_sign(self.optimize_mode) * (largest or 1.0)
        steps, scores = _sound_points(history / unit)
        if len(steps) < _FEWEST_POINTS or steps[-1] < len(history):
            return None
        forecast = _extrapolate(steps, scores, self.target_pos)
        if forecast is None:
            return None
        forecast = Forecast(forecast.mean * unit, forecast.spread * abs(unit))
        if not all(map(math.isfinite, forecast)):
            return None
        return self._within_bounds(forecast, history) if self.bounded else forecast

    def _within_bounds(self, forecast: Forecast, history: Array) -> Forecast:
        sign = -loss_sign(self.optimize_mode)
        scores = sign * history[np.isfinite(history)]
        if scores.max() <= 0:
            bound = 0.0
        elif scores.min() >= 0 and scores.max() <= 1:
            bound = 1.0
        else:
            return forecast
        if sign * forecast.mean <= bound:
            return forecast
        return Forecast(sign * bound + 0.0, min(forecast.spread, bound - float(scores[-1])))


def _as_curve(history: ArrayLike) -> Array:
    with suppress(TypeError, ValueError):
        curve = np.asarray(history, float)
        if curve.ndim == 1:
            return curve
    raise ValueError(f"A history must be a flat list of numbers, got {reprlib.repr(history)}.")


def _sound_points(scores: Array) -> tuple[Array, Array]:
    """Steps and scores, without those where the run blew up: one would swamp least squares."""
    finite = np.isfinite(scores)
    typical = max(abs(np.median(scores[finite])), abs(scores[finite].max())) or 1.0
    sound = finite & (scores >= -_BLOW_UP * typical)
    return np.flatnonzero(sound).astype(float) + 1, scores[sound]


def _extrapolate(steps: Array, scores: Array, target: int) -> Forecast | None:
    steps, scores, scatter = _binned(steps, scores)
    # No family has a jump, as a learning-rate drop makes, so the curve starts afresh there.
    start = _last_jump(scores)
    if start:
        if len(scores) - start < _FEWEST_POINTS:
            return Forecast(float(scores[-1]), float(scores[-1] - scores[start - 1]))
        origin = int(steps[start - 1])
        steps, scores, target = steps[start:] - origin, scores[start:], target - origin
    level, span = float(scores[-1]), float(np.ptp(scores))
    if span == 0:
        return Forecast(level, scatter)
    fits = fit_families(steps, (scores - level) / span, target).without_outliers()
    weights = sample_weights(fits)
    noise = math.sqrt(((weights.mean(axis=0) @ fits.residuals) ** 2).sum())
    roughness = noise / math.sqrt(fits.variance)
    # NNI's bound on the residuals, except that a clean curve may pass through zero.
    if noise * span > abs(scores.mean()) and roughness**2 > 0.5:
        return None
    gains = weights @ (fits.final - fits.now)
    gain = float(gains.mean())
    trusted_gain = max(gain, 0) / (1 + _DISTRUST * math.sqrt(roughness))
    recovery = min(float(scores.max() - level) / span, _RECOVERY * noise)
    doubt = math.hypot(_DISAGREEMENT * gains.std(), _GAIN_DOUBT * gain, noise)
    # What no family foresees, such as a schedule, grows with the reach of the forecast.
    doubt *= math.hypot(1, math.log(target / steps[-1]))
    return Forecast(level + span * (trusted_gain + recovery), math.hypot(span * doubt, scatter))


def _last_jump(scores: Array) -> int:
    """The first point after the last abrupt and lasting rise, or 0."""
    points = np.arange(_FEWEST_POINTS, len(scores))
    moved = np.append(0, np.abs(np.diff(scores)).cumsum())
    usual = (moved[points - 1] - moved[points // 2]) / (points - 1 - points // 2)
    rises = (
        np.minimum.accumulate(scores[::-1])[::-1][points]
        - np.maximum.accumulate(scores)[points - 1]
    )
    return int(points[rises > _JUMP * usual + _JUMP_FLOOR * np.ptp(scores)].max(initial=0))


def _binned(steps: Array, scores: Array) -> tuple[Array, Array, float]:
    """Mean steps and scores in bins, and the noise that averaging took out of the last."""
    if len(steps) <= _MOST_POINTS:
        return steps, scores, 0.0
    edges = np.linspace(0, len(steps), _MOST_POINTS + 1).astype(int)
    starts, sizes = edges[:-1], np.diff(edges)
    # Relative to the last score, so that the means of a constant history are exactly equal.
    means = scores[-1] + np.add.reduceat(scores - scores[-1], starts) / sizes
    return np.add.reduceat(steps, starts) / sizes, means, float(scores[starts[-1] :].std())
