"""Puts a page together as one file of HTML."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from importlib import resources
from string import Template
from typing import Any

from lightning_hpo.core.text import describe_value, printable
from lightning_hpo.reporting.html.analysis import Analysis
from lightning_hpo.reporting.html.cards import top_cards
from lightning_hpo.reporting.html.data import ReportData
from lightning_hpo.reporting.html.headline import summary
from lightning_hpo.reporting.html.labels import short_labels
from lightning_hpo.reporting.html.library import vega_script
from lightning_hpo.reporting.html.markup import Html, card, escaped, tag
from lightning_hpo.reporting.html.packing import SpecPacker
from lightning_hpo.reporting.html.sections import ChartSection, report_sections
from lightning_hpo.reporting.html.style import CONFIG, LONGEST_TITLE
from lightning_hpo.reporting.html.table import columns

_TRACEBACK_CHARACTERS = 2_000_000  # in all; each trial's output.log has the whole of its own
_LONGEST_TRACEBACK = 6000
_SCRIPTS = ("shared", "pinning", "filter", "table", "brushing", "charts")  # each uses those before


def report_page(report: ReportData) -> bytes:
    analysis = Analysis(report)
    return page(report, summary(report), report_sections(analysis), top_cards(analysis))


def page(
    report: ReportData, subtitle: str, sections: list[ChartSection], top: Iterable[Html] = ()
) -> bytes:
    """The sections' charts and the table of trials are drawn by the scripts, from the data."""
    packer = SpecPacker()
    drawn = {
        section.id: [
            view._asdict() | {"charts": [packer.pack(chart) for chart in view.charts]}
            for view in section.views
        ]
        for section in sections
    }
    data = {"config": CONFIG, "sections": drawn, "table": _table(report)}
    data |= {"datasets": packer.datasets, "channels": packer.channels}
    cards = [card(section.id, section.title, section.note) for section in sections]
    if report.trials:
        rule = report.settings.score
        note = (
            f"A score is a trial's {rule} value, in however many {report.unit}s it had. "
            "Choose a trial, here or in any chart, to pin it beside the best."
        )
        cards.append(card("trials", "Trials", note))
    heading = " · ".join(filter(None, (report.provenance.subject, report.name)))
    title = " · ".join(filter(None, (heading, report.provenance.date)))
    # With no "<" in it, nothing in the data can end its script element.
    text = json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    parts = {
        "title": escaped(title),
        "body": tag("main", _header(report, heading, subtitle), *top, *cards),
        "data": text,
    }
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    parts |= {"style": _asset("page.css"), "script": script}
    return Template(_asset("page.html")).substitute(parts, vega=vega_script()).encode()


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text("utf-8")


def _header(report: ReportData, heading: str, subtitle: str) -> Html:
    provenance = report.provenance
    lines = [tag("p", " · ".join(filter(None, (provenance.date, subtitle))))]
    for label, text in (("Folder", provenance.folder), ("Started with", provenance.started_with)):
        if text:
            lines.append(tag("p", f"{label} ", tag("code", str(text)), class_="note"))
    return tag("header", tag("h1", heading), *lines)


def _table(report: ReportData) -> dict[str, Any]:
    errors = {trial.id: trial.error for trial in report.trials if trial.error}
    room = min(_TRACEBACK_CHARACTERS // max(len(errors), 1), _LONGEST_TRACEBACK)
    shown = [each for each in columns(report) if any(cell is not None for cell in each.cells)]
    labels = short_labels([each.title for each in shown], LONGEST_TITLE)
    return {
        "columns": [
            {
                "title": printable(each.title),
                "label": label,
                "role": each.role,
                "goal": each.goal,
                "cells": list(map(_cell, each.cells)),
            }
            for each, label in zip(shown, labels, strict=True)
        ],
        "tracebacks": {
            trial: printable(error[-room:].expandtabs()) for trial, error in errors.items()
        },
        "unit": report.unit,
        "best": report.best and report.best.id,
    }


def _cell(value: Any) -> Any:
    """Numbers stay numbers, so that they sort as such."""
    if value is None or (type(value) is int and abs(value) < 2**53):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return float(f"{value:.9g}")
    return printable(describe_value(value))
