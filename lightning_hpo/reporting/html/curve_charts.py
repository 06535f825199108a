"""Learning curves, with where each stopped and where it was heading."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict

import numpy as np

from lightning_hpo.core.goal import loss_sign
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.curves import CurveModel
from lightning_hpo.curves.model import Forecast
from lightning_hpo.reporting.html.axes import NumericAxis, is_number, score_axis
from lightning_hpo.reporting.html.data import ReportData, spread_out
from lightning_hpo.reporting.html.style import (
    HOVERED,
    PINK,
    PINNED,
    WIDE,
    Spec,
    best_on_top,
    by_kind,
    chart,
    kind_of,
    layer,
    number,
    pinned_ring,
    scored,
    short,
    standing_out,
)

_MOST_POINTS = 60_000  # over all curves; a browser draws them in about a second
_POINTS_PER_CURVE = (8, 400)
_MOST_FORECASTS = 300  # each takes about a millisecond
_FORECASTS_SHOWN = 12  # the others show under the pointer
_FORECAST_POINTS = 12
_LEADERS = 5
_HEIGHT, _PADDING = 340, 12  # pixels
_DOT_SPACING = 6  # pixels
_MOST_BESIDE = 16  # dots to one side; past that they overlap
_CHOSEN = {"filter": "datum.trial === hovered || datum.trial === pinned"}
_OUT_OF_SIGHT = 1000  # times below the lowest value on a log scale


def forecasts(report: ReportData) -> dict[int, Forecast]:
    """For the end of the trials that did not get there, best first."""
    found = {}
    cut_short = [
        trial
        for trial in report.ranking
        if trial.state not in (State.COMPLETED, State.FAILED)
        and 1 < trial.steps < (report.horizon(trial) or 0)
    ]
    for trial in cut_short[:_MOST_FORECASTS]:
        forecast = CurveModel(report.horizon(trial) or 0, report.goal).forecast(trial.values)
        if forecast is not None and all(map(is_number, forecast)):
            found[trial.id] = forecast
    return found


def curve_charts(report: ReportData) -> dict[str, Spec]:
    """One of all the curves and, where it shows more, one of the leaders' close up."""
    trials = [trial for trial in report.ranking if any(map(is_number, trial.values))]
    if not trials:
        return {}
    least, most = _POINTS_PER_CURVE
    points = min(max(_MOST_POINTS // len(trials), least), most)
    ahead = forecasts(report)
    curves = best_on_top(_curve(trial, report, points, ahead.get(trial.id)) for trial in trials)
    paths: list[Spec] = [
        _path(report.trials[trial], report, forecast) | {"shown": place < _FORECASTS_SHOWN}
        for place, (trial, forecast) in enumerate(ahead.items())
    ]
    values = [value for curve in curves for value in curve["y"] if value is not None]
    whole = score_axis(values, report.goal)
    if len(curves) == 1 and paths:  # with one run, the forecast is what the chart is for
        reach = [*paths[0]["low"], *paths[0]["high"], whole.low, whole.high]
        whole = NumericAxis(min(reach), max(reach), whole.log and min(reach) > 0)
    if whole.log:  # which has no place for a forecast below zero
        for path, line in itertools.product(paths, ("y", "low", "high")):
            path[line] = [max(value, whole.low / _OUT_OF_SIGHT) for value in path[line]]
    axes = {"All": whole}
    if len(trials) > _LEADERS and (close := _close_up(trials[:_LEADERS], whole, report.goal)):
        axes["Close-up"] = close
    last = max(row["x"][-1] for row in (*curves, *paths))
    offsets = zip(*(_set_apart(curves, axis, last) for axis in axes.values()), strict=True)
    curves = [curve | {"aside": pixels} for curve, pixels in zip(curves, offsets, strict=True)]
    return {
        name: _chart(report, curves, paths, axis, last, view)
        for view, (name, axis) in enumerate(axes.items())
    }


def _curve(trial: Trial, report: ReportData, points: int, forecast: Forecast | None) -> Spec:
    last = max(step for step, value in enumerate(trial.values, 1) if is_number(value))
    steps = sorted({*spread_out(range(1, last + 1), points), trial.scored_step or last})
    values = [trial.values[step - 1] for step in steps]
    return {
        "trial": trial.id,
        "kind": kind_of(trial, report),
        "note": None if forecast is None else f"Forecast for its end: {forecast}",
        "x": [report.position(trial, step) for step in steps],
        "y": [short(value) if is_number(value) else None for value in values],
    }


def _path(trial: Trial, report: ReportData, forecast: Forecast) -> Spec:
    """Only its end is forecast. The way there is drawn as curves usually go: straight in log x."""
    start, end = (
        report.position(trial, trial.steps),
        report.position(trial, report.horizon(trial) or 0),
    )
    shares = np.linspace(0, 1, _FORECAST_POINTS)
    means = trial.values[-1] + shares * (forecast.mean - trial.values[-1])
    spreads = shares * forecast.spread
    lines = {"x": np.geomspace(start, end, len(shares)), "y": means}
    lines |= {"low": means - spreads, "high": means + spreads}
    return {
        "trial": trial.id,
        "kind": kind_of(trial, report),
        "note": f"Forecast for its end: {forecast}",
        **{name: list(map(short, line)) for name, line in lines.items()},
    }


def _close_up(leaders: list[Trial], whole: NumericAxis, goal: str) -> NumericAxis | None:
    """Twice the range of the later halves of their curves, if that magnifies them."""
    late = score_axis((v for trial in leaders for v in trial.values[trial.steps // 2 :]), goal)
    best, worst = (late.low, late.high)[:: loss_sign(goal)]
    low, high = sorted((best, 2 * worst - best))
    share = (whole.position(high) or 0) - (whole.position(low) or 0)
    return NumericAxis(low, high) if low < high and share < 0.5 else None


def _set_apart(curves: list[Spec], axis: NumericAxis, last: float) -> list[int]:
    """For each curve, the pixels by which its end's dot moves aside, so that it hides no other."""
    taken: dict[tuple[float, int], list[float]] = defaultdict(list)
    offsets = []
    for curve in reversed(curves):  # the best stay in their places
        end, height = (
            curve["x"][-1],
            (axis.position(curve["y"][-1]) or 0) * (_HEIGHT - 2 * _PADDING),
        )
        inwards = 1 if end < last / 2 else -1
        slot = 0
        while slot < _MOST_BESIDE and any(abs(height - h) < _DOT_SPACING for h in taken[end, slot]):
            slot += 1
        if slot < _MOST_BESIDE:
            taken[end, slot].append(height)
        offsets.append(inwards * slot * _DOT_SPACING)
    return offsets[::-1]


def _chart(
    report: ReportData,
    curves: list[Spec],
    paths: list[Spec],
    axis: NumericAxis,
    last: float,
    view: int,
) -> Spec:
    is_alone = len(curves) == 1
    x_scale = {"domain": [0, last], "nice": False, "padding": 8}
    x_axis = {"grid": False, "tickMinStep": float(last >= 2), "tickCount": 8, "format": ".6~g"}
    place = {
        "x": number("x", title=report.unit, scale=x_scale, axis=x_axis),
        "y": scored("y", report.curve_metric, axis),
        "color": by_kind(curves, legend=not is_alone),
    }
    line = place | {"detail": {"field": "trial"}}
    band = line | {"y": place["y"] | {"field": "low"}, "y2": {"field": "high"}}
    # The more curves there are, the fainter each.
    faint = {"opacity": standing_out(min(0.85, max(0.15, 6 / math.sqrt(len(curves)))), 1)}
    unroll, unroll_path = {"flatten": ["x", "y"]}, {"flatten": ["x", "y", "low", "high"]}
    chosen = {"filter": "true"} if is_alone else _CHOSEN
    ends = (
        {"calculate": "peek(datum.x)", "as": "end"},
        {"calculate": "peek(datum.y)", "as": "level"},
    )
    end = place | {"x": place["x"] | {"field": "end"}, "y": place["y"] | {"field": "level"}}
    cross = {"condition": {"test": "datum.kind === 'failed'", "value": "cross"}, "value": "circle"}
    dashed = {"rows": "forecasts", "strokeDash": [4, 4], "clip": True}
    solid = {"rows": "curves", "clip": True, "strokeJoin": "round"}
    aside: Spec = {"xOffset": {"expr": f"datum.aside[{view}]"}, "clip": True}
    layers = [
        layer("area", band, chosen, unroll_path, rows="forecasts", opacity=0.15, clip=True),
        layer("line", line, {"filter": "datum.shown"}, unroll_path, strokeWidth=1, **dashed),
        layer("line", line, chosen, unroll_path, strokeWidth=2, **dashed),
        layer("line", line | faint | {"strokeWidth": standing_out(1.4, 2.5)}, unroll, **solid),
        layer("line", line, HOVERED, unroll, strokeWidth=3.5, **solid),
        layer("line", line | {"color": {"value": PINK}}, PINNED, unroll, strokeWidth=3, **solid),
        layer(
            "point",
            end | faint | {"shape": cross, "size": standing_out(40, 70)},
            *ends,
            rows="curves",
            filled=True,
            **aside,
        ),
        pinned_ring({"x": end["x"], "y": end["y"]}, *ends, rows="curves", **aside),
    ]
    return chart(layers, WIDE, _HEIGHT, datasets={"curves": curves, "forecasts": paths})
