"""Moves a range that has `limits` outwards, when the best value lies at or beyond its edge."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from statistics import fmean
from typing import Any

import numpy as np

from lightning_hpo.core.trial import Trial
from lightning_hpo.reporting.html.advice.base import trend
from lightning_hpo.space import read_space
from lightning_hpo.space.dimensions import Float, Integer

_EDGE = 0.15  # of a range
_GROWTH = 0.5  # of a range, on its own scale
_LEAST_TREND = 2.0  # a t statistic; samplers like the edges of a parameter that does not matter
_FEWEST_NEW_TRIALS = 4  # since the space last changed
_FEWEST_TO_FIT = 5  # trials, for a parabola's three coefficients
_CHANCE = 0.05  # at most, that noise alone would fit a parabola so well
_SLOPE_KEPT = 0.5  # of the slope among the trials, which the parabola must still have at the edge


def widened(parameters: Any, trials: Sequence[Trial]) -> dict[str, Any] | None:
    """The parameters with one range wider, or None if the trials call for none.

    Args:
        parameters: The present space, as plain data.
        trials: All so far.
    """
    specs = parameters.items() if isinstance(parameters, Mapping) else ()
    movable = {n: spec for n, spec in specs if isinstance(spec, Mapping) and spec.get("limits")}
    if not movable:
        return None
    # One that has diverged ranks last, and speaks against its end of a range.
    compared = [trial for trial in trials if trial.values and trial.fraction == 1]
    compared = [trial for trial in compared if not trial.is_repeat]
    leader = min((t for t in compared if t.can_lead), key=lambda t: t.curve_loss, default=None)
    compared += [trial for trial in trials if trial.is_only_scouted]
    if leader is None or sum(not t.predates_space for t in compared) < _FEWEST_NEW_TRIALS:
        return None
    ranges = {
        name: dimension
        for name, dimension in read_space(parameters).dimensions.items()
        if name in movable and isinstance(dimension, (Float, Integer)) and _has_number(leader, name)
    }
    evidence = {name: _Evidence(name, each, leader, compared) for name, each in ranges.items()}
    # One at a time: while a learning rate is too low, all that lengthens a step looks good too.
    clearest = min(evidence, key=lambda name: evidence[name].chance, default=None)
    moves = []
    for name, each in evidence.items():
        bound = _moved(ranges[name], each.end, [float(limit) for limit in movable[name]["limits"]])
        if bound not in ranges[name]:
            pull = math.inf if name == clearest and each.is_still_falling else each.pull
            moves.append((pull, name, {**movable[name], each.end: bound}))
    pull, name, spec = max(moves, key=lambda move: move[0], default=(0.0, "", {}))
    return {**parameters, name: spec} if pull > _LEAST_TREND else None


def _has_number(trial: Trial, name: str) -> bool:
    return isinstance(trial.parameters.get(name), Real)


class _Evidence:
    """What the trials say of the end of one range that is nearer to the leader.

    Attributes:
        end: "low" or "high".
        pull: How clearly trials do better towards it; 0 unless the leader lies there.
        chance: That noise would fit a parabola as well as the losses do, at the latest step that
            all n trials have reached, or the scouts' if they are more: (1 − R²)^((n − 3) / 2),
            which is the F test's p-value.
        is_still_falling: Whether that parabola promises more beyond the end. It needs no trial at
            the edge, where the search goes only after it has trained some to their end.
    """

    def __init__(
        self, name: str, dimension: Float | Integer, leader: Trial, trials: Sequence[Trial]
    ) -> None:
        placed = [trial for trial in trials if _has_number(trial, name)]
        self.end = "high" if dimension.encode(leader.parameters[name]) > 0.5 else "low"

        def gap(trial: Trial) -> float:
            position = dimension.encode(trial.parameters[name])
            return 1 - position if self.end == "high" else position

        scouted = [trial for trial in placed if trial.is_scouted]
        placed = [trial for trial in placed if trial.values]
        gaps = list(map(gap, placed))
        is_at_edge = gap(leader) <= _EDGE or leader.parameters[name] == getattr(dimension, self.end)
        self.pull = trend(gaps, [trial.curve_loss for trial in placed]) if is_at_edge else 0.0

        step = min(trial.steps for trial in placed)
        losses = [trial.curve_loss_at(step) for trial in placed]
        if len(scouted) > len(placed):
            gaps, losses = list(map(gap, scouted)), [trial.scouted_loss for trial in scouted]
        self.chance, slope, bend = _parabola(gaps, losses)
        self.is_still_falling = (
            self.chance < _CHANCE
            and gap(leader) <= min(gaps) + _EDGE
            and slope > _SLOPE_KEPT * (slope + 2 * bend * fmean(gaps)) > 0
        )


def _parabola(gaps: Sequence[float], losses: Sequence[float]) -> tuple[float, float, float]:
    """The p-value, b and c of a + b · gap + c · gap², in standard deviations of the losses."""
    with np.errstate(all="ignore"):
        scores = (np.array(losses) - np.mean(losses)) / np.std(losses)
    if len(gaps) < _FEWEST_TO_FIT or not np.isfinite([scores, gaps]).all():
        return 1.0, 0.0, 0.0
    (bend, slope, _), residuals, *_ = np.linalg.lstsq(np.vander(gaps, 3), scores, rcond=None)
    unexplained = residuals[0] / len(gaps) if len(residuals) else 1.0  # none for two values
    return float(unexplained ** ((len(gaps) - 3) / 2)), float(slope), float(bend)


def _moved(dimension: Float | Integer, end: str, limits: list[float]) -> float:
    low, high = dimension.low, dimension.high
    bound, other = (high, low) if end == "high" else (low, high)
    if dimension.log:
        beyond = bound * (bound / other) ** _GROWTH
    else:
        beyond = bound + (bound - other) * _GROWTH
    least, most = min(limits[0], low), max(limits[1], high)
    if isinstance(dimension, Integer):
        whole = math.ceil(beyond) if end == "high" else math.floor(beyond)
        return int(min(max(whole, least), most))
    return min(max(float(f"{beyond:.3g}"), least), most)
