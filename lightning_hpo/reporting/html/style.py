"""What all charts share. They are Vega-Lite specs as plain dicts.

Users' text is only ever a title or a value in the data, never a field's name. On the page, a row's
`trial` and `note` make its tooltip, and the parameters `hovered` and `pinned` each hold a trial.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from lightning_hpo.core.trial import State, Trial
from lightning_hpo.reporting.html.axes import Axis, NumericAxis
from lightning_hpo.reporting.html.data import ReportData
from lightning_hpo.reporting.html.labels import short_labels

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
PINK = "#e0309f"  # of the pinned trial
HOVERED = {"filter": "datum.trial === hovered"}
PINNED = {"filter": "datum.trial === pinned"}
LONGEST_TITLE = 32  # characters
_LONGEST_TICK = 18
_CHARACTERS_ACROSS = 40  # of a narrow chart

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
    "style": {
        "halo": {"stroke": "white", "strokeJoin": "round"},  # the background's colour
        "median": {"stroke": "#1b2433"},
    },
    "title": {"color": _TEXT, "anchor": "start", "fontSize": 13, "subtitleColor": _TEXT},
    "range": {"ramp": ["#123f9e", "#4c9be8", "#dde4ee"]},  # from good to bad
}


def chart(layers: list[Spec], width: int, height: int, **more: Any) -> Spec:
    params = [{"name": "hovered", "value": -1}, {"name": "pinned", "value": -1}]
    params += more.pop("params", ())
    return {"width": width, "height": height, "params": params, "layer": layers, **more}


def layer(kind: str, encoding: Spec, *transforms: Spec, rows: Any = None, **look: Any) -> Spec:
    """`rows` are its own, or the name of a dataset; without them it has the chart's."""
    spec = {"mark": {"type": kind, **look}, "encoding": encoding, "transform": list(transforms)}
    if rows is not None:
        spec["data"] = {"name": rows} if isinstance(rows, str) else {"values": rows}
    return spec


def number(field: str, **more: Any) -> Spec:
    return {"field": field, "type": "quantitative", **more}


def label(text: str, longest: int = LONGEST_TITLE) -> str:
    (text,) = short_labels([text], longest)
    # Vega looks some text up in objects, and finds their "constructor".
    return f"{text} " if text.isidentifier() else text


def labels(texts: Iterable[str], longest: int) -> list[str]:
    """No two are the same."""
    return [label(text, len(text)) for text in short_labels(list(texts), longest)]


def labelled(ticks: Iterable[tuple[float, str]], longest: int = _LONGEST_TICK, **more: Any) -> Spec:
    """A Vega axis with these labels at these places."""
    pairs = dict(ticks)
    places, texts = json.dumps([*pairs]), json.dumps(labels(pairs.values(), longest))
    expression = f"{texts}[indexof({places}, datum.value)]"
    return {"values": [*pairs], "labelExpr": expression, "labelLimit": 0, **more}


def positioned(field: str, title: str, axis: Axis, padding: int = 10) -> Spec:
    """The channel for the field "x" or "y", which holds `axis.position(value)`."""
    ticks = [(axis.position(value) or 0.0, text) for value, text in axis.ticks()]
    is_numeric = isinstance(axis, NumericAxis)
    look = labelled(ticks, grid=is_numeric, labelOverlap=is_numeric and "greedy", labelFlush=False)
    widest = min(max((len(text) for _, text in ticks), default=0), _LONGEST_TICK)
    if field == "x" and not is_numeric and widest * len(ticks) > _CHARACTERS_ACROSS:
        look["labelAngle"] = -40
    scale = {"domain": [0, 1], "nice": False, "padding": padding}
    return number(field, title=title, axis=look, scale=scale)


def pinned_ring(place: Spec, *transforms: Spec, **more: Any) -> Spec:
    """The layer that marks the pinned trial among dots."""
    look = {"color": PINK, "size": 240, "strokeWidth": 2.5, "opacity": 1}
    return layer("point", place, PINNED, *transforms, **look, **more)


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
