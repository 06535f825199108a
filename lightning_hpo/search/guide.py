"""Which new configuration the default search would like to try."""

from __future__ import annotations

import math

import numpy as np

from lightning_hpo.samplers.gaussian_process import Array
from lightning_hpo.samplers.points import edge_penalty, near_and_far, next_to_failure, spread
from lightning_hpo.samplers.ranks import representative
from lightning_hpo.search.costs import CostModel
from lightning_hpo.search.ladder import Ladder
from lightning_hpo.search.model import OutcomeModel
from lightning_hpo.search.rungs import opening_size
from lightning_hpo.search.settings import SearchSettings
from lightning_hpo.space import Space


class ModelGuide:
    """Orders candidates by an optimistic bound on how they would end."""

    def __init__(
        self,
        ladder: Ladder,
        model: OutcomeModel,
        costs: CostModel,
        space: Space,
        settings: SearchSettings,
    ) -> None:
        self._ladder, self._model, self._space, self._settings = ladder, model, space, settings
        self._costs = costs

    def __call__(self, seed: int, generator: np.random.Generator) -> Array:
        ladder, space, settings = self._ladder, self._space, self._settings
        count = len(ladder.curves)
        opening = opening_size(ladder.rungs[ladder.entry].fraction, settings)
        if not self._model.can_predict or (count < opening and not self._model.is_warm):
            return spread(space, count, opening, seed, generator, settings.margin)
        candidates = near_and_far(
            space, self._model.favourites(settings.favourites), generator, settings.reach
        )
        optimism = settings.proposal_optimism / math.sqrt(
            max(count / settings.full_optimism_until, 1)
        )
        bound = self._model.predict_new(candidates).optimistic(optimism)
        bound += edge_penalty(space, candidates)
        bound += self._costs.of_new(candidates)
        return candidates[np.lexsort((bound, self._next_to_failure(candidates)))]

    def _next_to_failure(self, candidates: Array) -> Array:
        """Later rungs know nothing of a region that fails, so optimism would favour it."""
        ranking = self._ladder.rungs[self._ladder.entry].passed
        if not ranking or ranking[-1][0] < math.inf:
            return np.zeros(len(candidates))
        sample = [ranking[place] for place in representative(len(ranking))]
        points = np.array([self._ladder.curves[index].point for _, index in sample])
        return next_to_failure(candidates, points, np.array([mark for mark, _ in sample]))
