"""Bayesian optimisation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_hpo.core.trial import Trial
from lightning_hpo.samplers.base import Goal, Guide
from lightning_hpo.samplers.gaussian_process import Array, Kernel
from lightning_hpo.samplers.learning import LearningSampler
from lightning_hpo.samplers.points import (
    around,
    edge_penalty,
    near_and_far,
    next_to_failure,
    spread,
)
from lightning_hpo.samplers.ranks import representative
from lightning_hpo.samplers.warped_process import WarpedProcess, tuned_kernel
from lightning_hpo.space import Parameters

_OPENING = 5  # full runs spread over the space before the model is asked
_FAVOURITES = 5
_REFINEMENTS = (0.1, 0.04, 0.015)  # how far each round looks from the best candidates so far
_KEPT, _NEIGHBOURS = 4, 24
_RETUNE_GROWTH = 1.15
_EDGE_DISCOUNT = 5  # turns the penalty on a bound into one on the logarithm of a gain


class BayesSampler(LearningSampler):
    """Proposes where a Gaussian process on the warped losses expects most improvement.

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
        self._tuned: tuple[int, Kernel] = 0, Kernel.usual(self.space.unordered)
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
        rows = _modelled(history.losses[:, 0])
        points, losses = history.points[rows], history.losses[rows, 0]
        pending = history.pending[representative(len(history.pending))]
        process = WarpedProcess(self._kernel(), np.vstack([points, pending]), losses)

        def worth(candidates: Array) -> Array:
            gain = process.expected_improvement(candidates)
            gain *= np.exp(-_EDGE_DISCOUNT * edge_penalty(self.space, candidates))
            return np.where(next_to_failure(candidates, points, losses), -1 / (1 + gain), gain)

        candidates = near_and_far(self.space, points[:_FAVOURITES], generator)
        worths = worth(candidates)
        for reach in _REFINEMENTS:
            centres = np.vstack([candidates[(-worths).argsort()[:_KEPT]], points[:1]])
            near = around(self.space, centres.repeat(_NEIGHBOURS, 0), np.array(reach), generator)
            near = self.space.snap(near)
            candidates, worths = np.vstack([candidates, near]), np.append(worths, worth(near))
        return candidates[(-worths).argsort()]

    def _kernel(self) -> Kernel:
        """Tuned again at fixed counts, so that it does not depend on when it was asked for."""
        count, due = 0, float(_OPENING)
        while due <= len(self.history):
            count, due = int(due), due * _RETUNE_GROWTH
        losses = self.history.losses[:count, 0]
        if count != self._tuned[0] and np.isfinite(losses).sum() > 1:
            rows = _modelled(losses)
            points = self.history.points[rows]
            self._tuned = count, tuned_kernel(self.space.unordered, points, losses[rows])
        return self._tuned[1]


def _modelled(losses: Array) -> NDArray[np.intp]:
    """The rows to model, best first."""
    return losses.argsort(kind="stable")[representative(len(losses))]
