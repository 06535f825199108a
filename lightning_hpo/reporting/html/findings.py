"""The facts, with what is worked out from them once for the charts and the advice."""

from __future__ import annotations

from lightning_hpo.reporting.html.comparisons import Comparison, comparisons
from lightning_hpo.reporting.html.facts import Facts, Parameter
from lightning_hpo.reporting.html.importance import importance

_MOST_OF_THEM = 0.75  # of the trials; fewer are a chosen few, which hide the bad values


class Findings:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.comparisons = comparisons(facts)
        fits = ((each, importance(each, facts.varied)) for each in self.comparisons)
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
            self.facts.varied, key=lambda p: -max((f.shares.get(p, 0) for f in fits), default=0)
        )
