"""Moves a range that has `limits` outwards, when the best value lies at its edge."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from lightning_hpo.core.trial import Trial
from lightning_hpo.reporting.html.advice.base import trend
from lightning_hpo.space import read_space
from lightning_hpo.space.dimensions import Float, Integer

_EDGE = 0.15  # of a range
_GROWTH = 0.5  # of a range, on its own scale
_LEAST_TREND = 2.0  # a t statistic; samplers like the edges of a parameter that does not matter
_FEWEST_NEW_TRIALS = 4  # since the space last changed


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
    if leader is None or sum(not t.predates_space for t in compared) < _FEWEST_NEW_TRIALS:
        return None
    space, moves = read_space(parameters), []
    for name, spec in movable.items():
        dimension = space.dimensions.get(name)
        if isinstance(dimension, (Float, Integer)) and _has_number(leader, name):
            end = "high" if dimension.encode(leader.parameters[name]) > 0.5 else "low"
            bound = _moved(dimension, end, [float(limit) for limit in spec["limits"]])
            if bound not in dimension:
                pull = _pull(name, dimension, end, leader, compared)
                moves.append((pull, name, {**spec, end: bound}))
    # One at a time: while a learning rate is too low, all that lengthens a step looks good too.
    pull, name, spec = max(moves, key=lambda move: move[0], default=(0.0, "", {}))
    return {**parameters, name: spec} if pull > _LEAST_TREND else None


def _has_number(trial: Trial, name: str) -> bool:
    return isinstance(trial.parameters.get(name), Real)


def _pull(
    name: str, dimension: Float | Integer, end: str, leader: Trial, trials: Sequence[Trial]
) -> float:
    """How clearly trials do better towards this end; 0 unless the leader lies there."""

    def gap(trial: Trial) -> float:
        position = dimension.encode(trial.parameters[name])
        return 1 - position if end == "high" else position

    if gap(leader) > _EDGE and leader.parameters[name] != getattr(dimension, end):
        return 0.0
    placed = [trial for trial in trials if _has_number(trial, name)]
    return trend(list(map(gap, placed)), [trial.curve_loss for trial in placed])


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
