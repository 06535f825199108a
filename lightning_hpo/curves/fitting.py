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
_POWERS = np.array([0.6, 1.0, 1.6])
# Successive residuals of a learning curve are correlated, so more points add little evidence.
_MOST_INDEPENDENT_POINTS = 6
_ROUNDING = 1e-12  # a squared error below this, on values of about 1, is no error


@dataclass(frozen=True)
class Fits:
    """Fitted curves, one to a row."""

    residuals: Array  # [curves, points], scaled so that a row's squares sum to its mean square
    first: Array
    now: Array
    final: Array  # at the target

    @property
    def errors(self) -> Array:
        """Each curve's weighted mean squared residual."""
        return np.asarray((self.residuals**2).sum(axis=1) + _ROUNDING)

    def only(self, kept: Array) -> Fits:
        return Fits(self.residuals[kept], self.first[kept], self.now[kept], self.final[kept])


def log_likelihood(errors: Array, points: int) -> Array:
    """Gaussian, with the mean squared residual as its variance, up to a constant."""
    return -0.5 * min(points, _MOST_INDEPENDENT_POINTS) * np.log(errors + _ROUNDING)


def fit_families(values: Array, target: float) -> Fits:
    """Each family's fit to values of about 1 at steps 1, 2, ...; bends count by likelihood."""
    weights, shapes = _design(len(values), target)
    mean = weights @ values
    centred = values - mean
    amplitudes = shapes[..., :-1] @ (weights * centred)
    errors = np.maximum(weights @ centred**2 - amplitudes**2, 0)
    evidence = log_likelihood(errors, len(values))
    shares = np.exp(evidence - evidence.max(axis=1, keepdims=True))
    shares /= shares.sum(axis=1, keepdims=True)
    curves = mean + np.einsum("fb,fbx->fx", shares * amplitudes, shapes)
    residuals = (curves[:, :-1] - values) * np.sqrt(weights)
    return Fits(residuals, curves[:, 0], curves[:, -2], curves[:, -1])


@lru_cache(maxsize=64)
def _design(points: int, target: float) -> tuple[Array, Array]:
    """The points' weights, and shapes [families, bends, points + target] of mean 0 and sd 1."""
    steps = np.append(np.arange(1.0, points + 1), target)
    weights = steps[:-1] ** 2  # where a run is going shows in its latest points
    weights /= weights.sum()
    time = np.repeat(np.geomspace(1, target, _TIMES), len(_POWERS))[:, None]
    power = np.tile(_POWERS, _TIMES)[:, None]
    shapes = np.empty((len(FAMILIES), len(time), len(steps)))
    for rows, family in zip(shapes, FAMILIES.values(), strict=True):
        rows[:] = family(steps, **family.bend(time, power))
    shapes -= (shapes[..., :-1] @ weights)[..., None]
    sizes = np.sqrt(shapes[..., :-1] ** 2 @ weights)
    # A shape that has not yet moved says nothing about its amplitude: it fits as a constant.
    shapes /= np.where(sizes > 1e-9, sizes, np.inf)[..., None]
    return weights, shapes
