"""Ranges that end too soon."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from lightning_hpo.core.goal import loss_sign
from lightning_hpo.core.text import describe_value, told_apart
from lightning_hpo.core.trial import Trial
from lightning_hpo.reporting.doubts import CLEAR_GAP
from lightning_hpo.reporting.html.advice.base import (
    CLEAR_TREND,
    Advice,
    Change,
    listed,
    trend,
)
from lightning_hpo.reporting.html.analysis import Analysis
from lightning_hpo.reporting.html.axes import CategoryAxis, NumericAxis
from lightning_hpo.reporting.html.bands import bands
from lightning_hpo.reporting.html.comparisons import Comparison
from lightning_hpo.reporting.html.data import Parameter

_EDGE = 0.2  # of a range
_PEAK_DOUBT = 0.05  # of a range; the model bends back to the mean where the trials end
_MATTERS = 0.05  # a share of importance
_FEWEST_BANDS = 3
_SETBACK = 0.25  # of the whole gain; a search that crowds the edge leaves its bands almost level
_MOST_GROWTH = 10.0  # of a bound on a log scale


def edges(analysis: Analysis) -> Iterator[Advice]:
    report, comparison = analysis.report, analysis.main
    if report.best is None or comparison is None:
        return
    best = report.best
    for parameter in report.varied:
        axis = parameter.axis
        if best.id not in parameter.positions or not axis.has_edges:
            continue
        is_top = parameter.positions[best.id] > 0.5
        bound = axis.high if is_top else axis.low
        medians = _improving_medians(parameter, comparison, is_top)
        if not medians or not _peaks_at(axis.position(bound) or 0.0, parameter, best, analysis):
            continue
        side, way = ("top", "above") if is_top else ("bottom", "below")
        change = _extended(parameter, is_top)
        action = f"Extend the range {way} {describe_value(bound)}."
        if change is None:
            action = f"If it cannot go {way} {bound:g}, fix it there."
        yield Advice(
            "edge",
            f"The best {parameter.name} is at the {side} of its range",
            f"The best trial has {describe_value(parameter.values[best.id])}. Towards that end, "
            f"the median score {comparison.when} goes {listed(told_apart(medians))}. {action}",
            (parameter.name,),
            comparison,
            () if change is None else (change,),
        )


def _improving_medians(parameter: Parameter, comparison: Comparison, is_top: bool) -> list[float]:
    """The chart's, from the far end. Empty unless they improve, and the last is the best."""
    medians = [band.median for band in bands(parameter, comparison)][:: 1 if is_top else -1]
    if len(medians) < _FEWEST_BANDS:
        return []
    losses = [loss_sign(comparison.goal) * median for median in medians]
    setback = max(later - earlier for earlier, later in itertools.pairwise(losses))
    is_steady = setback < _SETBACK * (losses[0] - losses[-1])
    return medians if is_steady and losses[-1] < min(losses[:-1]) else []


def _peaks_at(edge: float, parameter: Parameter, best: Trial, analysis: Analysis) -> bool:
    """The best trial's value alone says little: samplers like the edges of an idle parameter."""
    gaps = {trial: abs(position - edge) for trial, position in parameter.positions.items()}
    if gaps[best.id] > (0 if isinstance(parameter.axis, CategoryAxis) else _EDGE):
        return False
    fits = [(c, fit) for c, fit in analysis.importance.items() if parameter in fit.shares]
    comparison = fits[-1][0] if fits else analysis.comparisons[0]
    trials = [trial for trial in comparison.scores if trial in gaps]
    nearest = min((gaps[trial] for trial in trials), default=1.0)
    strength = trend([gaps[trial] for trial in trials], [comparison.ranks[t] for t in trials])
    if not fits:
        return strength > CLEAR_TREND and gaps[best.id] == nearest
    is_peak = abs(fits[-1][1].peaks[parameter] - edge) <= nearest + _PEAK_DOUBT
    matters = all(fit.shares[parameter] >= _MATTERS for _, fit in fits)
    return is_peak and matters and strength > CLEAR_GAP


def _extended(parameter: Parameter, is_top: bool) -> Change | None:
    """None where the bound looks like a natural limit: 0, a count of 1, or a share of 1."""
    axis = parameter.axis
    if isinstance(axis, NumericAxis):
        bound, is_whole, is_log = axis.high if is_top else axis.low, axis.whole, axis.log
        inner = axis.value_at(0.5)
    else:
        bound, inner = axis.values[:-3:-1] if is_top else axis.values[:2]
        is_whole = all(isinstance(value, int) for value in axis.values)
        is_log = axis.low > 0 and axis.high >= 2 ** (len(axis.values) - 1) * axis.low
    if is_log:
        beyond = bound * min(max(bound / inner, 1 / _MOST_GROWTH), _MOST_GROWTH)
    else:
        beyond = 2 * bound - inner
    if bound > 0 and not is_top and not is_log:
        beyond = max(beyond, bound / 4)
    if is_top and not is_whole and axis.low >= 0 and bound <= 1 and (not is_log or axis.low >= 0.1):
        beyond = min(beyond, (bound + 1) / 2)  # it may be a probability, or a momentum
    if is_whole:
        beyond = math.ceil(beyond) if is_top else math.floor(beyond)
    else:
        beyond = float(told_apart([beyond, bound, 1.0] if bound != 1 else [beyond, bound], 2)[0])
    if bound == 0 or beyond == bound or beyond * bound <= 0:
        return None
    if isinstance(axis, CategoryAxis):
        return Change(parameter.name, values=sorted([*axis.values, beyond]))
    return Change(parameter.name, high=beyond) if is_top else Change(parameter.name, low=beyond)
