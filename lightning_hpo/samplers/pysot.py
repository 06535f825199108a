"""Stochastic search on a radial-basis surrogate (Regis and Shoemaker 2007), as in pySOT."""

from __future__ import annotations

import numpy as np

from lightning_hpo.samplers.gaussian_process import Array
from lightning_hpo.samplers.learning import LearningSampler
from lightning_hpo.samplers.points import around
from lightning_hpo.samplers.regression import standardised

# The paper's constants.
_WEIGHTS = (0.3, 0.5, 0.8, 0.95)  # in turn: of the predicted loss, against the distance from others
_WIDEST, _NARROWEST = 0.2, 0.2 / 2**6
_SUCCESSES_TO_WIDEN, _FAILURES_TO_NARROW = 3, 5
_CANDIDATES = 500


class PySOTSampler(LearningSampler):
    """A symmetric Latin hypercube of 2(d + 1) points, then random steps from the best trial.

    A cubic interpolant with a linear tail picks among the steps. Their size follows the successes.
    """

    def _candidates(self, generator: np.random.Generator) -> Array:
        from scipy.interpolate import RBFInterpolator
        from scipy.spatial.distance import cdist

        history, design = self.history, self._design()
        if max(self.drawn, len(history)) < len(design):
            return design[[self.drawn]]
        if history.succeeded.sum() < 2:
            return generator.random((1, len(self.space)))
        best = history.points[np.full(_CANDIDATES, history.losses.argmin())]
        reach = np.where(self.space.unordered, _WIDEST, self._radius(len(design)))
        candidates = self.space.snap(around(self.space, best, reach, generator))
        known, asked = self._features(history.points), self._features(candidates)
        taken = np.vstack([known, self._features(history.pending)])
        distances = cdist(asked, taken).min(axis=1)
        # The linear tail can be fitted only in the directions in which the results differ.
        _, spreads, axes = np.linalg.svd(known - known.mean(axis=0), full_matrices=False)
        if not len(axes := axes[spreads > 1e-6]):
            return candidates
        targets = standardised(history.losses)[:, 0]
        surrogate = RBFInterpolator(known @ axes.T, targets, kernel="cubic", smoothing=1e-6)
        weight = _WEIGHTS[self.drawn % len(_WEIGHTS)]
        merits = weight * _to_unit(surrogate(asked @ axes.T)) - (1 - weight) * _to_unit(distances)
        return candidates[merits.argsort()]

    def _design(self) -> Array:
        half, generator = len(self.space) + 1, self._generator(0)
        strata = generator.permuted(np.tile(np.arange(half)[:, None], len(self.space)), axis=0)
        offsets = (strata + 0.5) / (2 * half) * generator.choice([-1, 1], strata.shape)
        return np.vstack([0.5 + offsets, 0.5 - offsets])

    def _radius(self, opening: int) -> float:
        """Once it has shrunk to nothing, it starts again."""
        radius, streak = _WIDEST, 0
        bests = np.minimum.accumulate(self.history.losses[:, 0])[opening - 1 :]
        for improved in bests[1:] < bests[:-1]:
            streak = max(streak, 0) + 1 if improved else min(streak, 0) - 1
            if streak == _SUCCESSES_TO_WIDEN:
                radius, streak = min(2 * radius, _WIDEST), 0
            elif -streak == max(_FAILURES_TO_NARROW, len(self.space)):
                radius, streak = radius / 2 if radius > _NARROWEST else _WIDEST, 0
        return radius

    def _features(self, points: Array) -> Array:
        """Categories are one-hot."""
        columns = [points[:, ~self.space.unordered]]
        for dim, dimension in enumerate(self.space.dimensions.values()):
            if self.space.unordered[dim] and (size := dimension.size):
                columns.append((np.floor(points[:, [dim]] * size) == np.arange(size)) / 2)
        return np.hstack(columns)


def _to_unit(values: Array) -> Array:
    return np.asarray((values - values.min()) / (np.ptp(values) or 1))
