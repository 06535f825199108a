"""Which charts the page has, in what order, and what it says about each."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from lightning_hpo.core.text import counted
from lightning_hpo.reporting.html.analysis import Analysis
from lightning_hpo.reporting.html.comparisons import Comparison
from lightning_hpo.reporting.html.curve_charts import curve_charts
from lightning_hpo.reporting.html.data import Parameter
from lightning_hpo.reporting.html.importance import FEWEST_TRIALS
from lightning_hpo.reporting.html.parallel_chart import parallel_chart
from lightning_hpo.reporting.html.parameter_charts import ParameterCharts, importance_chart
from lightning_hpo.reporting.html.style import Spec
from lightning_hpo.reporting.html.sweep_charts import pareto_charts, progress_chart, workers_chart

_MOST_PAIRED = 4  # parameters, which make six pairs
_MOST_AXES = 9  # of parallel coordinates; with the score's they fit a laptop's screen
_DRAG = "Stronger lines are better. Drag along an axis to filter the table."


class Tab(NamedTuple):
    label: str  # on its button; sections whose views have the same labels switch together
    charts: list[Spec]
    note: str = ""
    is_first: bool = False


class ChartSection(NamedTuple):
    id: str
    title: str
    note: str
    views: list[Tab]


def report_sections(analysis: Analysis) -> list[ChartSection]:
    report, ordered = analysis.report, analysis.by_importance()
    charts = {each: ParameterCharts(report, each) for each in analysis.comparisons}

    def compared(make: Callable[[ParameterCharts], list[Spec]]) -> list[Tab]:
        return [_view(analysis, each, make(charts[each])) for each in charts if ordered]

    def only(most: int) -> str:
        which = "most important" if analysis.importance else "first"
        return f" Only the {most} {which} parameters are here." if len(ordered) > most else ""

    curves = curve_charts(report)
    sections = [
        ChartSection(
            "curves",
            "Learning curves",
            "A dot marks where each ended; choose it to see why. Dashes lead to the forecast.",
            [Tab(name if len(curves) > 1 else "", [chart]) for name, chart in curves.items()],
        ),
        ChartSection(
            "progress",
            "Best score over time",
            "What you would have had, had the sweep ended then.",
            _alone(progress_chart(report)),
        ),
        ChartSection(
            "parameters",
            "Score by parameter",
            _fairness(analysis)
            + " Dark lines are medians, a triangle is off the scale, and a red tick is a failure.",
            compared(lambda each: [each.scatter(parameter) for parameter in ordered]),
        ),
        ChartSection(
            "pairs",
            "Parameter pairs",
            "The mean score in each cell. The orange dot is the best trial." + only(_MOST_PAIRED),
            compared(lambda each: each.pairs(ordered[:_MOST_PAIRED])),
        ),
        ChartSection(
            "parallel",
            "Parallel coordinates",
            _DRAG + only(_MOST_AXES),
            _parallel_views(analysis, ordered[:_MOST_AXES][::-1]) if ordered else [],
        ),
        ChartSection(
            "importance",
            "Importance",
            "Each parameter's share of the variation in rank, over the ranges tried.",
            [_importance_view(analysis, each) for each in charts if len(ordered) > 1],
        ),
        ChartSection(
            "workers",
            "Workers",
            "A trial that was paused and resumed has several bars.",
            _alone(workers_chart(report)),
        ),
        ChartSection(
            "pareto",
            "Pareto front",
            "No trial beats a ringed one on every metric. A hollow one was cut short, so it shows "
            "what its weights reached and not what its configuration could.",
            [Tab("", pareto_charts(report))],
        ),
    ]
    return [each for each in sections if any(view.charts or view.note for view in each.views)]


def parallel_section(analysis: Analysis) -> ChartSection:
    """With every parameter."""
    views = _parallel_views(analysis, analysis.report.parameters)
    return ChartSection("parallel", "Parallel coordinates", f"{_fairness(analysis)} {_DRAG}", views)


def view_label(comparison: Comparison) -> str:
    return f"{comparison.when.capitalize()} · {counted(len(comparison.scores), 'trial')}"


def _parallel_views(analysis: Analysis, parameters: list[Parameter]) -> list[Tab]:
    return [
        _view(analysis, each, [parallel_chart(analysis.report, each, parameters)])
        for each in analysis.comparisons
    ]


def _alone(chart: Spec | None) -> list[Tab]:
    return [Tab("", [chart])] if chart else []


def _view(analysis: Analysis, comparison: Comparison, charts: list[Spec], note: str = "") -> Tab:
    return Tab(view_label(comparison), charts, note, comparison is analysis.main)


def _fairness(analysis: Analysis) -> str:
    if all(math.isinf(each.position) for each in analysis.comparisons):
        return "These trials all trained to their end."
    return (
        f"Scores of trials stopped at different {analysis.report.unit}s are not comparable, so "
        "each view has the score up to one point, of the trials that got there."
    )


def _importance_view(analysis: Analysis, comparison: Comparison) -> Tab:
    importance = analysis.importance.get(comparison)
    if importance is not None:
        note = f"The model predicts {importance.fit:.0%} of the variation for unseen trials."
        if comparison is not analysis.comparisons[0]:
            note += " Only those that got this far count, so what stopped the rest shows less."
        return _view(analysis, comparison, [importance_chart(importance)], note)
    note = "The parameters do not predict these scores well enough to tell."
    if len(comparison.scores) < FEWEST_TRIALS:
        note = f"It takes at least {FEWEST_TRIALS} trials to tell."
    return _view(analysis, comparison, [], note)
