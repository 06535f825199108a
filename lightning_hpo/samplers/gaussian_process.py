"""Gaussian-process regression over the unit cube (Rasmussen and Williams 2006)."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_TUNING_STEPS = 12


class GaussianProcess:
    """A Matérn-5/2 kernel with a length scale for each dimension, for standardised targets.

    The length scales and the noise have log-normal priors. The scales' median grows with the
    root of the dimension, as distances do, so that many dimensions need no special case.
    `unordered` marks the dimensions in which two points are only the same or different.
    """

    def __init__(self, unordered: NDArray[np.bool_]) -> None:
        self._unordered = unordered
        dims = len(unordered)
        self._prior = np.log([0.5 * math.sqrt(dims)] * dims + [0.1])
        self._logs = self._prior  # of each length scale, then of the noise variance

    @property
    def scales(self) -> Array:
        return np.asarray(np.exp(self._logs[:-1]))

    def tune(self, points: Array, targets: Array) -> None:
        """Move to the likeliest scales and noise, by Rprop, whose step needs no line search."""
        gaps = (points[:, None] - points).reshape(-1, points.shape[1]) ** 2
        gaps[:, self._unordered] = gaps[:, self._unordered] > 0
        logs, steps, last = self._prior, np.full_like(self._prior, 0.4), 0 * self._prior
        for _ in range(_TUNING_STEPS):
            signs = np.sign(self._slope(logs, gaps, targets))
            steps *= np.where(signs * last < 0, 0.5, 1.1)
            logs, last = logs + signs * steps, signs
        self._logs = logs

    def predict(
        self, points: Array, targets: Array, pending: Array, queries: Array
    ) -> tuple[Array, Array]:
        """The mean and standard deviation at each query.

        `pending` points have no target yet. They count at their predicted mean, so they
        lower the deviation around them and leave the mean alone.
        """
        known, every = len(points), np.vstack([points, pending])
        covariance = self._kernel(every, every) + math.exp(self._logs[-1]) * np.eye(len(every))
        precision = np.linalg.inv(covariance)
        if len(pending):
            weights = np.linalg.solve(covariance[:known, :known], targets)
        else:
            weights = precision @ targets
        cross = self._kernel(queries, every)
        variance = 1 - np.einsum("ij,ij->i", cross @ precision, cross)
        return cross[:, :known] @ weights, np.sqrt(variance.clip(0))

    def _kernel(self, first: Array, second: Array) -> Array:
        inverse = np.where(self._unordered, 0, 1 / self.scales)
        left, right = first * inverse, second * inverse
        squared = (left**2).sum(1)[:, None] + (right**2).sum(1) - 2 * left @ right.T
        for dim in np.flatnonzero(self._unordered):
            squared += (first[:, [dim]] != second[:, dim]) / self.scales[dim] ** 2
        return _matern(squared)[0]

    def _slope(self, logs: Array, gaps: Array, targets: Array) -> Array:
        """The gradient of the log posterior."""
        count, relevance, noise = len(targets), np.exp(-2 * logs[:-1]), math.exp(logs[-1])
        kernel, fall = _matern((gaps @ relevance).reshape(count, count))
        precision = np.linalg.inv(kernel + noise * np.eye(count))
        weights = precision @ targets
        misfit = (np.outer(weights, weights) - precision) / 2
        by_scale = (misfit * fall).ravel() @ gaps * relevance
        return np.asarray(np.append(by_scale, noise * np.trace(misfit)) - (logs - self._prior))


def _matern(squared: Array) -> tuple[Array, Array]:
    """The kernel at these squared distances, and -2 times its derivative by them."""
    distance = np.sqrt(5 * squared.clip(0))
    decay = np.exp(-distance)
    near = (1 + distance) * decay
    return near + distance**2 / 3 * decay, 5 / 3 * near
