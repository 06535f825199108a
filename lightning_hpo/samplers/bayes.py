"""Bayesian optimisation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from lightning_hpo.core.trial import Trial
from lightning_hpo.samplers.base import Goal, Guide
from lightning_hpo.samplers.gaussian_process import Array
from lightning_hpo.samplers.hypervolume import best_rows
from lightning_hpo.samplers.learning import LearningSampler
from lightning_hpo.samplers.points import edge_penalty, near_and_far, next_to_failure, spread
from lightning_hpo.samplers.regression import MOST_MODELLED, Regression, predict, standardised
from lightning_hpo.space import Parameters

_OPENING = 5  # full runs spread over the space before the model is asked
_FAVOURITES = 5


class BayesSampler(LearningSampler):
    """Proposes where a Gaussian process expects most.

    In a study that cuts trials short, it follows the study's model of their curves instead,
    unless it was given scores beforehand.
    """

    takes_a_guide = True

    def __init__(
        self,
        goal: Goal,
        parameters: Parameters,
        num_samples: int | None = 10,
        seed: int | None = None,
    ) -> None:
        super().__init__(goal, parameters, num_samples, seed)
        self._regression = Regression(self.space)
        self._guide: Guide | None = None

    def accept_guide(self, guide: Guide) -> None:
        if self._guide is not None or not len(self.history):
            self._guide = guide

    def trial_placed(self, trial: Trial, before: Mapping[str, Any] | None) -> None:
        super().trial_placed(trial, before)
        self.drawn = max(self.drawn, trial.id + 1)  # the user's own configuration counts too

    def _candidates(self, generator: np.random.Generator) -> Array:
        if self._guide is not None:
            return self._guide(self._seed, generator)
        history = self.history
        if history.succeeded.sum() < 2 or max(self.drawn, len(history)) < _OPENING:
            return spread(self.space, self.drawn, _OPENING, self._seed, generator)
        rows = best_rows(history.losses, MOST_MODELLED)
        points, losses = history.points[rows], history.losses[rows]
        kernel = self._regression.kernel(history.points, history.losses[:, 0])
        candidates = near_and_far(self.space, points[best_rows(losses, _FAVOURITES)], generator)
        known = np.vstack([points, history.pending[-MOST_MODELLED:]])
        mean, deviation = predict(kernel, known, standardised(losses)[:, 0], candidates)
        bound = mean - 1.5 * deviation + edge_penalty(self.space, candidates)
        return candidates[np.lexsort((bound, next_to_failure(candidates, points, losses[:, 0])))]
