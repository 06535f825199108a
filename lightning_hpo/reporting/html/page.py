"""Puts a page together as one file of HTML."""

from __future__ import annotations

import html
import json
import math
from collections.abc import Iterable
from importlib import resources
from string import Template
from typing import Any

from lightning_hpo.core.text import describe_value, printable
from lightning_hpo.reporting.html.advice import advise
from lightning_hpo.reporting.html.analysis import Analysis
from lightning_hpo.reporting.html.data import ReportData
from lightning_hpo.reporting.html.headline import figures, summary
from lightning_hpo.reporting.html.library import vega_script
from lightning_hpo.reporting.html.sections import ChartSection, report_sections
from lightning_hpo.reporting.html.style import CONFIG
from lightning_hpo.reporting.html.table import columns

_TRACEBACK_CHARACTERS = 2_000_000  # in all; each trial's output.log has the whole of its own
_LONGEST_TRACEBACK = 6000
_NOTHING_TO_ADVISE = (
    "Nothing in these trials clearly calls for a change. This looked for a best value at the edge "
    "of its range, a parameter that makes no difference, a leader that was still improving, a gain "
    "within the noise, early ranks that misled, and failures that share a cause."
)


class _Html(str):
    """Markup. All other text is escaped."""


def _tag(name: str, *content: str, **attributes: str) -> _Html:
    inner = "".join(each if isinstance(each, _Html) else _escaped(each) for each in content)
    pairs = (f' {key.rstrip("_")}="{_escaped(value)}"' for key, value in attributes.items())
    return _Html(f"<{name}{''.join(pairs)}>{inner}</{name}>")


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def report_page(report: ReportData) -> bytes:
    analysis = Analysis(report)
    top = [_figures(report), _tag("div", *_best(report), *_advice(analysis), class_="verdict")]
    return page(report, summary(report), report_sections(analysis), top)


def page(
    report: ReportData, subtitle: str, sections: list[ChartSection], top: Iterable[_Html] = ()
) -> bytes:
    """The sections' charts and the table of trials are drawn by page.js, from the data."""
    datasets: dict[str, Any] = {}
    drawn = {}
    for section in sections:
        drawn[section.id] = [view._asdict() for view in section.views]
        for view in drawn[section.id]:
            for chart in view["charts"]:  # those that charts share are stored once
                datasets |= chart.get("datasets", {})
            view["charts"] = [c | {"datasets": list(c.get("datasets", ()))} for c in view["charts"]]
    data = {"config": CONFIG, "datasets": datasets, "sections": drawn, "table": _table(report)}
    cards = [_card(section.id, section.title, section.note) for section in sections]
    if report.trials:
        note = f"A score is a trial's best value, in however many {report.unit}s it had."
        cards.append(_card("trials", "Trials", note))
    header = _tag("header", _tag("h1", report.name), _tag("p", subtitle))
    # With no "<" in it, nothing in the data can end its script element.
    text = json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    parts = {
        "title": _escaped(report.name),
        "body": _tag("main", header, *top, *cards),
        "data": text,
    }
    parts |= {"style": _asset("page.css"), "script": _asset("page.js")}
    return Template(_asset("page.html")).substitute(parts, vega=vega_script()).encode()


def _asset(name: str) -> str:
    return (resources.files(__package__) / name).read_text("utf-8")


def _card(id: str, title: str, note: str, *content: _Html) -> _Html:
    heading = _tag("div", _tag("h2", title), class_="heading")
    return _tag("section", heading, _tag("p", note, class_="note") if note else "", *content, id=id)


def _figures(report: ReportData) -> _Html:
    tiles = (
        _tag("div", _tag("h2", title), _tag("strong", value), _tag("p", detail))
        for title, value, detail in figures(report)
    )
    return _tag("div", *tiles, id="figures")


def _best(report: ReportData) -> list[_Html]:
    if report.best is None or not report.best.parameters:
        return []
    shown = {"best": report.best}
    if report.baseline not in (None, report.best.id):
        shown["your own"] = report.trials[report.baseline or 0]
    rows = [_tag("tr", _tag("td"), *(_tag("th", name) for name in shown))] if len(shown) > 1 else []
    for name in report.best.parameters:
        values = (describe_value(trial.parameters.get(name, "")) for trial in shown.values())
        rows.append(_tag("tr", _tag("th", str(name)), *(_tag("td", value) for value in values)))
    return [_card("best", "Best configuration", "", _tag("div", _tag("table", *rows)))]


def _advice(analysis: Analysis) -> list[_Html]:
    items = [
        _tag("li", _tag("strong", advice.finding), _tag("p", advice.action), class_=advice.kind)
        for advice in advise(analysis)
    ]
    note = "" if items else _NOTHING_TO_ADVISE
    card = _card("advice", "What to do next", note, _tag("ul", *items))
    return [card] if items or analysis.report.best else []


def _table(report: ReportData) -> dict[str, Any]:
    errors = {trial.id: trial.error for trial in report.trials if trial.error}
    room = min(_TRACEBACK_CHARACTERS // max(len(errors), 1), _LONGEST_TRACEBACK)
    return {
        "columns": [
            {"title": printable(title), "role": role, "cells": list(map(_cell, cells))}
            for title, role, cells in columns(report)
            if any(cell is not None for cell in cells)
        ],
        "tracebacks": {trial: printable(error[-room:]) for trial, error in errors.items()},
        "best": report.best and report.best.id,
    }


def _cell(value: Any) -> Any:
    """Numbers stay numbers, so that they sort as such."""
    if value is None or (type(value) is int and abs(value) < 2**53):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return float(f"{value:.9g}")
    return printable(describe_value(value))
