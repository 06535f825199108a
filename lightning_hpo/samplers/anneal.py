"""Annealing, as in Hyperopt."""

from __future__ import annotations

import numpy as np

from lightning_hpo.core.checks import number
from lightning_hpo.samplers.base import Goal
from lightning_hpo.samplers.gaussian_process import Array
from lightning_hpo.samplers.learning import LearningSampler
from lightning_hpo.space import Parameters


class AnnealSampler(LearningSampler):
    """Draws near a good trial, in a window that shrinks as results come in.

    Args:
        avg_best_idx: The mean rank of the trial to draw near; 1 is always the best.
        shrink_coef: After n results, the window is 1 / (1 + n × shrink_coef) of each range.
    """

    def __init__(
        self,
        goal: Goal,
        parameters: Parameters,
        num_samples: int | None = 10,
        seed: int | None = None,
        avg_best_idx: float = 2.0,
        shrink_coef: float = 0.1,
    ) -> None:
        super().__init__(goal, parameters, num_samples, seed)
        self.avg_best_idx = number(avg_best_idx, "avg_best_idx", least=1)
        self.shrink_coef = number(shrink_coef, "shrink_coef", least=0)

    def _candidates(self, generator: np.random.Generator) -> list[Array]:
        history, anywhere = self.history, generator.random(len(self.space))
        ranking = history.losses[:, 0].argsort(kind="stable")[: history.succeeded.sum()]
        if not len(ranking):
            return [anywhere]
        chosen = ranking[min(generator.geometric(1 / self.avg_best_idx), len(ranking)) - 1]
        centre = history.points[chosen]
        width = 1 / (1 + self.shrink_coef * history.active[ranking].sum(axis=0))
        width = np.where(history.active[chosen], width, 1)
        near = (centre - width / 2).clip(0, 1 - width) + width * anywhere
        category = np.where(generator.random(len(centre)) < width, anywhere, centre)
        return [np.where(self.space.unordered, category, near)]
