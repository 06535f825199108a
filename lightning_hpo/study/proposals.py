"""Where a study's new configurations come from."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from lightning_hpo.assessors.ladder import Ladder
from lightning_hpo.samplers import BayesSampler, HyperoptSampler
from lightning_hpo.trial import State, Trial


class Proposals:
    """Drives any sampler through Ludwig's calls. It hears each trial's score once."""

    def __init__(self, sampler: HyperoptSampler) -> None:
        self.sampler = sampler
        self._exhausted = False
        self._told: set[int] = set()

    def finished(self) -> bool:
        return self._exhausted or self.sampler.finished()

    def draw(self) -> dict[str, Any] | None:
        try:
            return copy.deepcopy(dict(self.sampler.sample()))
        except IndexError:
            self._exhausted = True
            return None

    def place(self, trial: Trial) -> None:
        """The trial's configuration is not the one that the sampler drew."""

    def tell(self, trial: Trial) -> None:
        """The trial has ended or paused; most that pause never go on, so this cannot wait."""
        if trial.score is None or trial.state is State.FAILED or trial.id in self._told:
            return
        self._told.add(trial.id)
        self.sampler.update(copy.deepcopy(trial.parameters), trial.score)

    def restore(self, trials: Sequence[Trial]) -> None:
        self.sampler.skip(len(trials))
        for trial in trials:
            if trial.state is not State.QUEUED:
                self.tell(trial)


class GuidedProposals(Proposals):
    """Shows a BayesSampler the standing of every trial, however far it has trained."""

    sampler: BayesSampler

    def __init__(self, sampler: BayesSampler, ladder: Ladder) -> None:
        super().__init__(sampler)
        self._ladder = ladder

    def draw(self) -> dict[str, Any]:
        return self.sampler.propose(self._ladder.standings())

    def place(self, trial: Trial) -> None:
        self.sampler.place(trial.id, trial.parameters)

    def tell(self, trial: Trial) -> None:
        """The ladder knows already."""

    def restore(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            self.place(trial)
