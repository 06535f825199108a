"""Least squares for all twelve families at once.

Once its bend is fixed, a family is `offset + amplitude * shape(x)`, which has a closed-form fit.
With the bends on a grid, every family is fitted in one matrix product, with no optimiser.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lightning_hpo.curves.families import FAMILIES, Array

_TIMES = 10
_POWERS = np.array([0.7, 1.2, 2.0])
# Successive residuals of a learning curve are correlated, so more points add little evidence.
_MOST_INDEPENDENT_POINTS = 10
_OUTLIER = 5  # times the median error, or the median distance from the median forecast
_ROUNDING = 1e-12  # a squared error below this, on values that span 1, is no error


@dataclass(frozen=True)
class Fits:
    """Fitted curves, one to a row. Means over the points favour the latest."""

    residuals: Array  # [curves, points], scaled so that a row's squares sum to its mean square
    first: Array
    now: Array
    final: Array  # at the target
    variance: float  # of the values: the mean squared residual of a constant

    @property
    def errors(self) -> Array:
        """Each curve's mean squared residual."""
        return np.asarray((self.residuals**2).sum(axis=1))

    def without_outliers(self) -> Fits:
        """The best curve, and those that neither fit far worse nor end far from the others."""
        errors = self.errors + _ROUNDING
        distances = np.abs(self.final - np.median(self.final))
        kept = errors <= _OUTLIER * np.median(errors)
        kept &= distances <= _OUTLIER * np.median(distances)
        kept[errors.argmin()] = True
        return Fits(
            self.residuals[kept], self.first[kept], self.now[kept], self.final[kept], self.variance
        )


def log_likelihood(errors: Array, points: int) -> Array:
    """Gaussian, with the mean squared residual as its variance, up to a constant."""
    return -0.5 * min(points, _MOST_INDEPENDENT_POINTS) * np.log(np.maximum(errors, _ROUNDING))


def fit_families(steps: Array, values: Array, target: int) -> Fits:
    """Each family's fit to values that span about 1. Its bends count by their likelihood."""
    weights, shapes = _design(tuple(steps.tolist()), target)
    mean = weights @ values
    centred = values - mean
    variance = float(weights @ centred**2)
    amplitudes = shapes[..., :-1] @ (weights * centred)
    evidence = log_likelihood(variance - amplitudes**2, len(values))
    shares = np.exp(evidence - evidence.max(axis=1, keepdims=True))
    shares /= shares.sum(axis=1, keepdims=True)
    curves = mean + np.einsum("fb,fbx->fx", shares * amplitudes, shapes)
    residuals = (curves[:, :-1] - values) * np.sqrt(weights)
    return Fits(residuals, curves[:, 0], curves[:, -2], curves[:, -1], variance)


@lru_cache(maxsize=64)
def _design(steps: tuple[float, ...], target: int) -> tuple[Array, Array]:
    """The points' weights, and shapes [families, bends, points + target] of mean 0 and sd 1."""
    weights = np.array(steps) ** 3  # where a run is going shows in its latest points
    weights /= weights.sum()
    # A bend that is still to come cannot be fitted, and would multiply noise without bound.
    time = np.repeat(np.geomspace(steps[0], steps[-1], _TIMES), len(_POWERS))[:, None]
    power = np.tile(_POWERS, _TIMES)[:, None]
    x = np.array([*steps, target])
    shapes = np.empty((len(FAMILIES), len(time), len(x)))
    for rows, family in zip(shapes, FAMILIES.values(), strict=True):
        rows[:] = family(x, **family.bend(time, power))
    shapes -= (shapes[..., :-1] @ weights)[..., None]
    shapes /= np.sqrt(shapes[..., :-1] ** 2 @ weights)[..., None]
    return weights, shapes
