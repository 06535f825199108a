"""How much each parameter moves the score, by a model that has to prove itself first."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lightning_hpo.reporting.html.comparisons import Comparison
from lightning_hpo.reporting.html.data import Parameter, spread_out
from lightning_hpo.samplers.gaussian_process import Array, Kernel, Posterior, Prior
from lightning_hpo.space.space import INACTIVE

FEWEST_TRIALS = 12
_MOST_TRIALS = 200  # the cost is cubic
_FOLDS = 5
_DRAWS = 128  # for each fold; the shares are then good to about a tenth of themselves
_SLICE_POINTS = 21
# Held-out R² on pure noise is near 0, and its spread shrinks as trials are added.
_LEAST_FIT, _CHANCE_FIT = 0.2, 7.0


@dataclass(frozen=True)
class Importance:
    fit: float  # the share of the variance in rank that is predicted for unseen trials
    shares: dict[Parameter, float]  # largest first; they add up to 1
    peaks: dict[Parameter, float]  # its best position, with the rest as in the best trial


def importance(comparison: Comparison, parameters: list[Parameter]) -> Importance | None:
    """Total Sobol indices (Jansen 1999) of a Gaussian process on the trials' ranks.

    They are taken evenly over the ranges tried, wherever the sampler put its trials. Ranks keep
    one run that blew up from deciding it all. Each of five models is tuned and fitted without a
    fifth of the trials. None, if together they predict those no better than chance might.
    """
    trials = spread_out(list(comparison.scores), _MOST_TRIALS)
    columns = {p: [p.positions.get(trial) for trial in trials] for p in parameters}
    columns = {p: column for p, column in columns.items() if len({*column} - {None}) > 1}
    ranks = np.array([comparison.ranks[trial] for trial in trials])
    if len(trials) < FEWEST_TRIALS or not columns or not np.ptp(ranks):
        return None
    from threadpoolctl import threadpool_limits

    tried = np.array(list(columns.values()), float).T  # NaN where inactive
    unordered = np.array([not parameter.axis.is_ordered for parameter in columns])
    with threadpool_limits(1):  # threads only slow such small matrices down
        ensemble = _Ensemble(tried, unordered, (ranks - ranks.mean()) / ranks.std())
        if ensemble.fit < max(_LEAST_FIT, _CHANCE_FIT / len(trials)):
            return None
        effects, peaks = ensemble.total_effects(), ensemble.peaks()
    shares = zip(columns, (effects / effects.sum()).tolist(), strict=True)
    return Importance(
        ensemble.fit,
        dict(sorted(shares, key=lambda pair: -pair[1])),
        dict(zip(columns, peaks, strict=True)),
    )


class _Ensemble:
    """The rows are trials, best first."""

    def __init__(
        self, tried: Array, unordered: np.typing.NDArray[np.bool_], targets: Array
    ) -> None:
        self._tried, self._unordered = tried, unordered
        self._random = np.random.default_rng(0)
        self._models = []
        points = np.nan_to_num(tried, nan=INACTIVE)
        folds, errors = np.arange(len(points)) % _FOLDS, []
        for held_out in (folds == fold for fold in range(_FOLDS)):
            known, ranks = points[~held_out], targets[~held_out]
            kernel = Kernel.usual(unordered).tuned(known, ranks)
            self._models.append(Posterior(kernel, Prior(), known, np.zeros(len(known)), ranks))
            errors.extend(_predict(self._models[-1], points[held_out]) - targets[held_out])
        self.fit = 1 - float(np.mean(np.square(errors)))

    def total_effects(self) -> Array:
        effects = np.zeros(len(self._unordered))
        for model in self._models:
            first, second = self._draw(), self._draw()
            # Which parameters are active is as in the trials.
            first[np.isnan(self._random.choice(self._tried, _DRAWS))] = np.nan
            before = _predict(model, first)
            for column in range(len(effects)):
                changed = first.copy()
                changed[:, column] = second[:, column] + 0 * first[:, column]  # NaN stays NaN
                effects[column] += np.square(_predict(model, changed) - before).mean()
        return effects

    def peaks(self) -> list[float]:
        peaks = []
        for index, column in enumerate(self._tried.T):
            line = np.tile(self._tried[0], (_SLICE_POINTS, 1))
            line[:, index] = np.linspace(np.nanmin(column), np.nanmax(column), _SLICE_POINTS)
            ranks = np.sum([_predict(model, line) for model in self._models], axis=0)
            peaks.append(float(line[ranks.argmin(), index]))
        return peaks

    def _draw(self) -> Array:
        columns = []
        for column, is_unordered in zip(self._tried.T, self._unordered, strict=True):
            seen = np.unique(column[~np.isnan(column)])
            if is_unordered:
                columns.append(self._random.choice(seen, _DRAWS))
            else:
                columns.append(self._random.uniform(seen[0], seen[-1], _DRAWS))
        return np.array(columns).T


def _predict(model: Posterior, points: Array) -> Array:
    return model.predict(np.nan_to_num(points, nan=INACTIVE), np.zeros(len(points)))[0]
