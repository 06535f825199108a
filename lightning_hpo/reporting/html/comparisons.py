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
from lightning_hpo.reporting.html.axes import NumericAxis, is_number, score_axis
from lightning_hpo.reporting.html.data import ReportData
from lightning_hpo.reporting.reasons import loss_after
from lightning_hpo.storage.state import describe_position

_LEFT_OUT = 0.1  # of the trials, so that a few that were cut off do not set the epoch for all
_LEAST_RATIO = 2  # from one comparison's epoch to the next; closer ones would look alike


@dataclass(frozen=True, eq=False)
class Comparison:
    position: float  # in the sweep's unit; infinite for the trials that trained to their end
    when: str  # "after epoch 3"
    metric: str
    goal: str
    scores: dict[int, float]  # by trial, best first

    @cached_property
    def axis(self) -> NumericAxis:
        return score_axis(self.scores.values(), self.goal)

    @cached_property
    def ranks(self) -> dict[int, float]:
        """By trial, from 0 for the best to 1 for the worst."""
        places = mean_ranks([loss_sign(self.goal) * score for score in self.scores.values()])
        return dict(zip(self.scores, (places / max(len(places) - 1, 1)).tolist(), strict=True))


def comparisons(report: ReportData) -> list[Comparison]:
    """From an early one with nearly all trials, to that of the trials that trained to their end."""
    trials = [t for t in report.trials if t.state is not State.FAILED and t.fraction == 1]
    trials = [trial for trial in trials if trial.best_step or trial.score is not None]
    trials = [trial for trial in trials if not trial.is_repeat]
    reach_of = _reaches(report, trials)
    reaches = sorted(reach_of.values())
    positions = []
    while reaches and math.isfinite(position := reaches[int(_LEFT_OUT * len(reaches))]):
        positions.append(position)
        reaches = [
            reach for reach in reaches if reach >= _LEAST_RATIO * position and reach > position
        ]
    found = [_compare(report, reach_of, position) for position in (*positions, math.inf)]
    return [comparison for comparison in found if comparison.scores]


def _reaches(report: ReportData, trials: list[Trial]) -> dict[int, float]:
    """A trial that ended by itself has the score that it would have at any later epoch.

    Runs launched by hand are the exception, where one was simply given fewer epochs than another.
    """
    lengths = {t.id: report.position(t, t.horizon) for t in trials if t.horizon}
    longest = max(lengths.values(), default=0) if report.is_history else 0
    return {
        t.id: math.inf
        if t.state is State.COMPLETED and lengths.get(t.id, longest) >= longest
        else report.position(t, t.steps)
        for t in trials
    }


def _compare(report: ReportData, reach_of: dict[int, float], position: float) -> Comparison:
    sign = loss_sign(report.goal)
    losses = []
    for trial in (report.trials[id] for id in reach_of):
        details = report.details[trial.id]
        if math.isinf(position):
            loss = trial.loss if math.isinf(reach_of[trial.id]) else math.inf
        elif math.isinf(reach_of[trial.id]) or details.has_reached(position, trial.steps):
            loss = loss_after(trial, details.steps_until(position))
        else:
            continue
        if is_number(loss):
            losses.append((loss, trial.id))
    when = (
        "at the end"
        if math.isinf(position)
        else f"after {describe_position(report.unit, position)}"
    )
    metric = report.metric if math.isinf(position) else report.curve_metric
    return Comparison(
        position, when, metric, report.goal, {id: sign * loss for loss, id in sorted(losses)}
    )


def mean_ranks(values: ArrayLike) -> Array:
    """From 0; ties share the mean of their places. scipy's takes half a second to import."""
    _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - (counts + 1) / 2)[group], float)


def rank_correlation(first: ArrayLike, second: ArrayLike) -> float:
    """Spearman's; 0 if either is constant."""
    ranks = np.array([mean_ranks(first), mean_ranks(second)])
    return float(np.corrcoef(ranks)[0, 1]) if ranks.size and ranks.std(axis=1).all() else 0.0
