"""Bayesian optimisation on ranks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lightning_hpo.samplers.base import Goal
from lightning_hpo.samplers.gaussian_process import Array
from lightning_hpo.samplers.learning import LearningSampler
from lightning_hpo.samplers.points import edge_penalty, near_and_far, spread
from lightning_hpo.samplers.surrogate import Results, Surrogate
from lightning_hpo.space import Parameters

_OPENING = 5  # full runs spread over the space before the model is asked
_FAVOURITES = 5
_MOST_OPTIMISM, _SAMPLES_AT_MOST_OPTIMISM = 2.4, 12  # in standard deviations; then it falls


class BayesSampler(LearningSampler):
    """Proposes where a Gaussian process's optimistic bound on the rank is best."""

    def __init__(
        self,
        goal: Goal,
        parameters: Parameters,
        num_samples: int | None = 10,
        seed: int | None = None,
    ) -> None:
        super().__init__(goal, parameters, num_samples, seed)
        self._surrogate = Surrogate(self.space)

    @property
    def has_scores(self) -> bool:
        return len(self.history) > 0

    def skip(self, count: int) -> None:
        super().skip(count)
        self._surrogate = Surrogate(self.space)

    def propose(self, surrogate: Surrogate, opening: int = _OPENING) -> dict[str, Any]:
        """The next sample by a study's own model, which also knows the partial runs."""
        self._require_unfinished()
        sample = self._take(self._by_model(surrogate, opening, self._generator(1, self.drawn)))
        self.drawn += 1
        return sample

    def _candidates(self, generator: np.random.Generator) -> Array:
        history, surrogate = self.history, self._surrogate
        ranking = sorted((loss, run) for run, loss in enumerate(history.losses[:, 0].tolist()))
        surrogate.points = [*history.points, *history.pending]
        surrogate.update([Results(ranking, list(range(len(history), len(surrogate.points))))])
        return self._by_model(surrogate, _OPENING, generator)

    def _by_model(
        self, surrogate: Surrogate, opening: int, generator: np.random.Generator
    ) -> Array:
        ranking = surrogate.ranking(0)
        is_blind = len(ranking) < 2 or ranking[1][0] == math.inf
        if is_blind or max(self.drawn, len(ranking)) < opening:
            return spread(self.space, self.drawn, opening, self._seed, generator)
        candidates = near_and_far(self.space, surrogate.favourites(_FAVOURITES), generator)
        mean, deviation = surrogate.predict_new(candidates)
        optimism = _MOST_OPTIMISM / math.sqrt(max(self.drawn / _SAMPLES_AT_MOST_OPTIMISM, 1))
        bound = mean - optimism * deviation + edge_penalty(self.space, candidates)
        return candidates[np.lexsort((bound, surrogate.next_to_failure(candidates)))]
