"""Multi-objective CMA-ES (Voß, Hansen and Igel 2010), with offspring screened by a model."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from lightning_hpo.core.checks import integer, number
from lightning_hpo.samplers.base import Goal
from lightning_hpo.samplers.gaussian_process import Array
from lightning_hpo.samplers.hypervolume import Volume, best_rows, undominated
from lightning_hpo.samplers.learning import LearningSampler
from lightning_hpo.samplers.points import spread
from lightning_hpo.samplers.regression import MOST_MODELLED, Regression, predict, standardised
from lightning_hpo.space import Parameters

_OPENING = 8  # trials spread over the space, from which the first parents come
_OPTIMISM = 0.5  # in standard deviations
_WIDEST_STEP = 0.3  # of each range; wider steps only land on the bounds
# The paper's constants.
_TARGET_SUCCESS = 1 / (5 + math.sqrt(1 / 2))
_SUCCESS_SMOOTHING = _TARGET_SUCCESS / (2 + _TARGET_SUCCESS)
_HIGH_SUCCESS = 0.44


@dataclass(frozen=True)
class _Strategy:
    """The Gaussian from which one member of the population draws its offspring."""

    sigma: float
    covariance: Array
    path: Array
    success_rate: float = _TARGET_SUCCESS

    def after(self, succeeded: bool) -> _Strategy:
        rate = self.success_rate + _SUCCESS_SMOOTHING * (succeeded - self.success_rate)
        damping = 1 + len(self.path) / 2
        sigma = self.sigma * math.exp((rate - _TARGET_SUCCESS) / (1 - _TARGET_SUCCESS) / damping)
        return replace(self, sigma=min(max(sigma, 1e-6), _WIDEST_STEP), success_rate=rate)

    def stretched(self, step: Array) -> _Strategy:
        """Along a step that succeeded, in units of sigma."""
        fading, learning = 2 / (len(step) + 2), 2 / (len(step) ** 2 + 6)
        weight, path = fading * (2 - fading), (1 - fading) * self.path
        if self.success_rate < _HIGH_SUCCESS:
            path = path + math.sqrt(weight) * step
            news = np.outer(path, path)
        else:
            news = np.outer(path, path) + weight * self.covariance
        covariance = (1 - learning) * self.covariance + learning * news
        return replace(self, path=path, covariance=covariance + 1e-9 * np.eye(len(step)))

    def surprise(self, step: Array) -> float:
        """The negative log-density of a step, up to a constant."""
        scaled = self.sigma**2 * self.covariance
        return float(step @ np.linalg.solve(scaled, step) + np.linalg.slogdet(scaled)[1])


class MocmaesSampler(LearningSampler):
    """Evolves the Pareto front, one result at a time. With one goal, the front is the best trial.

    Each member of the front adapts its own step size and covariance, and an offspring succeeds if
    it joins the front. Evolution alone needs thousands of trials, so a Gaussian process for each
    goal picks, from many offspring, the one that may add most hypervolume.

    Args:
        population_size: A larger front is thinned to this size, by hypervolume.
        offspring: How many are drawn for each trial. With 1 there is no model.
        sigma: The first standard deviation, as a share of each range.
    """

    takes_several_metrics = True

    def __init__(
        self,
        goal: Goal,
        parameters: Parameters,
        num_samples: int | None = 10,
        seed: int | None = None,
        population_size: int = 20,
        offspring: int = 256,
        sigma: float = 0.2,
    ) -> None:
        super().__init__(goal, parameters, num_samples, seed)
        self.population_size = integer(population_size, "population_size", least=1)
        self.offspring = integer(offspring, "offspring", least=1)
        self.sigma = number(sigma, "sigma", least=0.001, most=_WIDEST_STEP)
        self._numeric = ~self.space.unordered
        self._population: dict[int, _Strategy] = {}  # by row of the history
        self._told = 0
        self._models = [Regression(self.space) for _ in range(1 + len(self.other_goals))]

    def _candidates(self, generator: np.random.Generator) -> Array:
        history = self.history
        for row in range(self._told, len(history)):
            self._select(row)
        self._told = len(history)
        if history.succeeded.sum() < 2 or max(self.drawn, len(history)) < _OPENING:
            return spread(self.space, self.drawn, _OPENING, self._seed, generator)
        offspring = self.space.snap(self._breed(generator))
        return offspring if self.offspring == 1 else offspring[np.argsort(-self._gains(offspring))]

    def _select(self, child: int) -> None:
        """Let a result compete for a place, and adapt its strategy and its parent's."""
        population, losses, dims = self._population, self.history.losses, self._numeric.sum()
        rivals = np.array([*population, child])
        is_tied = (losses[rivals[:-1]] == losses[child]).all(axis=1).any()
        front = rivals[:-1] if is_tied else rivals[undominated(losses[rivals])]
        survivors = front[best_rows(losses[front], self.population_size)].tolist()
        if child < _OPENING or not population:
            population[child] = _Strategy(self.sigma, np.eye(dims), np.zeros(dims))
        else:
            # Inferred rather than remembered, since a result may be revised or from an earlier run.
            steps = {row: self._step(row, child) for row in population}
            parent = min(steps, key=lambda row: population[row].surprise(steps[row]))
            step = steps[parent] / population[parent].sigma
            # A far-off result must not swamp the covariance (Hansen 2011).
            step *= min(1, 2 * math.sqrt(dims) / max(float(np.linalg.norm(step)), 1e-9))
            population[parent] = population[parent].after(child in survivors)
            population[child] = population[parent].stretched(step)
        self._population = {row: population[row] for row in survivors}

    def _step(self, parent: int, child: int) -> Array:
        points, active = self.history.points, self.history.active
        step = np.where(active[parent] & active[child], points[child] - points[parent], 0)
        return np.asarray(step[self._numeric])

    def _breed(self, generator: np.random.Generator) -> Array:
        parents = generator.choice(list(self._population), self.offspring)
        points, numeric = self.history.points[parents], self._numeric
        steps = generator.normal(size=(self.offspring, numeric.sum()))
        for row, strategy in self._population.items():
            root = strategy.sigma * np.linalg.cholesky(strategy.covariance)
            steps[parents == row] = steps[parents == row] @ root.T
        if self.offspring > 1:  # a model can tell which few numbers are worth changing
            steps *= generator.random(steps.shape) < generator.random((self.offspring, 1))
        points[:, numeric] = (points[:, numeric] + steps).clip(0, 1)
        mutates = ~numeric & (generator.random(points.shape) < 1 / max(len(self.space), 2))
        is_redrawn = mutates | ~self.history.active[parents]
        return np.asarray(np.where(is_redrawn, generator.random(points.shape), points))

    def _gains(self, offspring: Array) -> Array:
        """Pending trials count at their predicted losses."""
        history, pending = self.history, self.history.pending[-MOST_MODELLED:]
        targets = standardised(history.losses)
        newest = (row for row in reversed(range(len(history))) if row not in self._population)
        rows = [*self._population, *newest][:MOST_MODELLED]
        points, asked = np.vstack([history.points[rows], pending]), np.vstack([pending, offspring])
        means, deviations = np.empty((2, len(asked), len(self._models)))
        for goal, model in enumerate(self._models):
            kernel = model.kernel(history.points, history.losses[:, goal])
            predicted = predict(kernel, points, targets[rows, goal], asked)
            means[:, goal], deviations[:, goal] = predicted
        volume = Volume(np.vstack([targets[history.succeeded], means[: len(pending)]]))
        return volume.gains((means - _OPTIMISM * deviations)[len(pending) :])
