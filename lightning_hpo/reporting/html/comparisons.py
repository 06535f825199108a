"""Sets of scores that can be compared, because their trials had the same training."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from lightning_hpo.core.goal import loss_sign
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.curves.families import Array
from lightning_hpo.reporting.html.axes import Range, is_number, score_axis
from lightning_hpo.reporting.html.facts import Facts, epoch_at

_LEFT_OUT = 0.1  # of the trials, so that a few that were cut off do not set the epoch for all
_LEAST_RATIO = 2  # from one comparison's epoch to the next; closer ones would look alike


@dataclass(frozen=True, eq=False)
class Comparison:
    epoch: float  # infinite for the trials that trained to their end
    when: str  # "after epoch 3"
    goal: str
    scores: dict[int, float]  # by trial, best first

    @cached_property
    def axis(self) -> Range:
        return score_axis(self.scores.values(), self.goal)

    @cached_property
    def ranks(self) -> dict[int, float]:
        """By trial, from 0 for the best to 1 for the worst."""
        places = mean_ranks([loss_sign(self.goal) * score for score in self.scores.values()])
        return dict(zip(self.scores, (places / max(len(places) - 1, 1)).tolist(), strict=True))


def comparisons(facts: Facts) -> list[Comparison]:
    """From an early one with nearly all trials, to that of the trials that trained to their end."""
    trials = [t for t in facts.trials if t.state is not State.FAILED and t.fraction == 1]
    trials = [trial for trial in trials if trial.best_step or trial.score is not None]
    reach_of = _reaches(facts, trials)
    reaches = sorted(reach_of.values())
    epochs = []
    while reaches and math.isfinite(epoch := reaches[int(_LEFT_OUT * len(reaches))]):
        epochs.append(epoch)
        reaches = [reach for reach in reaches if reach >= _LEAST_RATIO * epoch and reach > epoch]
    found = [_compare(facts, reach_of, epoch) for epoch in (*epochs, math.inf)]
    return [comparison for comparison in found if comparison.scores]


def _reaches(facts: Facts, trials: list[Trial]) -> dict[int, float]:
    """A trial that ended by itself has the score that it would have at any later epoch.

    Runs launched by hand are the exception, where one was simply given fewer epochs than another.
    """
    lengths = {t.id: epoch_at(t, t.horizon) for t in trials if t.horizon}
    longest = max(lengths.values(), default=0) if facts.is_history else 0
    return {
        t.id: math.inf
        if t.state is State.COMPLETED and lengths.get(t.id, longest) >= longest
        else epoch_at(t, t.steps)
        for t in trials
    }


def _compare(facts: Facts, reach_of: dict[int, float], epoch: float) -> Comparison:
    sign = loss_sign(facts.goal)
    losses = []
    for trial in (facts.trials[id] for id, reach in reach_of.items() if reach >= epoch):
        if math.isinf(epoch):
            values = [math.nan if trial.score is None else trial.score]
        else:  # epochs are rounded, hence the margin
            values = trial.values[: int((epoch + 1e-4) * (trial.reports_per_epoch or 1))]
        if drawable := [sign * value for value in values if is_number(value)]:
            losses.append((min(drawable), trial.id))
    when = "at the end" if math.isinf(epoch) else f"after {facts.unit} {epoch:.4g}"
    return Comparison(epoch, when, facts.goal, {id: sign * loss for loss, id in sorted(losses)})


def mean_ranks(values: ArrayLike) -> Array:
    """From 0; ties share the mean of their places. scipy's takes half a second to import."""
    _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - (counts + 1) / 2)[group], float)


def rank_correlation(first: ArrayLike, second: ArrayLike) -> float:
    """Spearman's; 0 if either is constant."""
    ranks = np.array([mean_ranks(first), mean_ranks(second)])
    return float(np.corrcoef(ranks)[0, 1]) if ranks.size and ranks.std(axis=1).all() else 0.0
