"""Predicts a configuration's final rank from everyone's ranks along the way."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from lightning_hpo.samplers.gaussian_process import Array, Kernel, Posterior, Prior, one_thread
from lightning_hpo.space import Space

USUAL_SLOPE = 0.75  # of a rung's scores on those of the rung before
_MOST_MODELLED = 96  # at each rung, since the cost is cubic in the points
_FEWEST_TO_TUNE = 5
_RETUNE_GROWTH = 1.4

_normal_quantile = functools.lru_cache(4096)(NormalDist().inv_cdf)


class Results(NamedTuple):
    """What is known at one rung. Runs are named by the index of their point."""

    ranking: list[tuple[float, int]]  # (loss, run), best first
    pending: list[int]  # on their way here from the rung before
    trust: float = 1.0  # from 0 to 1: how much of the order is expected to survive that way


class Stage:
    """The runs at a rung, with their ranks as normal scores. Ties share their middle rank."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self._losses = np.array([loss for loss, _ in results.ranking])
        self._loss_of = {run: loss for loss, run in results.ranking}
        self.link: Link | None = None
        self.predicted: tuple[Sequence[int], tuple[Array, Array]] | None = None  # the last asked

    def scores(self, runs: Sequence[int]) -> Array:
        losses = [self._loss_of[run] for run in runs]
        ranks = self._losses.searchsorted(losses) + self._losses.searchsorted(losses, "right")
        return np.array(list(map(_normal_quantile, (ranks / (2 * len(self._losses))).tolist())))

    def modelled(self) -> list[int]:
        """The best runs, and an even spread of the rest."""
        ranking, half = self.results.ranking, _MOST_MODELLED // 2
        if len(ranking) <= _MOST_MODELLED:
            return [run for _, run in ranking]
        spread = np.linspace(half, len(ranking) - 1, half).astype(int).tolist()
        return [ranking[place][1] for place in (*range(half), *spread)]


@dataclass(frozen=True)
class Link:
    """A rung's scores, given the configuration and the standardised score at the rung before."""

    posterior: Posterior
    centre: float = 0.0
    spread: float = 1.0


