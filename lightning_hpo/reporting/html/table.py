"""The table of trials, for the page and for spreadsheets."""

from __future__ import annotations

import csv
import io
import json
import math
from typing import Any, NamedTuple

from lightning_hpo.core.pareto import pareto_front
from lightning_hpo.core.text import printable, root_cause
from lightning_hpo.core.trial import State
from lightning_hpo.reporting.html.data import ReportData
from lightning_hpo.storage.encoding import readable_json

_FORMULA_STARTS = ("=", "+", "-", "@")
_LONGEST_CELL = 32_000  # Excel's limit is 32,767 characters


class Column(NamedTuple):
    title: str
    role: str  # "parameter" and "score" have the user's names; the others are ours
    cells: list[Any]  # for each trial, best first
    goal: str | None = None  # of a score


def columns(report: ReportData) -> list[Column]:
    """Those that say nothing about this sweep are left out."""
    trials, unit = report.ranking, report.unit
    scores = [
        (None,) * len(report.metrics) if t.state is State.FAILED else t.scores for t in trials
    ]
    names = dict.fromkeys(name for trial in report.trials for name in trial.parameters)
    metrics = enumerate(
        zip(report.metrics, (report.goal, *report.settings.other_goals), strict=False)
    )
    front = {trial.id for trial in pareto_front(trials)} if len(report.metrics) > 1 else ()

    def ours(title: str, cells: list[Any]) -> Column:
        return Column(title, title, cells)

    confirmed = report.confirmation.means if report.confirmation else {}
    optional = [
        ours("seconds", [round(trial.seconds + trial.overhead, 2) or None for trial in trials]),
        ours("scout", [trial.look.value if trial.look else None for trial in trials]),
        ours("data_fraction", [t.fraction if t.fraction < 1 else None for t in trials]),
        ours("baseline", [trial.id == report.baseline or None for trial in trials]),
        ours("recovered", [trial.recovered or None for trial in trials]),
        ours("pareto", [trial.id in front or None for trial in trials]),
    ]
    return [
        ours("trial", [trial.id for trial in trials]),
        ours("status", [report.status(trial) for trial in trials]),
        *(Column(name, "score", [s[i] for s in scores], goal) for i, (name, goal) in metrics),
        *([ours("confirmed", [confirmed.get(t.id) for t in trials])] if confirmed else []),
        ours(
            f"best_{unit}", [report.position(trial, trial.scored_step) or None for trial in trials]
        ),
        ours(f"{unit}s", [report.position(trial, trial.steps) or None for trial in trials]),
        *(Column(str(n), "parameter", [t.parameters.get(n) for t in trials]) for n in names),
        *(column for column in optional if any(column.cells)),
        ours("reason", [report.reason(trial) for trial in trials]),
        ours("error", [trial.error and root_cause(trial.error) for trial in trials]),
    ]


def as_csv(table: list[Column]) -> bytes:
    """With a byte-order mark, without which Excel garbles accents."""
    taken = {column.title for column in table if column.role != "parameter"}
    titles = [
        f"{title} (parameter)" if role == "parameter" and title in taken else title
        for title, role, *_ in table
    ]
    text = io.StringIO()
    rows = (titles, *zip(*(column.cells for column in table), strict=True))
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")


def _cell(value: Any) -> Any:
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    if value is None or isinstance(value, int):
        return value
    text = str(value)
    if isinstance(value, (list, dict)):
        text = json.dumps(json.loads(readable_json(value)), ensure_ascii=False)
    text = printable(text)[:_LONGEST_CELL]
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
