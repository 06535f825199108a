"""The covariance matrix adaptation evolution strategy (Hansen 2016), from the `cmaes` package."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lightning_hpo.core.checks import integer, number
from lightning_hpo.samplers.base import Goal
from lightning_hpo.samplers.gaussian_process import Array
from lightning_hpo.samplers.hypervolume import best_rows
from lightning_hpo.samplers.learning import LearningSampler
from lightning_hpo.samplers.points import sizes_of
from lightning_hpo.space import Parameters

_PROBES = 32  # draws from which to judge the distribution's spread
_FURTHEST = 4  # in standard deviations: a result from further off would blow up the step size
_HUGE = 1e300  # stands for a failure, since the package subtracts losses


class CmaesSampler(LearningSampler):
    """Moves and shapes a Gaussian over the numbers, each time a population of results has come.

    A generation is whichever results come next, so no worker waits for a slow trial. Categories
    have no order to move along, and are inherited from good trials instead.

    Args:
        sigma: The first standard deviation, as a share of each range.
        population_size: By default 4 + 3 ln(the number of numeric dimensions).
    """

    def __init__(
        self,
        goal: Goal,
        parameters: Parameters,
        num_samples: int | None = 10,
        seed: int | None = None,
        sigma: float = 0.2,
        population_size: int | None = None,
    ) -> None:
        super().__init__(goal, parameters, num_samples, seed)
        self.sigma = number(sigma, "sigma", least=0.001, most=1)
        sizes = sizes_of(self.space)
        self._numeric = ~self.space.unordered & (sizes > 1)
        self._cells = 1 / sizes[self._numeric]
        if population_size is None:
            population_size = 4 + int(3 * math.log(max(len(self._cells), 1)))
        self.population_size = integer(population_size, "population_size", least=4)
        self._strategy: Any = None
        self._told = 0

    def _candidates(self, generator: np.random.Generator) -> list[Array]:
        point = self._categories(generator)
        if self._numeric.any():
            if self._strategy is None:
                self._start(np.full(len(self._cells), 0.5))
            while self._told + self.population_size <= len(self.history):
                self._evolve()
            point[self._numeric] = self._draw(1, generator)[0]
        return [point]

    def _categories(self, generator: np.random.Generator) -> Array:
        history, dims = self.history, np.arange(len(self.space))
        anywhere, chance = generator.random((2, len(dims)))
        if not (best := best_rows(history.losses, self.population_size // 2)):
            return np.asarray(anywhere)
        donors = generator.choice(best, len(dims))
        is_redrawn = chance < 1 / (1 + len(history) / self.population_size)
        is_inherited = history.active[donors, dims] & ~is_redrawn
        return np.asarray(np.where(is_inherited, history.points[donors, dims], anywhere))

    def _start(self, mean: Array) -> None:
        from cmaes import CMA

        bounds = np.tile([0.0, 1.0], (len(mean), 1))
        self._strategy = CMA(mean, self.sigma, bounds, population_size=self.population_size)

    def _draw(self, count: int, generator: np.random.Generator) -> Array:
        self._strategy.reseed_rng(generator.integers(2**32))
        return np.array([self._strategy.ask() for _ in range(count)])

    def _evolve(self) -> None:
        history, generator = self.history, self._generator(2, self._told)
        rows = slice(self._told, self._told + self.population_size)
        self._told = rows.stop
        points, active = history.points[rows, self._numeric], history.active[rows, self._numeric]
        probes = self._draw(max(_PROBES, self.population_size), generator)
        # Spread over its cell, an integer keeps enough variance to reach its neighbours.
        points = points + self._cells * generator.uniform(-0.5, 0.5, points.shape)
        points = np.where(active, points.clip(0, 1), probes[: len(points)])
        mean, reach = self._strategy.mean, _FURTHEST * probes.std(axis=0)
        losses = history.losses[rows, 0].clip(-_HUGE, _HUGE)
        self._strategy.tell(list(zip(points.clip(mean - reach, mean + reach), losses, strict=True)))
        if self._strategy.should_stop():
            self._start(generator.random(len(mean)))
