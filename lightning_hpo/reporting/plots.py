"""Ludwig's plots of a sweep's results, and the plot of one run's curve."""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

from lightning_hpo.core.checks import integer, keyword
from lightning_hpo.core.errors import ConfigError, SweepError
from lightning_hpo.core.goal import parse_goal
from lightning_hpo.core.text import counted, printable
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.reporting.html.analysis import Analysis
from lightning_hpo.reporting.html.curve_charts import curve_charts, forecasts
from lightning_hpo.reporting.html.data import ReportData
from lightning_hpo.reporting.html.headline import summary
from lightning_hpo.reporting.html.images import FORMATS, Chart, write
from lightning_hpo.reporting.html.page import page
from lightning_hpo.reporting.html.parameter_charts import ParameterCharts
from lightning_hpo.reporting.html.sections import parallel_section
from lightning_hpo.reporting.html.sources import read_statistics
from lightning_hpo.storage.events import SweepSettings
from lightning_hpo.storage.results import STATISTICS
from lightning_hpo.storage.state import TrialDetails

FilePath = str | os.PathLike[str]

_PAIRS, _HIPLOT = "pair_plot", "hiplot"
_MOST_PAIRED = 10  # parameters, which make 45 pairs
_LONGEST_NAME = 200  # bytes; most file systems allow 255
_LINE = 110  # characters that fit above a chart


def hyperopt_report(
    hyperopt_stats_path: FilePath,
    output_directory: FilePath | None = None,
    file_format: str = "pdf",
) -> list[Path]:
    """Write `hyperopt_<parameter>` for each parameter, and `hyperopt_pair_plot`.

    Args:
        hyperopt_stats_path: A `hyperopt_statistics.json`, ours or Ludwig's, or its folder.
        output_directory: By default, the folder that it is in.
        file_format: "pdf", "png", "svg" or "html".
    """
    suffix = keyword(file_format, FORMATS, "file_format")
    analysis, folder = _read(hyperopt_stats_path, output_directory)
    report = analysis.report
    views = {each: ParameterCharts(report, each) for each in analysis.comparisons}
    caution = ["Each panel has only the trials that got that far."] if len(views) > 1 else []
    charts = {}
    names = _file_names(parameter.name for parameter in report.parameters)
    for name, parameter in zip(names, report.parameters, strict=True):
        panels = [view.scatter(parameter, legend=True) for view in views.values()]
        charts[name] = Chart(report, parameter.name, panels, caution)
    paired = analysis.by_importance()[:_MOST_PAIRED]
    main = analysis.main
    if main and (panels := views[main].pairs(paired)):
        among = f"{main.when.capitalize()}, among {counted(len(main.scores), 'trial')}."
        charts[_PAIRS] = Chart(report, f"Mean {report.metric}", panels, [among])
    return [chart.save(folder / f"hyperopt_{name}.{suffix}") for name, chart in charts.items()]


def hyperopt_hiplot(
    hyperopt_stats_path: FilePath, output_directory: FilePath | None = None
) -> Path:
    """Write `hyperopt_hiplot.html`: parallel coordinates of all parameters and the metric.

    The arguments are those of `hyperopt_report`.
    """
    analysis, folder = _read(hyperopt_stats_path, output_directory)
    content = page(analysis.report, summary(analysis.report), [parallel_section(analysis)])
    return write(folder / f"hyperopt_{_HIPLOT}.html", content)


def _read(location: FilePath, output_directory: FilePath | None) -> tuple[Analysis, Path]:
    path = Path(location).expanduser()
    path = path / STATISTICS if path.is_dir() else path
    analysis = Analysis(read_statistics(path))
    if not analysis.comparisons:
        raise SweepError(f"No trial in {path} has a score, so there is nothing to plot.")
    return analysis, path.parent if output_directory is None else Path(
        output_directory
    ).expanduser()


def _file_names(parameters: Iterable[str]) -> list[str]:
    """Safe on any file system, and distinct even on one that ignores case."""
    names, taken = [], {_PAIRS, _HIPLOT}
    for parameter in parameters:
        safe = re.sub(r"[^\w.\[\]()-]", "_", parameter).encode()[:_LONGEST_NAME]
        name = stem = safe.decode(errors="ignore")
        count = 1
        while name.casefold() in taken:
            name = f"{stem}-{(count := count + 1)}"
        taken.add(name.casefold())
        names.append(name)
    return names


def plot_curve(
    curve: Iterable[float],
    metric: str,
    goal: str,
    horizon: int | None,
    reason: str | None = None,
    path: FilePath | None = None,
) -> Chart:
    """One run's reported values, with the forecast for report `horizon` if it ended before that.

    The chart shows in a notebook. With a `path`, it is also saved as PNG, PDF, SVG or HTML.
    """
    goal = parse_goal(goal)
    trial = Trial(0, {}, goal, reason=reason)
    trial.horizon = None if horizon is None else integer(horizon, "horizon", least=1)
    for value in curve:
        trial.record(float(value))
    is_whole = reason is None and trial.steps >= (trial.horizon or 0)
    trial.state = State.COMPLETED if is_whole else State.STOPPED
    settings, details = (
        SweepSettings(metric=metric, goal=goal),
        TrialDetails.counting_reports(trial),
    )
    report = ReportData(metric, settings, [trial], [details], outcome="ended")
    panels = list(curve_charts(report).values())
    if not panels:
        raise ConfigError(f"There is no finite value of {metric} to plot. Run `fit` first.")
    lines = [f"Best {trial.best_value or 0:.4g}, at report {trial.best_step}."]
    for forecast in forecasts(report).values():
        lines[0] += f" Forecast for report {horizon}: {forecast}."
    lines += textwrap.wrap(printable(f"Stopped: {reason}."), _LINE) if reason else []
    chart = Chart(report, metric, panels, lines)
    if path is not None:
        chart.save(path)
    return chart
