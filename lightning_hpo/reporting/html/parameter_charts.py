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
from lightning_hpo.core.text import counted, printable
from lightning_hpo.core.trial import State
from lightning_hpo.reporting.html.axes import CategoryAxis, NumericAxis
from lightning_hpo.reporting.html.bands import bands
from lightning_hpo.reporting.html.comparisons import Comparison
from lightning_hpo.reporting.html.data import Parameter, ReportData, spread_out
from lightning_hpo.reporting.html.importance import Importance
from lightning_hpo.reporting.html.style import (
    COLOURS,
    LONGEST_TITLE,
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
    labels,
    layer,
    number,
    pinned_ring,
    positioned,
    scored,
    short,
    standing_out,
)

_MEDIAN: Spec = {"style": "median", "strokeWidth": 2, "opacity": 0.7}
_MOST_BINS = 10
_FEWEST_FOR_A_VIOLIN = 5
_VIOLIN_POINTS = 24
_MOST_VIOLINS = 12
_MOST_FAILURES = 200
_MOST_BARS = 15
_LONGEST_METRIC, _LONGEST_NAME = 20, 26  # characters


class ParameterCharts:
    def __init__(self, report: ReportData, comparison: Comparison) -> None:
        self._report, self._comparison = report, comparison
        self._metric = comparison.metric
        self._title = f"{label(self._metric, _LONGEST_METRIC).strip()} {comparison.when}"
        names = [parameter.name for parameter in report.parameters]
        self._titles = dict(zip(names, labels(names, LONGEST_TITLE), strict=True))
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
                "at": [parameter.jittered(trial) for parameter in report.parameters],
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
        x = positioned("x", self._titles[parameter.name], parameter.axis)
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
            {"trial": trial, "x": parameter.jittered(trial)}
            for trial in spread_out(failed, _MOST_FAILURES)
            if trial in parameter.positions
        ]
        foot = {"x": x, "y": {"value": "height"}}
        violin = {"x": x, "x2": {"field": "x2"}, "y": y, "detail": {"field": "option"}}
        shapes = self._violins(parameter)
        medians = [
            {
                "x": short(band.start),
                "x2": short(band.end),
                "score": short(self._comparison.axis.clamp(band.median)),
                "note": f"Median of {counted(len(band.trials), 'trial')}: {band.median:.5g}",
            }
            for band in bands(parameter, self._comparison)
        ]
        layers = [
            layer("area", violin, rows=shapes, orient="horizontal", color=MUTED, opacity=0.18),
            layer("tick", foot, rows=ticks, color=COLOURS["failed"], size=9, thickness=2),
            layer("rule", {"x": x, "x2": {"field": "x2"}, "y": y}, rows=medians, **_MEDIAN),
            layer("point", dots, *picked, filled=True),
            pinned_ring({"x": x, "y": y}, *picked),
            pinned_ring(foot, rows=ticks),
        ]
        about = {"parameter": printable(parameter.name)}
        return chart(layers, NARROW, 200, usermeta=about, **self._data)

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
            "x": positioned("x", self._titles[first.name], first.axis, padding=0),
            "y": positioned("y", self._titles[second.name], second.axis, padding=0),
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
            pinned_ring(place, *picked),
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


def importance_chart(importance: Importance) -> Spec:
    shares = list(importance.shares.items())[:_MOST_BARS]
    rows = [
        {"place": place, "share": round(share, 3), "note": f"{parameter.name}: {share:.1%}"}
        for place, (parameter, share) in enumerate(shares)
    ]
    names = labelled(((place, p.name) for place, (p, _) in enumerate(shares)), _LONGEST_NAME)
    place = {
        "x": number("share", axis=None, scale={"domain": [0, 1.25], "nice": False}),
        "y": {"field": "place", "type": "ordinal", "title": None, "axis": names},
    }
    layers = [
        layer("bar", place, color=COLOURS["completed"], cornerRadiusEnd=3, size=16),
        layer("text", place | {"text": number("share", format=".0%")}, align="left", dx=5),
    ]
    return chart(layers, WIDE, 26 * len(rows), data={"values": rows})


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
