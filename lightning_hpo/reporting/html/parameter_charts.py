"""Scores against parameters. Each chart holds the scores of one comparison, and no others."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from statistics import fmean

import numpy as np

from lightning_hpo.core.goal import loss_sign
from lightning_hpo.core.text import counted
from lightning_hpo.core.trial import State
from lightning_hpo.reporting.html.axes import CategoryAxis, NumericAxis
from lightning_hpo.reporting.html.comparisons import Comparison
from lightning_hpo.reporting.html.data import Parameter, ReportData, spread_out
from lightning_hpo.reporting.html.importance import Importance
from lightning_hpo.reporting.html.style import (
    COLOURS,
    HOVERED,
    MUTED,
    NARROW,
    WIDE,
    Spec,
    best_on_top,
    by_kind,
    chart,
    kind_of,
    label,
    labelled,
    layer,
    number,
    positioned,
    scored,
    short,
    standing_out,
)

_MOST_BINS = 10
_FEWEST_FOR_A_VIOLIN = 5
_VIOLIN_POINTS = 24
_MOST_VIOLINS = 12
_MOST_VERTICES = 30_000  # of the lines in parallel coordinates; more make dragging slow
_MOST_FAILURES = 200
_MOST_BARS = 15
_AXIS_WIDTH = 110  # pixels that an axis of parallel coordinates needs for its labels
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly, for a jitter that never changes


class ParameterCharts:
    def __init__(self, report: ReportData, comparison: Comparison) -> None:
        self._report, self._comparison = report, comparison
        self._metric = report.metric if math.isinf(comparison.position) else report.curve_metric
        self._title = f"{label(self._metric).strip()} {comparison.when}"
        self._dots = 55 if len(comparison.scores) < 200 else 18

    @cached_property
    def _data(self) -> Spec:
        """One table for all charts: `at` holds a trial's position on each parameter's axis."""
        report, axis = self._report, self._comparison.axis
        rows = best_on_top(
            {
                "trial": trial,
                "kind": kind_of(report.trials[trial], report),
                "note": f"{score:.5g} {self._comparison.when}",
                "score": short(axis.clamp(score)),
                "beyond": score != axis.clamp(score),
                "at": [_jittered(parameter, trial) for parameter in report.parameters],
            }
            for trial, score in self._comparison.scores.items()
        )
        name = f"scores {self._comparison.when}"
        return {"data": {"name": name}, "datasets": {name: rows}}

    def _pick(self, parameter: Parameter, field: str) -> tuple[Spec, Spec]:
        index = self._report.parameters.index(parameter)
        return {"calculate": f"datum.at[{index}]", "as": field}, {
            "filter": f"isValid(datum.{field})"
        }

    def scatter(self, parameter: Parameter, legend: bool = False) -> Spec:
        """With violins for categories, and a tick at the foot for each failure."""
        report, picked = self._report, self._pick(parameter, "x")
        x = positioned("x", parameter.name, parameter.axis)
        y = scored("score", self._title, self._comparison.axis)
        arrow = "triangle-up" if report.goal == "minimize" else "triangle-down"
        (rows,) = self._data["datasets"].values()
        dots = {
            "x": x,
            "y": y,
            "color": by_kind(rows, legend),
            "shape": {"condition": {"test": "datum.beyond", "value": arrow}, "value": "circle"},
            "size": standing_out(self._dots, 110),
            "opacity": standing_out(0.7, 1),
        }
        failed = [t.id for t in report.trials if t.state is State.FAILED]
        ticks = [
            {"trial": trial, "x": _jittered(parameter, trial)}
            for trial in spread_out(failed, _MOST_FAILURES)
            if trial in parameter.positions
        ]
        foot = {"x": x, "y": {"value": "height"}}
        violin = {"x": x, "x2": {"field": "x2"}, "y": y, "detail": {"field": "option"}}
        shapes = self._violins(parameter)
        layers = [
            layer("area", violin, rows=shapes, orient="horizontal", color=MUTED, opacity=0.18),
            layer("tick", foot, rows=ticks, color=COLOURS["failed"], size=9, thickness=2),
            layer("point", dots, *picked, filled=True),
        ]
        return chart(layers, NARROW, 200, **self._data)

    def _violins(self, parameter: Parameter) -> list[Spec]:
        options, axis = parameter.axis, self._comparison.axis
        if not isinstance(options, CategoryAxis) or len(options.values) > _MOST_VIOLINS:
            return []
        groups = defaultdict(list)
        for trial, score in self._comparison.scores.items():
            if trial in parameter.positions:
                groups[parameter.positions[trial]].append(axis.position(score))
        rows = []
        for middle, group in groups.items():
            heights = np.array(group, float)
            if len(heights) < _FEWEST_FOR_A_VIOLIN or not np.ptp(heights):
                continue
            grid = np.linspace(heights.min(), heights.max(), _VIOLIN_POINTS)
            bandwidth = heights.std() * len(heights) ** -0.2  # Scott's rule
            density = np.exp(-0.5 * ((grid[:, None] - heights) / bandwidth) ** 2).sum(axis=1)
            widths = 0.4 / len(options.values) * density / density.max()
            for height, half in zip(grid.tolist(), widths.tolist(), strict=True):
                sides = {"x": short(middle - half), "x2": short(middle + half)}
                rows.append({"option": middle, "score": short(axis.value_at(height)), **sides})
        return rows

    def pairs(self, parameters: Sequence[Parameter]) -> list[Spec]:
        maps = (self._heat_map(*pair) for pair in itertools.combinations(parameters, 2))
        return [each for each in maps if each is not None]

    def _heat_map(self, first: Parameter, second: Parameter) -> Spec | None:
        """The mean score in each cell, with the trials as dots."""
        scores, axis = self._comparison.scores, self._comparison.axis
        trials = [t for t in scores if t in first.positions and t in second.positions]
        if not trials:
            return None
        cells = defaultdict(list)
        for trial, *cell in zip(trials, _bins(first, trials), _bins(second, trials), strict=True):
            cells[tuple(cell)].append(scores[trial])
        rows = [
            {
                **dict(zip(("x", "x2", "y", "y2"), (*across, *up), strict=True)),
                "mean": short(axis.clamp(mean := fmean(group))),
                "note": f"{counted(len(group), 'trial')}, mean {mean:.4g} {self._comparison.when}",
            }
            for (across, up), group in cells.items()
        ]
        place = {
            "x": positioned("x", first.name, first.axis, padding=0),
            "y": positioned("y", second.name, second.axis, padding=0),
        }
        for channel in place.values():
            channel["axis"]["grid"] = False
        legend: Spec = {
            "title": None,
            "gradientLength": 140,
            "gradientThickness": 8,
            "format": ".3~g",
        }
        legend |= {"values": [axis.low, axis.high], "labelFontSize": 11}
        fill = number("mean", scale=self._ramp(axis), legend=legend)
        ends = {"x2": {"field": "x2"}, "y2": {"field": "y2"}, "fill": fill}
        picked = (*self._pick(first, "x"), *self._pick(second, "y"))
        best = {"filter": "datum.kind === 'best'"}
        ring = {"stroke": "white", "strokeWidth": 1, "opacity": 0.9}
        layers = [
            layer("rect", place | ends, rows=rows, style="halo", strokeWidth=0.7),
            layer("circle", place, *picked, best, color=COLOURS["best"], size=130, **ring),
        ]
        if len(trials) < _MOST_BINS**2 * 2:  # more would hide the cells
            layers.insert(1, layer("circle", place, *picked, color="#1b2433", size=24, **ring))
        return chart(layers, NARROW, 220, **self._data)

    def _ramp(self, axis: NumericAxis) -> Spec:
        return {
            "type": "log" if axis.log else "linear",
            "domain": [axis.low, axis.high],
            "range": "ramp",
            "reverse": loss_sign(self._report.goal) < 0,
        }

    def parallel(self, parameters: Sequence[Parameter]) -> Spec:
        """The page lets people drag along an axis, which sets its entry in `ranges`."""
        report, comparison = self._report, self._comparison
        axes = [*(parameter.axis for parameter in parameters), comparison.axis]
        names = [*(parameter.name for parameter in parameters), self._metric]
        lines = [
            {
                "trial": trial,
                "rank": round(comparison.ranks[trial], 3),
                "best": report.trials[trial] is report.best,
                "note": f"{comparison.scores[trial]:.5g} {comparison.when}",
                "at": [
                    *(_jittered(parameter, trial, 0.05) for parameter in parameters),
                    comparison.axis.position(comparison.scores[trial]),
                ],
            }
            for trial in spread_out(list(comparison.scores), _MOST_VERTICES // len(axes))[::-1]
        ]
        posts = [{"axis": index, "name": label(name)} for index, name in enumerate(names)]
        ticks = [
            {"axis": index, "at": axis.position(value), "text": label(text)}
            for index, axis in enumerate(axes)
            for value, text in axis.ticks()
        ]
        x = number("axis", axis=None, scale={"domain": [-0.5, len(axes) - 0.5], "nice": False})
        y = number("at", axis=None, scale={"domain": [0, 1], "nice": False, "padding": 8})
        tests = (
            f"(!ranges[{i}] || isValid(datum.at[{i}]) && inrange(datum.at[{i}], ranges[{i}]))"
            for i in range(len(axes))
        )
        unroll = (
            {"calculate": " && ".join(tests), "as": "inside"},
            {"calculate": f"sequence({len(axes)})", "as": "axis"},
            {"flatten": ["axis", "at"]},
        )
        path = {"x": x, "y": y, "detail": {"field": "trial"}}
        shown = min(0.85, max(0.15, 8 / math.sqrt(len(lines))))
        look = {
            "color": number("rank", scale={"domain": [0, 1], "range": "ramp"}, legend=None),
            "opacity": {"condition": {"test": "datum.inside", "value": shown}, "value": 0.05},
        }
        brush = (
            {"filter": "ranges[datum.axis]"},
            {"calculate": "ranges[datum.axis][0]", "as": "at"},
            {"calculate": "ranges[datum.axis][1]", "as": "to"},
        )
        stretch = {"x": x, "y": y, "y2": {"field": "to"}}
        limit = {"expr": f"width / {len(axes)} - 8"}
        heading = {"x": x, "y": {"value": -8}, "text": {"field": "name"}}
        marks = {"x": x, "y": y, "text": {"field": "text"}}
        beside = {"rows": ticks, "align": "right", "dx": -5, "limit": _AXIS_WIDTH / 2}
        layers = [
            layer("line", path | look, *unroll, strokeWidth=1.5),
            layer("line", path, {"filter": "datum.best"}, *unroll, color=COLOURS["best"], size=3),
            layer("line", path, HOVERED, *unroll, color=COLOURS["unfinished"], size=3),
            layer("rule", {"x": x}, rows=posts, color=MUTED),
            layer("rule", stretch, *brush, rows=posts, color=COLOURS["best"], size=12, opacity=0.4),
            layer("text", heading, rows=posts, fontWeight=600, fontSize=12, limit=limit),
            layer("text", marks, style="halo", strokeWidth=3, **beside),
            layer("text", marks, **beside),
        ]
        least = _AXIS_WIDTH * len(axes)
        ranges = {"name": "ranges", "value": [None] * len(axes)}
        more = {"params": [ranges], "data": {"values": lines}, "usermeta": {"leastWidth": least}}
        return chart(layers, max(WIDE, least), 320, **more)


def importance_chart(importance: Importance) -> Spec:
    shares = list(importance.shares.items())[:_MOST_BARS]
    rows = [
        {"place": place, "share": round(share, 3), "note": f"{parameter.name}: {share:.1%}"}
        for place, (parameter, share) in enumerate(shares)
    ]
    names = labelled(((place, p.name) for place, (p, _) in enumerate(shares)), labelLimit=160)
    place = {
        "x": number("share", axis=None, scale={"domain": [0, 1.12], "nice": False}),
        "y": {"field": "place", "type": "ordinal", "title": None, "axis": names},
    }
    layers = [
        layer("bar", place, color=COLOURS["completed"], cornerRadiusEnd=3, size=16),
        layer("text", place | {"text": number("share", format=".0%")}, align="left", dx=5),
    ]
    return chart(layers, WIDE, 26 * len(rows), data={"values": rows})


def _jittered(parameter: Parameter, trial: int, width: float = 0.4) -> float | None:
    """Its position, moved aside within an option's share so that equal values all show."""
    position = parameter.positions.get(trial)
    if position is not None and isinstance(parameter.axis, CategoryAxis):
        turn = (trial + 1) * _GOLDEN * (len(parameter.name) + 1) % 1
        position += (turn - 0.5) * width / len(parameter.axis.values)
    return None if position is None else round(position, 4)


def _bins(parameter: Parameter, trials: list[int]) -> list[tuple[float, float]]:
    """Each trial's bin: its option, or a quantile of so many that a cell has a few trials."""
    positions = np.array([parameter.positions[trial] for trial in trials])
    if isinstance(parameter.axis, CategoryAxis):
        edges = np.linspace(0, 1, len(parameter.axis.values) + 1)
    else:
        distinct = np.unique(positions)
        cuts = (distinct[1:] + distinct[:-1]) / 2
        if len(distinct) > _MOST_BINS:
            count = min(max(round(math.sqrt(len(trials) / 2)), 2), _MOST_BINS)
            quantiles = np.quantile(positions, np.arange(1, count) / count)
            cuts = np.unique(cuts[np.searchsorted(cuts, quantiles).clip(max=len(cuts) - 1)])
        edges = np.array([0, *cuts, 1])
    bounds = edges.round(4).tolist()
    return [(bounds[i], bounds[i + 1]) for i in np.searchsorted(edges[1:-1], positions).tolist()]
