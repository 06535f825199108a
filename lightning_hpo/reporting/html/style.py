"""What all charts share. They are Vega-Lite specs as plain dicts.

Users' text is only ever a title or a value in the data, never a field's name. On the page, a row's
`trial` and `note` make its tooltip, and the parameter `hovered` holds the trial under the pointer.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from lightning_hpo.core.text import printable
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.reporting.html.axes import Axis, NumericAxis
from lightning_hpo.reporting.html.data import ReportData

Spec = dict[str, Any]

WIDE, NARROW = 720, 340  # pixels in a file; on the page, a chart fills its place
# In the order of the legend. Each has enough contrast on white and on the page's dark theme.
COLOURS = {
    "best": "#ea7317",
    "your own": "#9b5de5",
    "completed": "#2f7de1",
    "unfinished": "#14a697",
    "stopped": "#8d99ab",
    "part of the data": "#b59f6b",
    "failed": "#e0445b",
}
MUTED = "#7b8798"
HOVERED = {"filter": "datum.trial === hovered"}
_LONGEST_LABEL = 48

_TEXT, _LINE = "#4a5568", "#e6e9ef"
CONFIG = {
    "aria": False,  # its descriptions would put titles into expressions
    "font": "-apple-system, 'Segoe UI', Helvetica, Arial, sans-serif",
    "view": {"stroke": None},
    "axis": {
        "labelColor": _TEXT,
        "titleColor": _TEXT,
        "gridColor": _LINE,
        "domain": False,
        "ticks": False,
        "labelPadding": 6,
        "labelFontSize": 11,
        "titleFontSize": 12,
        "titleFontWeight": 600,
        "titlePadding": 8,
    },
    "legend": {
        "orient": "top",
        "labelColor": _TEXT,
        "titleColor": _TEXT,
        "labelFontSize": 12,
        "symbolOpacity": 1,
        "offset": 10,
    },
    "text": {"color": _TEXT, "fontSize": 11},
    "style": {"halo": {"stroke": "white", "strokeJoin": "round"}},  # the background's colour
    "title": {"color": _TEXT, "anchor": "start", "fontSize": 13, "subtitleColor": _TEXT},
    "range": {"ramp": ["#123f9e", "#4c9be8", "#dde4ee"]},  # from good to bad
}


def chart(layers: list[Spec], width: int, height: int, **more: Any) -> Spec:
    params = [{"name": "hovered", "value": -1}, *more.pop("params", ())]
    return {"width": width, "height": height, "params": params, "layer": layers, **more}


def layer(kind: str, encoding: Spec, *transforms: Spec, rows: Any = None, **look: Any) -> Spec:
    """`rows` are its own, or the name of a dataset; without them it has the chart's."""
    spec = {"mark": {"type": kind, **look}, "encoding": encoding, "transform": list(transforms)}
    if rows is not None:
        spec["data"] = {"name": rows} if isinstance(rows, str) else {"values": rows}
    return spec


def number(field: str, **more: Any) -> Spec:
    return {"field": field, "type": "quantitative", **more}


def label(text: str) -> str:
    """One short line, cut in the middle: the end of a dotted name says most."""
    text = printable(text).replace("\n", " ")
    if text.isidentifier():  # Vega looks some text up in objects, and finds their "constructor"
        text += " "
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"


def labelled(ticks: Iterable[tuple[float, str]], **more: Any) -> Spec:
    """A Vega axis with these labels at these places."""
    pairs = dict(ticks)
    places, labels = json.dumps([*pairs]), json.dumps([*map(label, pairs.values())])
    expression = f"{labels}[indexof({places}, datum.value)]"
    return {"values": [*pairs], "labelExpr": expression, "labelLimit": 110, **more}


def positioned(field: str, name: str, axis: Axis, padding: int = 10) -> Spec:
    """The channel for a field that holds `axis.position(value)`."""
    ticks = ((axis.position(value) or 0.0, text) for value, text in axis.ticks())
    look = labelled(
        ticks, grid=isinstance(axis, NumericAxis), labelOverlap="greedy", labelFlush=False
    )
    scale = {"domain": [0, 1], "nice": False, "padding": padding}
    return number(field, title=label(name), axis=look, scale=scale)


def scored(field: str, title: str, axis: NumericAxis) -> Spec:
    margin = 0 if axis.low < axis.high else abs(axis.low) / 10 or 1
    scale = {
        **({"type": "log"} if axis.log else {"zero": False}),
        "domain": [axis.low - margin, axis.high + margin],
        "nice": False,
        "padding": 12,
    }
    look = {"values": [value for value, _ in axis.ticks()], "format": ".6~g"}
    return number(field, title=label(title), scale=scale, axis=look)


def kind_of(trial: Trial, report: ReportData) -> str:
    if trial is report.best:
        return "best"
    if trial.state is State.FAILED:
        return "failed"
    if trial.id == report.baseline:
        return "your own"
    if trial.fraction < 1:
        return "part of the data"
    return {State.COMPLETED: "completed", State.QUEUED: "unfinished"}.get(trial.state, "stopped")


def by_kind(rows: Iterable[Spec], legend: bool = True) -> Spec:
    """The colour channel for rows that have a `kind`."""
    present = {row["kind"] for row in rows}
    kinds = [kind for kind in COLOURS if kind in present]
    return {
        "field": "kind",
        "type": "nominal",
        "scale": {"domain": kinds, "range": [COLOURS[kind] for kind in kinds]},
        "legend": {"title": None, "symbolType": "circle"} if legend else None,
    }


def best_on_top(rows: Iterable[Spec]) -> list[Spec]:
    """In the order in which to draw them."""
    order = list(COLOURS)
    return sorted(rows, key=lambda row: -order.index(row["kind"]))


def standing_out(usual: float, chosen: float) -> Spec:
    """A channel with one value for the best trial and the user's own, and one for the rest."""
    test = "datum.kind === 'best' || datum.kind === 'your own'"
    return {"condition": {"test": test, "value": chosen}, "value": usual}


def short(value: float) -> float:
    """With no more digits than a chart can show, which halves the size of the page."""
    return float(f"{value:.7g}")
