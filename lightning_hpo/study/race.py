"""Which configuration is worth another run.

Run k of every configuration has the same seed or fold, so its loss is taken to be

    loss[c, k] = quality[c] + difficulty[k] + noise,   noise ~ N(0, σ²).

Each configuration has runs 0 to n − 1. For such a staircase, least squares needs one pass: the
difficulty of run k is the mean by which it differs from its configurations' earlier runs, and the
scatter of those differences, each with variance σ² (1 + 1/k), gives σ.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from statistics import fmean

from lightning_hpo.core.goal import loss_sign
from lightning_hpo.core.student import t_quantile
from lightning_hpo.core.trial import State, Trial

_TO_MEASURE_NOISE = 3  # configurations that get a second run in any case
_WORTH_A_RUN = 0.9  # a one-sided level of confidence, at which a search drops a configuration
_CLEARLY_OUT = 0.975  # and at which a confirmation does


class Race:
    """Takes each configuration's first run. Those that may be repeated become the `entrants`."""

    def __init__(self, trials: Sequence[Trial], count: int) -> None:
        self._count = count
        entrants = [trial for trial in trials if trial.can_be_repeated]
        self._losses = {trial.id: _losses(trial) for trial in entrants}
        self._quality = {key: losses[0] for key, losses in self._losses.items()}
        squares, self._freedom = 0.0, 0
        for k in range(1, max(map(len, self._losses.values()), default=0)):
            moves = {c: row[k] - self._quality[c] for c, row in self._losses.items() if row[k:]}
            difficulty = fmean(moves.values())
            for key, move in moves.items():
                surprise = move - difficulty
                squares += surprise * surprise / (1 + 1 / k)
                self._quality[key] += surprise / (k + 1)
            self._freedom += len(moves) - 1
        self._noise = math.sqrt(squares / self._freedom) if self._freedom else math.inf
        self.entrants = sorted(entrants, key=lambda trial: self._quality[trial.id])

    def next_to_find_the_best(self, room: float) -> Trial | None:
        """The one whose mean over all runs could be lowest, until that one has had them all.

        After n of R runs the bound is quality − t σ sqrt(1/n − 1/R). `room` is the runs that are
        left, which must suffice to give the favourite all of its own.
        """
        entrants = [trial for trial in self.entrants if self._missing(trial) <= room]
        if not entrants:
            return None
        favourite = entrants[0]
        if self._missing(favourite) > room - 1:
            return favourite if self._missing(favourite) else None
        unmeasured = [t for t in entrants[:_TO_MEASURE_NOISE] if self._missing(t) and not t.repeats]
        if self._freedom < _TO_MEASURE_NOISE - 1 and unmeasured:
            return unmeasured[0]
        if not self._freedom:
            return favourite if self._missing(favourite) else None
        margin = t_quantile(_WORTH_A_RUN, self._freedom) * self._noise

        def bound(trial: Trial) -> float:
            """Runs under way count, so that several workers spread over the contenders."""
            spread = math.sqrt(1 / len(trial.runs) - 1 / self._count)
            return self._quality[trial.id] - margin * spread

        likeliest = min(entrants, key=bound)
        return likeliest if self._missing(likeliest) else None

    def next_to_confirm(self) -> Trial | None:
        """The one with the fewest runs, unless it is clearly out. The baseline gets all."""
        wanted = (t for t in self.entrants if t.is_baseline or not self._is_clearly_out(t))
        unfinished = [trial for trial in wanted if self._missing(trial)]
        return min(unfinished, key=lambda trial: len(trial.runs), default=None)

    def _is_clearly_out(self, trial: Trial) -> bool:
        """Behind the leader by more than t σ sqrt(1/n + 1/m), after at least two runs."""
        leader = self.entrants[0]
        own, theirs = len(self._losses[trial.id]), len(self._losses[leader.id])
        if min(own, theirs) < 2 or not self._freedom:
            return False
        error = self._noise * math.sqrt(1 / own + 1 / theirs)
        gap = self._quality[trial.id] - self._quality[leader.id]
        return gap > t_quantile(_CLEARLY_OUT, self._freedom) * error

    def _missing(self, trial: Trial) -> int:
        return self._count - len(trial.runs)


def _losses(trial: Trial) -> list[float]:
    """Of its runs, up to the first that is still under way."""
    done = itertools.takewhile(lambda run: run.state is State.COMPLETED, trial.runs)
    return [loss_sign(trial.goal) * float(run.run_score or 0) for run in done]
