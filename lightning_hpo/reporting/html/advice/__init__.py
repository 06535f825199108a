"""What to do next. Each rule stays silent unless chance is an unlikely explanation."""

from __future__ import annotations

from lightning_hpo.reporting.html.advice import budget, curves, edges, idle, narrowing
from lightning_hpo.reporting.html.advice.base import Advice
from lightning_hpo.reporting.html.analysis import Analysis

_MOST_CAUSES = 3

__all__ = ["Advice", "advise"]


def advise(analysis: Analysis) -> list[Advice]:
    report = analysis.report
    failures = _failures(analysis)
    identical = list(curves.identical(report))
    if identical:
        return [*identical, *failures]
    found = [*failures, *edges.edges(analysis), *curves.still_improving(report)]
    found += curves.within_noise(report)
    misled = list(curves.misled(analysis))
    found += misled
    # These rest on the early ranks of one metric. Another metric may need what this one does not.
    if not misled and len(report.metrics) == 1:
        found += narrowing.hopeless_values(analysis)
        found += idle.idle(analysis, {name for advice in found for name in advice.parameters})
    return [*found, *budget.more_budget(report)]


def _failures(analysis: Analysis) -> list[Advice]:
    """A lone failure has its place on the page, but calls for no change if the rest worked."""
    report, found = analysis.report, []
    for cause in analysis.causes[:_MOST_CAUSES]:
        if len(cause.trials) == 1 and report.best is not None:
            continue
        finding = f"{len(cause.trials)} of {len(report.trials)} trials failed"
        finding += " alike" if len(cause.trials) > 1 else ""
        if cause.region is None:
            found.append(Advice("failures", finding, cause.text))
            continue
        name, condition, others = cause.region
        action = (
            f"{cause.text}\nOf the other trials, {others or 'none'} had such a value. "
            "Fix the cause, or leave those values out of the search."
        )
        found.append(Advice("failures", f"{finding}, all with {name} {condition}", action, (name,)))
    return found
