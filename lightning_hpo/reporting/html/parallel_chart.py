"""Parallel coordinates: each trial is a line through its values to its score."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

from lightning_hpo.reporting.html.axes import Axis
from lightning_hpo.reporting.html.comparisons import Comparison
from lightning_hpo.reporting.html.data import Parameter, ReportData, spread_out
from lightning_hpo.reporting.html.labels import short_labels
from lightning_hpo.reporting.html.style import (
    COLOURS,
    HOVERED,
    MUTED,
    PINK,
    PINNED,
    WIDE,
    Spec,
    chart,
    label,
    labels,
    layer,
    number,
)

_MOST_VERTICES = 30_000  # of the lines in parallel coordinates; more make dragging slow
_AXIS_WIDTH = 130  # pixels that an axis of parallel coordinates needs for its labels
_HEADING_LINE = 15
_ROOM_FOR_TICKS = 0.4  # left of the first axis, in gaps between axes
_LINE_HEIGHT = 14  # pixels
_LONGEST_TICK = 16  # characters


def parallel_chart(
    report: ReportData, comparison: Comparison, parameters: Sequence[Parameter]
) -> Spec:
    """The page lets people drag along an axis, which sets its entry in `ranges`."""
    axes = [*(parameter.axis for parameter in parameters), comparison.axis]
    names = [*(parameter.name for parameter in parameters), comparison.metric]
    lines = [
        {
            "trial": trial,
            "rank": round(comparison.ranks[trial], 3),
            "best": report.trials[trial] is report.best,
            "note": f"{comparison.scores[trial]:.5g} {comparison.when}",
            "at": [
                *(parameter.jittered(trial, 0.05) for parameter in parameters),
                comparison.axis.position(comparison.scores[trial]),
            ],
        }
        for trial in spread_out(list(comparison.scores), _MOST_VERTICES // len(axes))[::-1]
    ]
    headings = [_wrapped(name) for name in short_labels(names, 2 * _HEADING_LINE)]
    posts = [
        {"axis": index, "name": lines, "raised": _LINE_HEIGHT * (len(lines) - 1)}
        for index, lines in enumerate(headings)
    ]
    ticks = [
        {"axis": index, "at": axis.position(value), "text": text}
        for index, axis in enumerate(axes)
        for value, text in _short_ticks(axis)
    ]
    x = number(
        "axis",
        axis=None,
        scale={"domain": [-0.5 - _ROOM_FOR_TICKS, len(axes) - 0.5], "nice": False},
    )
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
    above = {"dy": {"expr": "-datum.raised"}, "lineHeight": _LINE_HEIGHT}
    heading = {"x": x, "y": {"value": -8}, "text": {"field": "name"}}
    marks = {"x": x, "y": y, "text": {"field": "text"}}
    beside = {"rows": ticks, "align": "right", "dx": -5}
    layers = [
        layer("line", path | look, *unroll, strokeWidth=1.5),
        layer("line", path, {"filter": "datum.best"}, *unroll, color=COLOURS["best"], size=3),
        layer("line", path, HOVERED, *unroll, color=COLOURS["unfinished"], size=3),
        layer("line", path, PINNED, *unroll, color=PINK, size=3),
        layer("rule", {"x": x}, rows=posts, color=MUTED),
        layer("rule", stretch, *brush, rows=posts, color=COLOURS["best"], size=12, opacity=0.4),
        layer("text", heading, rows=posts, fontWeight=600, fontSize=12, **above),
        layer("text", marks, style="halo", strokeWidth=3, **beside),
        layer("text", marks, **beside),
    ]
    least = _AXIS_WIDTH * len(axes)
    ranges = {"name": "ranges", "value": [None] * len(axes)}
    more = {"params": [ranges], "data": {"values": lines}, "usermeta": {"leastWidth": least}}
    return chart(layers, max(WIDE, least), 320, **more)


def _wrapped(name: str) -> list[str]:
    lines = [""]
    for part in re.findall(rf"[^._/…]{{1,{_HEADING_LINE - 1}}}[._/…]?|[._/…]", name):
        if len(lines[-1] + part) > _HEADING_LINE:
            lines.append("")
        lines[-1] += part
    return [label(line) for line in lines]


def _short_ticks(axis: Axis) -> list[tuple[Any, str]]:
    ticks = axis.ticks()
    texts = labels((text for _, text in ticks), _LONGEST_TICK)
    return [(value, text) for (value, _), text in zip(ticks, texts, strict=True)]
