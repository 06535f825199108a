"""Predicts the losses themselves, for samplers that need more than their ranks."""

from __future__ import annotations

import numpy as np

from lightning_hpo.samplers.gaussian_process import Array, Kernel, Posterior, Prior
from lightning_hpo.space import Space

MOST_MODELLED = 128  # the cost is cubic in the points
_FEWEST_TO_TUNE = 5
_RETUNE_GROWTH = 1.2
_ANY_LEVEL = Prior(offset_variance=1)  # results crowd where it is good, so their mean is no guide


def standardised(losses: Array) -> Array:
    """Each column with a mean of 0 and a deviation of 1. At least one row must be finite.

    A failure, or a run that has diverged, counts as only just the worst, or it would flatten
    the differences between all the others.
    """
    finite = losses[np.isfinite(losses[:, 0])]
    best, lower, upper, worst = np.quantile(finite, [0, 0.25, 0.75, 1], axis=0)
    fence = np.where(upper > lower, np.minimum(upper + 3 * (upper - lower), worst), worst)
    span = np.where(fence > best, fence - best, 1)
    units = np.where(np.isfinite(losses), (np.minimum(losses, fence) - best) / span, 1.1)
    return np.asarray((units - units.mean(axis=0)) / np.maximum(units.std(axis=0), 1e-9))


class Regression:
    """A Gaussian process for one column of a growing history."""

    def __init__(self, space: Space) -> None:
        self._usual = self._tuned = Kernel.usual(space.unordered)
        self._tuned_on = 0

    def kernel(self, points: Array, losses: Array) -> Kernel:
        """Tuned again at fixed counts, so that it does not depend on when it was asked for."""
        count, due = 0, float(_FEWEST_TO_TUNE)
        while due <= len(points):
            count, due = int(due), due * _RETUNE_GROWTH
        rows = slice(max(count - MOST_MODELLED, 0), count)
        if count != self._tuned_on and np.isfinite(losses[rows]).any():
            targets = standardised(losses[rows, None])[:, 0]
            self._tuned, self._tuned_on = self._usual.tuned(points[rows], targets), count
        return self._tuned


def predict(
    kernel: Kernel, points: Array, targets: Array, candidates: Array, prior: Prior = _ANY_LEVEL
) -> tuple[Array, Array]:
    """The mean and the standard deviation. Points beyond the last target are pending."""
    fit = Posterior(kernel, prior, points, np.zeros(len(points)), targets)
    mean, variance = fit.predict(candidates, np.zeros(len(candidates)))
    return mean, np.sqrt(fit.amplitude * variance)