class Surrogate:
    """A chain of Gaussian processes, one for each rung (after Kennedy and O'Hagan 2000).

    The first maps a configuration to its score at the first rung. Each later one learns from the
    promoted runs how much of that score carries over, and which configurations gain or lose on
    the way. So a slow start stops counting against a region once its runs are seen to catch up.
    Scores come from ranks: the metric's scale does not matter, and a failure is just the worst.
    """

    def __init__(self, space: Space) -> None:
        self.points: list[Array] = []
        self._usual = self._tuned = Kernel.usual(space.unordered)
        self._tuned_on = 0
        self._stages: list[Stage] = []

    def update(self, rungs: Sequence[Results]) -> None:
        """Take in the results, and keep the fits that they leave valid."""
        known, self._stages = self._stages, []
        earlier_changed = False
        for level, results in enumerate(rungs):
            if not results.ranking:
                break
            changed = level >= len(known) or known[level].results.ranking != results.ranking
            if changed:
                stage = Stage(results._replace(ranking=list(results.ranking)))
            else:
                stage = known[level]
                if earlier_changed or stage.results[1:] != results[1:]:
                    stage.results, stage.link = results._replace(ranking=stage.results[0]), None
            self._stages.append(stage)
            earlier_changed = changed
        outdated = len(self._stages) != len(known)
        for stage in reversed(self._stages):
            if outdated:
                stage.predicted = None
            outdated |= stage.link is None

    def ranking(self, level: int) -> list[tuple[float, int]]:
        return self._stages[level].results.ranking if level < len(self._stages) else []

    def favourites(self, count: int) -> Array:
        """The points of the best runs, taking each rung's first before any rung's second."""
        rankings = [stage.results.ranking[:count] for stage in reversed(self._stages)]
        runs = (each[place][1] for place in range(count) for each in rankings if place < len(each))
        return self._points_of(list(dict.fromkeys(runs))[:count])

    def next_to_failure(self, points: Array) -> Any:
        """Whether the nearest run to each point failed before the first rung.

        Later rungs know nothing of such a region, and an optimistic bound would favour it for that.
        """
        runs = self._stages[0].modelled()
        failed = {run for loss, run in self.ranking(0) if loss == math.inf}
        if not failed:
            return np.zeros(len(points), dtype=bool)
        distances = ((points[:, None] - self._points_of(runs)) ** 2).sum(axis=2)
        return np.array([run in failed for run in runs])[distances.argmin(axis=1)]

    def slope(self, level: int) -> float:
        """How much of a lead at the rung before is left at this one."""
        if level >= len(self._stages):
            return USUAL_SLOPE
        return self._link(level).posterior.slope

    def predict_new(self, points: Array) -> tuple[Array, Array]:
        """The mean and standard deviation of the score at the highest rung that has results."""
        return self._predict(0, points, np.zeros(len(points)), with_noise=False)

    def predict_runs(self, level: int, runs: Sequence[int]) -> tuple[Array, Array]:
        """The same, for runs that go on from the rung at `level`."""
        stage = self._stages[level]
        if stage.predicted is None or stage.predicted[0] != runs:
            points, scores = self._points_of(runs), stage.scores(runs)
            stage.predicted = runs, self._predict(level + 1, points, scores, with_noise=True)
        return stage.predicted[1]

    def _predict(
        self, first: int, points: Array, mean: Array, with_noise: bool
    ) -> tuple[Array, Array]:
        variance = np.zeros(len(points))
        with one_thread():
            for level in range(first, len(self._stages)):
                link = self._link(level)
                fit = link.posterior
                mean, added = fit.predict(points, (mean - link.centre) / link.spread)
                variance *= (fit.slope**2 + fit.slope_variance) / link.spread**2
                variance += (fit.amplitude if level else 1) * (added + with_noise * fit.noise)
        return mean, np.sqrt(variance)

    def _link(self, level: int) -> Link:
        stage = self._stages[level]
        if stage.link is None:
            runs = stage.modelled()
            targets = stage.scores(runs)
            runs += stage.results.pending[-_MOST_MODELLED:]
            with one_thread():
                stage.link = (
                    self._fit_later(level, runs, targets)
                    if level
                    else self._fit_first(runs, targets)
                )
        return stage.link

    def _fit_first(self, runs: list[int], targets: Array) -> Link:
        points = self._points_of(runs)
        return Link(Posterior(self._kernel(), Prior(), points, np.zeros(len(runs)), targets))

    def _fit_later(self, level: int, runs: list[int], targets: Array) -> Link:
        earlier, known = self._stages[level - 1].scores(runs), len(targets)
        centre = float(earlier[:known].mean())
        # Padded as if by four more runs, because the first few promoted are close together.
        spread = math.sqrt((((earlier[:known] - centre) ** 2).sum() + 2) / (known + 4))
        doubt = 1 - self._stages[level].results.trust
        # The less the order is trusted, the more of the outcome is left to the configuration.
        prior = Prior(
            variance=0.45 + 0.5 * doubt,
            offset_variance=0.3,
            slope=USUAL_SLOPE * (1 - 0.7 * doubt),
            slope_variance=0.1 + 0.3 * doubt,
        )
        # Too few runs get here to tune on, and what matters late may not show at the first rung.
        kernel = replace(self._usual, scales=np.sqrt(self._kernel().scales * self._usual.scales))
        points, covariates = self._points_of(runs), (earlier - centre) / spread
        return Link(Posterior(kernel, prior, points, covariates, targets), centre, spread)

    def _kernel(self) -> Kernel:
        """Tuned on the first rung."""
        stage = self._stages[0]
        count = len(stage.results.ranking)
        if count >= max(_FEWEST_TO_TUNE, self._tuned_on * _RETUNE_GROWTH):
            runs = stage.modelled()
            self._tuned = self._usual.tuned(self._points_of(runs), stage.scores(runs))
            self._tuned_on = count
        return self._tuned

    def _points_of(self, runs: Sequence[int]) -> Array:
        return np.array([self.points[run] for run in runs])
