"""AutoNE (Tu et al. 2019): tune on samples of the data, and transfer to the whole."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lightning_hpo.core.checks import integer, number
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.samplers.base import Goal, SubsamplingSampler
from lightning_hpo.samplers.gaussian_process import Array, Kernel, Prior, one_thread
from lightning_hpo.samplers.history import History
from lightning_hpo.samplers.hypervolume import best_rows
from lightning_hpo.samplers.learning import LearningSampler
from lightning_hpo.samplers.points import edge_penalty, near_and_far, spread
from lightning_hpo.samplers.ranks import normal_scores, representative
from lightning_hpo.samplers.regression import predict
from lightning_hpo.space import Parameters, Space

_MOST_OF_BUDGET = 1 / 3  # for the trials on fractions
_LEAST_OPENING, _MOST_OPENING = 4, 8  # otherwise one more trial than there are dimensions
_FAVOURITES = 3  # from each of the two largest data sets
_DATA_SCALE = 2  # times the greatest distance between descriptors: a correlation of 0.83 or more
_OPTIMISM = 2.576  # in standard deviations, as in the paper
_PRIOR = Prior(variance=2)  # 1 for each of the kernel's two terms


@dataclass(frozen=True, eq=False)
class _ProductKernel(Kernel):
    """A point's last entry numbers its data set, and `likeness` is the kernel between those."""

    likeness: Array = field(kw_only=True)

    @classmethod
    def fitted(cls, space: Space, points: Array, targets: Array, likeness: Array) -> Kernel:
        """The length scales are tuned on the differences within each data set."""
        sets = points[:, -1].astype(int)
        levels = np.bincount(sets, targets) / np.maximum(np.bincount(sets), 1)
        within = targets - levels[sets]
        tuned = Kernel.usual(space.unordered).tuned(points[:, :-1], within / (within.std() or 1))
        return cls(tuned.unordered, tuned.scales, tuned.noise, likeness=likeness)

    def __call__(self, first: Array, second: Array) -> Array:
        sets = np.ix_(first[:, -1].astype(int), second[:, -1].astype(int))
        own_level = sets[0] == sets[1]  # less data is worse, whatever the configuration
        product = super().__call__(first[:, :-1], second[:, :-1]) * self.likeness[sets]
        return np.asarray((product + own_level) / 2)


