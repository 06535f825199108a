"""Puts a search together from a study's sampler and assessor."""

from __future__ import annotations

from collections.abc import Sequence

from lightning_hpo.assessors import Assessor
from lightning_hpo.core.trial import Plan, Trial
from lightning_hpo.samplers import HyperoptSampler
from lightning_hpo.search.costs import CostModel
from lightning_hpo.search.guide import ModelGuide
from lightning_hpo.search.halving import HalvingPolicy
from lightning_hpo.search.ladder import Ladder
from lightning_hpo.search.model import OutcomeModel
from lightning_hpo.search.policy import Policy
from lightning_hpo.search.proposals import Proposals, nearest_point
from lightning_hpo.search.rank_model import RankModel
from lightning_hpo.search.settings import SearchSettings
from lightning_hpo.search.stopping import StoppingPolicy
from lightning_hpo.space import Space


class Search:
    """The parts that decide. A study tells the ladder of each change to a trial, and asks the rest.

    Args:
        trials: The study's own list, which grows.
        scored_at_end: Whether scores come from another split than the curves.
    """

    def __init__(
        self,
        space: Space,
        sampler: HyperoptSampler,
        assessor: Assessor | None,
        trials: Sequence[Trial],
        scored_at_end: bool,
    ) -> None:
        self.space = space
        self.settings = settings = SearchSettings()
        self.ladder = Ladder(settings)
        self.model: OutcomeModel = RankModel(self.ladder, space, settings)
        self._costs = CostModel(self.ladder, settings.cost_weight)
        self.policy: Policy = StoppingPolicy(assessor, trials)
        if assessor is not None and assessor.pauses_in_a_study and not sampler.takes_fractions:
            self.policy = HalvingPolicy(self.ladder, self.model, self._costs, trials, settings)
        self.proposals = Proposals(sampler, self.policy.pauses, space)
        self.guide = ModelGuide(self.ladder, self.model, self._costs, space, settings)
        # Where trials are cut short, their curves say more than their scores.
        if self.policy.pauses or (assessor is not None and not scored_at_end):
            sampler.accept_guide(self.guide)

    def place(self, trial: Trial) -> None:
        """The trial is new to the study, or its configuration has been revised."""
        self.ladder.place(trial, nearest_point(self.space, trial.parameters))
        self.proposals.place(trial)

    def pass_over(self, trial: Trial) -> None:
        """The trial is no part of the search, so a blank that never trains takes its id."""
        blank = Trial(trial.id, trial.parameters, trial.goal, is_excluded=True)
        self.ladder.place(blank, nearest_point(self.space, blank.parameters))
        self.ladder.observe(blank, Plan())

    def weigh_costs(self) -> None:
        """Time is the limit, so a configuration that is slow must promise more."""
        self._costs.counts = True

    def learn_from(self, earlier: Sequence[Trial]) -> None:
        """See `OutcomeModel.learn_from`. Only a sampler that `takes_a_guide` gains from it."""
        self.model.learn_from(earlier)
        self.proposals.sampler.accept_guide(self.guide)
