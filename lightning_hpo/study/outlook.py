"""What the trials so far say about how others will end."""

from __future__ import annotations

import math

import numpy as np

from lightning_hpo.assessors.ladder import Ladder
from lightning_hpo.core.trial import Trial
from lightning_hpo.samplers.surrogate import USUAL_SLOPE, Results, Surrogate
from lightning_hpo.space import Space

_OPENING = 12  # runs to compare before any is promoted
_FEWEST_IN_OPENING = 4
_GAIN_THAT_HALVES_TRUST = 4.0  # in units of the best run's lead over the median one


class Outlook:
    """Joins the ladder's results and the trials' configurations in a surrogate."""

    def __init__(self, ladder: Ladder, space: Space) -> None:
        self._ladder, self._space = ladder, space
        self._surrogate = Surrogate(self._space)

    @property
    def opening(self) -> int:
        """How many trials to spread over the space at first; fewer where a look is dear."""
        in_one_training = round(1 / self._ladder.rungs[0].fraction)
        return min(max(in_one_training, _FEWEST_IN_OPENING), _OPENING)

    def place(self, trial: Trial) -> None:
        points = self._surrogate.points
        if trial.id == len(points):
            points.append(np.full(len(self._space), 0.5))
        if trial.parameters in self._space:
            points[trial.id] = self._space.encode(trial.parameters)

    def surrogate(self) -> Surrogate:
        """Brought up to date with the ladder."""
        pending = self._ladder.approaching()
        self._surrogate.update(
            [
                Results(rung.passed, pending[level], self._trust(level - 1, level) if level else 1)
                for level, rung in enumerate(self._ladder.rungs)
            ]
        )
        return self._surrogate

    def reliabilities(self) -> list[float]:
        """For each rung but the last, from 0 to 1: how well its order foretells the final one."""
        surrogate, rungs = self.surrogate(), self._ladder.rungs
        highest = max((level for level, rung in enumerate(rungs) if rung.passed), default=0)
        found, weakest_link = [], 1.0
        for level in reversed(range(len(rungs) - 1)):
            weakest_link = min(weakest_link, max(surrogate.slope(level + 1) / USUAL_SLOPE, 0))
            found.append(weakest_link * self._trust(level, highest))
        return found[::-1]

    def _trust(self, level: int, later: int) -> float:
        """A lead means little if the gain still to come dwarfs it.

        This shows a warm-up or a late learning-rate drop after a single run has gone through it,
        long before the ranks could.
        """
        here, there = self._ladder.rungs[level].passed, self._ladder.rungs[later].passed
        if len(here) < 2 or not there:  # one run, such as the user's own, has no lead to measure
            return 1.0
        lead, gain = here[len(here) // 2][0] - here[0][0], here[0][0] - there[0][0]
        if not (gain > 0 and math.isfinite(lead)):
            return 1.0
        return (lead / math.hypot(lead, gain / _GAIN_THAT_HALVES_TRUST)) ** 2