class AutoneSampler(LearningSampler, SubsamplingSampler):
    """One Gaussian process predicts the loss from the configuration and a descriptor of the data.

    `num_samples` counts the trials on all the data, and `sample` and `update` deal only in those.

    Args:
        fractions: Of the training data, tried in this order before any trial gets all of it.
        sub_evals: Trials on each fraction; fewer if they would take over a third of the budget.
        descriptor: Describes the sample with a given fraction, or all the data for 1, as a vector.
        fraction_parameter: The argument through which the user's own code takes the fraction.
    """

    def __init__(
        self,
        goal: Goal,
        parameters: Parameters,
        num_samples: int | None = 10,
        seed: int | None = None,
        fractions: Sequence[float] = (0.05, 0.15),
        sub_evals: int = 12,
        descriptor: Callable[[float], ArrayLike] | None = None,
        fraction_parameter: str | None = None,
    ) -> None:
        super().__init__(goal, parameters, num_samples, seed)
        given = fractions if isinstance(fractions, (list, tuple, np.ndarray)) else [fractions]
        self.fractions = tuple(number(each, "fractions") for each in given)
        is_distinct = len(set(self.fractions)) == len(self.fractions)
        if not (is_distinct and all(0 < each < 1 for each in self.fractions)):
            problem = f"expected different numbers above 0 and below 1, got {fractions!r}."
            raise ConfigError(problem, ("fractions",))
        self.sub_evals = integer(sub_evals, "sub_evals", least=0)
        if descriptor is not None and not callable(descriptor):
            problem = f"expected a function from a fraction to a vector, got {descriptor!r}."
            raise ConfigError(problem, ("descriptor",))
        self.descriptor = descriptor
        if not isinstance(fraction_parameter, (str, type(None))):
            problem = f"expected a name such as data.fraction, got {fraction_parameter!r}."
            raise ConfigError(problem, ("fraction_parameter",))
        self.fraction_parameter = fraction_parameter
        self._histories = {1.0: self.history}
        self._drawn_on_parts: Counter[float] = Counter()
        self._descriptors: dict[float, Array] = {}

    def history_at(self, fraction: float) -> History:
        return self._histories.setdefault(fraction, History(self.space))

    def sample_with_fraction(self) -> tuple[dict[str, Any], float]:
        self._require_unfinished()
        due = [each for each in self.fractions if self._drawn_on_parts[each] < self._quota()]
        if self.drawn or not due:
            return self.sample(), 1.0
        generator = self._generator(2, self._drawn_on_parts.total())
        with one_thread():
            candidates = self._candidates(generator, due[0])
        self._drawn_on_parts[due[0]] += 1
        return self._take(self._or_nearby(candidates, generator), due[0]), due[0]

    def update_with_fraction(
        self, sampled_parameters: dict[str, Any], metric_score: float, fraction: float
    ) -> None:
        self.history_at(fraction).record(sampled_parameters, self._as_losses(metric_score))

    def skip(self, count: int) -> None:
        """`count` includes the trials on fractions."""
        planned = [each for each in self.fractions for _ in range(self._quota())]
        self.skip_with_fractions((planned + [1.0] * count)[:count])

    def skip_with_fractions(self, fractions: Sequence[float]) -> None:
        self._drawn_on_parts = Counter(each for each in fractions if each < 1)
        self.drawn = len(fractions) - self._drawn_on_parts.total()
        for history in self._histories.values():
            history.keep_only_results()

    def _quota(self) -> int:
        """The trials on each fraction."""
        count = min(self.sub_evals, self.space.size or self.sub_evals)
        if self.budget is None or not self.fractions:
            return count
        spare = min(_MOST_OF_BUDGET * self.budget, self.budget - 1)
        return min(count, math.floor(round(spare / sum(self.fractions), 9)))

    def _candidates(self, generator: np.random.Generator, fraction: float = 1.0) -> Array:
        fractions = sorted({fraction, *self._histories})
        histories = list(map(self.history_at, fractions))
        index = self.drawn + self._drawn_on_parts.total()
        opening = min(max(len(self.space) + 1, _LEAST_OPENING), _MOST_OPENING)
        scored = sum(each.succeeded.sum() for each in histories)
        if scored < 2 or max(index, scored) < opening:
            return spread(self.space, index, opening, self._seed, generator)
        best = [
            each.points[best_rows(each.losses, _FAVOURITES)]
            for each in histories
            if each.succeeded.any()
        ]
        candidates = near_and_far(self.space, np.vstack(best[-2:]), generator)
        points, targets = _ranked(histories)
        kernel = _ProductKernel.fitted(self.space, points, targets, self._likeness(fractions))
        pending = (_tagged(each.pending, place) for place, each in enumerate(histories))
        asked = _tagged(candidates, fractions.index(fraction))
        mean, deviation = predict(kernel, np.vstack([points, *pending]), targets, asked, _PRIOR)
        bound = mean - _OPTIMISM * deviation + edge_penalty(self.space, candidates)
        return candidates[bound.argsort()]

    def _likeness(self, fractions: Sequence[float]) -> Array:
        """Only the ratios of the descriptors' distances count, so their unit does not matter."""
        for fraction in fractions:
            if fraction not in self._descriptors:  # a user's may be dear
                self._descriptors[fraction] = self._describe(fraction)
        vectors = np.array([self._descriptors[each] for each in fractions])
        vectors -= vectors.mean(axis=0)
        furthest = np.linalg.norm(vectors[:, None] - vectors, axis=2).max() or 1
        scales = np.full(vectors.shape[1], _DATA_SCALE * furthest)
        return Kernel(np.zeros(len(scales), bool), scales)(vectors, vectors)

    def _describe(self, fraction: float) -> Array:
        given = (self.descriptor or math.log)(fraction)
        with suppress(TypeError, ValueError):
            vector = np.ravel(np.asarray(given, float))
            lengths = {len(each) for each in (vector, *self._descriptors.values())}
            if len(lengths) == 1 and np.isfinite(vector).all():
                return vector
        problem = f"must give as many finite numbers for every fraction; {fraction} gave {given!r}."
        raise ConfigError(problem, ("descriptor",))


def _ranked(histories: Sequence[History]) -> tuple[Array, Array]:
    """The points to model, tagged with their data set, and the normal scores of their ranks."""
    points = np.vstack([_tagged(each.points, place) for place, each in enumerate(histories)])
    losses = np.concatenate([each.losses[:, 0] for each in histories])
    order = losses.argsort(kind="stable")
    rows = order[representative(len(order))]
    return points[rows], normal_scores(losses[order], losses[rows])


def _tagged(points: Array, data_set: int) -> Array:
    return np.column_stack([points, np.full(len(points), data_set)])
