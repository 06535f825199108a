"""A report's data, with what is worked out from it once for the charts and the advice."""

from __future__ import annotations

from lightning_hpo.reporting.html.comparisons import Comparison, comparisons
from lightning_hpo.reporting.html.data import Parameter, ReportData
from lightning_hpo.reporting.html.failures import causes
from lightning_hpo.reporting.html.importance import importance

_MOST_OF_THEM = 0.75  # of the trials; fewer are a chosen few, which hide the bad values


class Analysis:
    def __init__(self, report: ReportData) -> None:
        self.report = report
        self.comparisons = comparisons(report)
        self.causes = causes(report)
        fits = ((each, importance(each, report.varied)) for each in self.comparisons)
        self.importance = {comparison: fit for comparison, fit in fits if fit}

    @property
    def main(self) -> Comparison | None:
        """The comparison to show first, or alone: the latest that most trials reached."""
        most = max((len(each.scores) for each in self.comparisons), default=0)
        large = [each for each in self.comparisons if len(each.scores) >= _MOST_OF_THEM * most]
        return large[-1] if large else None

    def by_importance(self) -> list[Parameter]:
        """The parameters that vary, by the largest share that each has in any comparison."""
        fits = self.importance.values()
        return sorted(
            self.report.varied, key=lambda p: -max((f.shares.get(p, 0) for f in fits), default=0)
        )
