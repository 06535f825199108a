"""Whether a new configuration is scouted first, and how far.

A scout is a throw-away run that validates sooner than the user's code would. Its value guides the
search. A trial that is promoted then trains from its start, untouched by the scout.
"""

from __future__ import annotations

from statistics import fmean

from lightning_hpo.core.trial import Look, Trial
from lightning_hpo.search.search import Search
from lightning_hpo.study.costs import Costs


class Scouting:
    def __init__(self, costs: Costs, budget: float | None) -> None:
        self.is_possible = False  # whether trials have said that they could be scouted
        self._costs, self._budget = costs, budget
        self._looked_at: dict[int, Trial] = {}

    def note(self, trial: Trial) -> None:
        if trial.look is not None:
            self._looked_at[trial.id] = trial

    def share(self, search: Search) -> float | None:
        """The part of a run that the next scout trains; None if a scout would not pay."""
        ladder, settings = search.ladder, search.settings
        if not self.is_possible or ladder.plan.earliest > 1 or self._have_failed():
            return None
        first_report = 1 / (ladder.plan.horizon or 1)
        if not ladder.plan.horizon or first_report < settings.scouted_from:
            return None
        if self._can_afford_all(search, first_report):
            return None
        warm_up = ladder.least_warm_up if ladder.plan.schedule else 0.0
        share = ladder.scouted_share or max(first_report / settings.scout_ratio, warm_up)
        # Each configuration costs a scout, and those that are promoted cost a first report too.
        promoted = share / first_report
        if ladder.scouted_share and len(ladder.rungs[0].passed) >= settings.opening:
            promoted **= search.model.reliabilities()[0]
        cost = self._relative_cost(share / first_report) + promoted
        return share if cost <= settings.dearest_scouting else None

    def _can_afford_all(self, search: Search, first_report: float) -> bool:
        """Whether each configuration of a finite space can have a first report instead."""
        size = search.space.size
        if size is None:
            return False
        if self._budget is None:
            return size <= search.settings.opening
        return size <= (self._budget - 1) / first_report  # and the best can reach its end

    def _have_failed(self) -> bool:
        """Whether some code that works has failed as a scout."""
        return any(trial.values and not trial.is_scouted for trial in self._looked_at.values())

    def _relative_cost(self, steps: float) -> float:
        """A scout's seconds, with its start and its validation, over those of a first report."""
        step, start = self._costs.step_seconds(), self._costs.least_start_seconds
        if not step:
            return steps
        looks: list[Look] = [t.look for t in self._looked_at.values() if t.look and t.look.seconds]
        scout = fmean(look.seconds for look in looks) if looks else steps * step
        return (start + scout) / (start + step)
