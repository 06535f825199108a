"""The tree-structured Parzen estimator (Bergstra et al. 2011), with joint densities."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from lightning_hpo.samplers.gaussian_process import Array
from lightning_hpo.samplers.history import active_in
from lightning_hpo.samplers.hypervolume import best_rows
from lightning_hpo.samplers.learning import LearningSampler
from lightning_hpo.samplers.points import sizes_of, spread
from lightning_hpo.space import Space

_OPENING = 8  # trials spread over the space before there are densities to compare
_GOOD_SHARE, _MOST_GOOD = 0.15, 25
_CANDIDATES = 24  # as in Hyperopt; with many more, the search turns greedy
_NARROWEST, _WIDEST = 0.02, 0.2  # a kernel's deviation, as a share of the range


class TPESampler(LearningSampler):
    """Proposes where the density of good trials is highest relative to that of the others.

    With several goals, the good trials are the best by Pareto dominance and hypervolume.
    """

    takes_several_metrics = True

    def _candidates(self, generator: np.random.Generator) -> Array:
        space, history = self.space, self.history
        if history.succeeded.sum() < 2 or max(self.drawn, len(history)) < _OPENING:
            return spread(space, self.drawn, _OPENING, self._seed, generator)
        best = best_rows(history.losses, min(math.ceil(_GOOD_SHARE * len(history)), _MOST_GOOD))
        # Pending trials count as bad ones, so that workers do not crowd together.
        points = np.vstack([history.points, history.pending])
        active = np.vstack([history.active, self._active(history.pending)])
        rest = np.setdiff1d(np.arange(len(points)), best)
        weights = np.ones(len(best)) if self.other_goals else np.linspace(1.8, 0.2, len(best))
        good = _Mixture(space, points[best], active[best], weights)
        bad = _Mixture(space, points[rest], active[rest], np.ones(len(rest)))
        candidates = space.snap(good.draw(_CANDIDATES, generator))
        counting = self._active(candidates)
        ratios = good.log_density(candidates, counting) - bad.log_density(candidates, counting)
        return candidates[np.argsort(-ratios)]

    def _active(self, points: Array) -> NDArray[np.bool_]:
        if not (self.space.conditions and len(points)):
            return np.ones(points.shape, bool)
        return np.array([active_in(self.space, self.space.decode(point)) for point in points])


class _Mixture:
    """A kernel on each point, flat where the point is inactive, and one that is flat everywhere.

    For a number it is a truncated normal. A category keeps its value, or else takes any.
    """

    def __init__(
        self, space: Space, points: Array, active: NDArray[np.bool_], weights: Array
    ) -> None:
        from scipy.special import ndtr

        self._unordered = space.unordered
        self._sizes = sizes_of(space)
        self._centres = np.vstack([points, np.full(len(space), 0.5)])
        self._active = np.vstack([active, np.zeros(len(space), bool)])
        self._weights = np.append(weights, 1) / (weights.sum() + 1)
        # Wide enough to reach an integer's neighbours.
        self._widths = np.maximum(_bandwidths(self._centres), 0.4 / self._sizes)
        self._strays = 1 / (1 + math.sqrt(len(points)))  # the chance that a category takes any
        self._below = ndtr(-self._centres / self._widths)
        self._within = ndtr((1 - self._centres) / self._widths) - self._below

    def draw(self, count: int, generator: np.random.Generator) -> Array:
        from scipy.special import ndtri

        kernels = generator.choice(len(self._weights), count, p=self._weights)
        centres, widths = self._centres[kernels], self._widths[kernels]
        anywhere, chance = generator.random((2, *centres.shape))
        number = centres + widths * ndtri(self._below[kernels] + self._within[kernels] * anywhere)
        category = np.where(chance < self._strays, anywhere, centres)
        near = np.where(self._unordered, category, number.clip(0, 1))
        return np.where(self._active[kernels], near, anywhere)

    def log_density(self, points: Array, active: NDArray[np.bool_]) -> Array:
        gaps = points[:, None] - self._centres
        scales = math.sqrt(2 * math.pi) * self._widths * self._within
        number = -((gaps / self._widths) ** 2) / 2 - np.log(scales)
        category = np.log(self._strays + np.where(gaps == 0, (1 - self._strays) * self._sizes, 0))
        logs = np.where(self._unordered, category, number)
        joint = np.where(active[:, None] & self._active, logs, 0).sum(axis=2)
        return np.asarray(np.logaddexp.reduce(joint + np.log(self._weights), axis=1))


def _bandwidths(centres: Array) -> Array:
    """The wider of the gaps to a point's two neighbours, in each dimension."""
    order = centres.argsort(axis=0)
    ordered = np.take_along_axis(centres, order, axis=0)
    gaps = np.diff(ordered, axis=0, prepend=ordered[:1], append=ordered[-1:])
    widths = np.empty_like(centres)
    np.put_along_axis(widths, order, np.maximum(gaps[:-1], gaps[1:]), axis=0)
    return widths.clip(max(_NARROWEST, 0.5 / (len(centres) + 1)), _WIDEST)
