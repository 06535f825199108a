"""Learning curves, with where each stopped and where it was heading."""

from __future__ import annotations

import itertools
import math

import numpy as np

from lightning_hpo.core.goal import loss_sign
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.curves import CurveModel
from lightning_hpo.curves.model import Forecast
from lightning_hpo.reporting.html.axes import NumericAxis, is_number, score_axis
from lightning_hpo.reporting.html.data import ReportData, spread_out
from lightning_hpo.reporting.html.style import (
    HOVERED,
    WIDE,
    Spec,
    best_on_top,
    by_kind,
    chart,
    kind_of,
    layer,
    number,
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
    return {name: _chart(report, curves, paths, axis, last) for name, axis in axes.items()}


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


def _chart(
    report: ReportData, curves: list[Spec], paths: list[Spec], axis: NumericAxis, last: float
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
    chosen = {"filter": "true"} if is_alone else HOVERED
    ends = (
        {"calculate": "peek(datum.x)", "as": "end"},
        {"calculate": "peek(datum.y)", "as": "level"},
    )
    end = place | {"x": place["x"] | {"field": "end"}, "y": place["y"] | {"field": "level"}}
    cross = {"condition": {"test": "datum.kind === 'failed'", "value": "cross"}, "value": "circle"}
    dashed = {"rows": "forecasts", "strokeDash": [4, 4], "clip": True}
    solid = {"rows": "curves", "clip": True, "strokeJoin": "round"}
    layers = [
        layer("area", band, chosen, unroll_path, rows="forecasts", opacity=0.15, clip=True),
        layer("line", line, {"filter": "datum.shown"}, unroll_path, strokeWidth=1, **dashed),
        layer("line", line, chosen, unroll_path, strokeWidth=2, **dashed),
        layer("line", line | faint | {"strokeWidth": standing_out(1.4, 2.5)}, unroll, **solid),
        layer("line", line, HOVERED, unroll, strokeWidth=3.5, **solid),
        layer(
            "point",
            end | faint | {"shape": cross, "size": standing_out(40, 70)},
            *ends,
            rows="curves",
            filled=True,
            clip=True,
        ),
    ]
    return chart(layers, WIDE, 340, datasets={"curves": curves, "forecasts": paths})
