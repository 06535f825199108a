"""Gaussian-process regression over the unit cube (Rasmussen and Williams 2006)."""

from __future__ import annotations

import functools
import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Array = NDArray[np.float64]

_USUAL_SCALE = 0.3  # times the root of the dimension, since distances grow so
_USUAL_NOISE = 0.06
_TUNING_STEPS, _FREE_TUNING_STEPS = 8, 14
_PRIOR_POINTS = 4  # how many points the prior's amplitude is worth

_thread_pools = functools.cache(ThreadpoolController)


@dataclass(frozen=True, eq=False)
class Kernel:
    """Matérn-5/2, with a length scale for each dimension and a variance of 1.

    `unordered` marks the dimensions in which two points are only the same or different.
    """

    unordered: NDArray[np.bool_]
    scales: Array
    noise: float = _USUAL_NOISE

    @classmethod
    def usual(cls, unordered: NDArray[np.bool_]) -> Kernel:
        return cls(unordered, np.full(len(unordered), _USUAL_SCALE * math.sqrt(len(unordered))))

    def __call__(self, first: Array, second: Array) -> Array:
        """(1 + r + r² / 3) exp(−r), in place, since new arrays would take most of the time."""
        inverse = np.where(self.unordered, 0, math.sqrt(5) / self.scales)
        left, right = first * inverse, second * inverse
        values: Array = -2 * left @ right.T
        values += (left**2).sum(1)[:, None]
        values += (right**2).sum(1)
        for dim in np.flatnonzero(self.unordered):
            values += (first[:, [dim]] != second[:, dim]) * (5 / self.scales[dim] ** 2)
        distance = np.sqrt(np.abs(values, out=values))
        values *= 1 / 3
        values += distance
        values += 1
        values *= np.exp(np.negative(distance, out=distance), out=distance)
        return values

    def tuned(self, points: Array, targets: Array, freely: bool = False) -> Kernel:
        """The likeliest kernel, under log-normal priors around this one.

        It is found by Rprop, whose step needs no line search. `freely` is for targets that are
        not ranks: their level and amplitude may be any, and their noise is far less certain.
        """
        count, prior = len(targets), np.log([*self.scales, self.noise])
        gaps = (points[:, None] - points).reshape(count**2, points.shape[1]) ** 2
        gaps[:, self.unordered] = gaps[:, self.unordered] > 0
        logs, steps, last = prior, np.full_like(prior, 0.4), 0 * prior
        doubts = np.append(np.ones(len(self.scales)), 2 if freely else 1)
        for _ in range(_FREE_TUNING_STEPS if freely else _TUNING_STEPS):
            signs = np.sign(
                _likelihood_gradient(logs, gaps, targets, freely) - (logs - prior) / doubts**2
            )
            steps *= np.where(signs * last < 0, 0.5, 1.1)
            logs, last = logs + signs * steps, signs
        return replace(self, scales=np.exp(logs[:-1]), noise=math.exp(logs[-1]))


def _likelihood_gradient(logs: Array, gaps: Array, targets: Array, freely: bool) -> Array:
    """By the logarithm of each length scale, and then of the noise variance."""
    count, relevance, noise = len(targets), np.exp(-2 * logs[:-1]), math.exp(logs[-1])
    distance = np.sqrt(5 * gaps @ relevance).reshape(count, count)
    decay = np.exp(-distance)
    near = (1 + distance) * decay
    offset_variance = 1 if freely else 0
    precision = np.linalg.inv(
        near + distance**2 / 3 * decay + noise * np.eye(count) + offset_variance
    )
    weights = precision @ targets
    amplitude = weights @ targets / count + 1e-12 if freely else 1
    misfit = (np.outer(weights, weights) / amplitude - precision) / 2
    by_scale = (misfit * 5 / 3 * near).ravel() @ gaps * relevance
    return np.append(by_scale, noise * np.trace(misfit))


class Prior(NamedTuple):
    """target = offset + slope × covariate + f(point) + noise, with each term Gaussian."""

    variance: float = 1.0  # of f
    offset_variance: float = 0.0
    slope: float = 0.0
    slope_variance: float = 0.0


class Posterior:
    """Points beyond the last target are pending: they lower the variance and leave the mean."""

    def __init__(
        self, kernel: Kernel, prior: Prior, points: Array, covariates: Array, targets: Array
    ) -> None:
        self._kernel, self._prior = kernel, prior
        self._points, self._covariates = points, covariates
        known = len(targets)
        covariance = self._covariance(points, covariates) + kernel.noise * np.eye(len(points))
        self._whitener = np.linalg.inv(np.linalg.cholesky(covariance))
        self._residuals = self._whitener[:known, :known] @ (
            targets - prior.slope * covariates[:known]
        )
        leverage = prior.slope_variance * self._whitener[:known] @ covariates
        self.slope = float(prior.slope + leverage @ self._residuals)
        self.slope_variance = float(prior.slope_variance - leverage @ leverage)
        self.noise = kernel.noise
        # How far the targets stray, relative to what the prior expects; and that, drawn towards 1.
        self.misfit = float((self._residuals**2).mean())
        self.amplitude = (_PRIOR_POINTS + known * self.misfit) / (_PRIOR_POINTS + known)

    def predict(self, points: Array, covariates: Array) -> tuple[Array, Array]:
        """The mean and the variance at each point, without the noise."""
        prior = self._prior
        whitened = self._covariance(points, covariates) @ self._whitener.T
        mean = prior.slope * covariates + whitened[:, : len(self._residuals)] @ self._residuals
        unexplained = prior.variance + prior.offset_variance + prior.slope_variance * covariates**2
        return mean, np.maximum(unexplained - np.einsum("ij,ij->i", whitened, whitened), 0)

    def _covariance(self, points: Array, covariates: Array) -> Array:
        prior = self._prior
        covariance = self._kernel(points, self._points)
        covariance *= prior.variance
        covariance += prior.offset_variance
        if prior.slope_variance:
            covariance += np.outer(prior.slope_variance * covariates, self._covariates)
        return covariance


def one_thread() -> AbstractContextManager[Any]:
    """Threads only slow matrices this small, and the trials need the cores."""
    limit: AbstractContextManager[Any] = _thread_pools().limit(limits=1, user_api="blas")
    return limit
