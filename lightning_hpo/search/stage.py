"""A rung's results at one moment, as the rank model's targets, and what it has fitted to them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lightning_hpo.samplers.gaussian_process import Array, Posterior
from lightning_hpo.samplers.ranks import normal_scores, representative
from lightning_hpo.search.model import Prediction

_FEWEST_FOR_A_SCALE = 4
_HALF_NORMAL_MEAN = math.sqrt(2 / math.pi)


@dataclass(frozen=True)
class Link:
    """A rung's scores, given the configuration and the standardised score at the rung before."""

    posterior: Posterior
    centre: float = 0.0
    spread: float = 1.0


class Stage:
    def __init__(self, ranking: Sequence[tuple[float, int]]) -> None:
        self.ranking = list(ranking)
        self.modelled = [ranking[place][1] for place in representative(len(ranking))]
        self.pending: list[int] = []  # on their way here from the rung before
        self.trust = 1.0  # from 0 to 1: how much of the order is expected to survive that way
        self.link: Link | None = None
        self.predicted: tuple[Sequence[int], Prediction] | None = None  # the last asked
        self._marks = np.array([mark for mark, _ in ranking])
        self._median = float(self._marks[len(ranking) // 2])
        with np.errstate(over="ignore", invalid="ignore"):
            leads = self._median - self._marks[: (len(ranking) + 1) // 2]
            self._deviation = float(leads.mean()) / _HALF_NORMAL_MEAN

    def scores(self, marks: Array, value_share: float) -> Array:
        """Normal scores of the ranks. In the better half, the size of a lead counts too."""
        scores = normal_scores(self._marks, marks)
        if len(self._marks) >= _FEWEST_FOR_A_SCALE and 0 < self._deviation < math.inf:
            good = scores < 0
            leads = (marks[good] - self._median) / self._deviation
            scores[good] += value_share * (leads - scores[good])
        return scores
