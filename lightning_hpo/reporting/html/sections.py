"""Which charts the page has, in what order, and what it says about each."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from lightning_hpo.core.text import counted
from lightning_hpo.reporting.html.comparisons import Comparison
from lightning_hpo.reporting.html.curve_charts import curve_charts
from lightning_hpo.reporting.html.findings import Findings
from lightning_hpo.reporting.html.importance import FEWEST_TRIALS
from lightning_hpo.reporting.html.parameter_charts import ParameterCharts, importance_chart
from lightning_hpo.reporting.html.style import Spec
from lightning_hpo.reporting.html.sweep_charts import pareto_charts, progress_chart, workers_chart

_MOST_PAIRED = 4  # parameters, which make six pairs
_MOST_AXES = 9  # of parallel coordinates; with the score's they fit a laptop's screen
_DRAG = "Stronger lines are better. Drag along an axis to choose trials, and click it to let go."


class View(NamedTuple):
    label: str  # on its button; sections whose views have the same labels switch together
    charts: list[Spec]
    note: str = ""
    is_first: bool = False


class Section(NamedTuple):
    id: str
    title: str
    note: str
    views: list[View]


def report_sections(findings: Findings) -> list[Section]:
    facts, ordered = findings.facts, findings.by_importance()
    charts = {each: ParameterCharts(facts, each) for each in findings.comparisons}

    def compared(make: Callable[[ParameterCharts], list[Spec]]) -> list[View]:
        return [_view(findings, each, make(charts[each])) for each in charts if ordered]

    def only(most: int) -> str:
        which = "most important" if findings.importance else "first"
        return f" Only the {most} {which} parameters are here." if len(ordered) > most else ""

    curves = curve_charts(facts)
    sections = [
        Section(
            "curves",
            "Learning curves",
            "A dot marks where each ended; point at it to see why. Dashes lead to the forecast.",
            [View(name if len(curves) > 1 else "", [chart]) for name, chart in curves.items()],
        ),
        Section(
            "progress",
            "Best score over time",
            "What you would have had, had the sweep ended then.",
            _alone(progress_chart(facts)),
        ),
        Section(
            "parameters",
            "Score by parameter",
            _fairness(findings) + " A triangle is off the scale, and a red tick is a failure.",
            compared(lambda each: [each.scatter(parameter) for parameter in ordered]),
        ),
        Section(
            "pairs",
            "Parameter pairs",
            "The mean score in each cell. The orange dot is the best trial." + only(_MOST_PAIRED),
            compared(lambda each: each.pairs(ordered[:_MOST_PAIRED])),
        ),
        Section(
            "parallel",
            "Parallel coordinates",
            _DRAG + only(_MOST_AXES),
            compared(lambda each: [each.parallel(ordered[:_MOST_AXES][::-1])]),
        ),
        Section(
            "importance",
            "Importance",
            "Each parameter's share of the variation in rank, over the ranges tried.",
            [_importance_view(findings, each) for each in charts if len(ordered) > 1],
        ),
        Section(
            "workers",
            "Workers",
            "A trial that was paused and resumed has several bars.",
            _alone(workers_chart(facts)),
        ),
        Section(
            "pareto",
            "Pareto front",
            "No trial beats a ringed one on every metric. A hollow one was cut short, so it shows "
            "what its weights reached and not what its configuration could.",
            [View("", pareto_charts(facts))],
        ),
    ]
    return [each for each in sections if any(view.charts or view.note for view in each.views)]


def parallel_section(findings: Findings) -> Section:
    """With every parameter."""
    facts = findings.facts
    views = [
        _view(findings, each, [ParameterCharts(facts, each).parallel(facts.parameters)])
        for each in findings.comparisons
    ]
    return Section("parallel", "Parallel coordinates", f"{_fairness(findings)} {_DRAG}", views)


def _alone(chart: Spec | None) -> list[View]:
    return [View("", [chart])] if chart else []


def _view(findings: Findings, comparison: Comparison, charts: list[Spec], note: str = "") -> View:
    label = f"{comparison.when.capitalize()} · {counted(len(comparison.scores), 'trial')}"
    return View(label, charts, note, comparison is findings.main)


def _fairness(findings: Findings) -> str:
    if all(math.isinf(each.epoch) for each in findings.comparisons):
        return "These trials all trained to their end."
    return (
        f"Scores of trials stopped at different {findings.facts.unit}s are not comparable, so each "
        "view has the best value up to one point, of the trials that got there."
    )


def _importance_view(findings: Findings, comparison: Comparison) -> View:
    importance = findings.importance.get(comparison)
    if importance is not None:
        note = f"The model predicts {importance.fit:.0%} of the variation for unseen trials."
        if comparison is not findings.comparisons[0]:
            note += " Only those that got this far count, so what stopped the rest shows less."
        return _view(findings, comparison, [importance_chart(importance)], note)
    note = "The parameters do not predict these scores well enough to tell."
    if len(comparison.scores) < FEWEST_TRIALS:
        note = f"It takes at least {FEWEST_TRIALS} trials to tell."
    return _view(findings, comparison, [], note)
