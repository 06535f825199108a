"""Where a study's new configurations come from."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from lightning_hpo.samplers import BayesSampler, HyperoptSampler
from lightning_hpo.space import Space
from lightning_hpo.study.outlook import Outlook
from lightning_hpo.trial import State, Trial

_CARRIED_OVER = 4  # a third of the opening, so that a task that has changed is still explored


def best_few(
    earlier: Sequence[Mapping[str, Any]],
    space: Space,
    own: Mapping[str, Any],
    taken: Sequence[Mapping[str, Any]],
) -> list[dict[str, Any]]:
    """A parameter that is new gets the user's own value, or else the middle of its range."""
    fill = {
        name: own[name] if name in own and own[name] in dimension else dimension.decode(0.5)
        for name, dimension in space.dimensions.items()
    }
    chosen: list[dict[str, Any]] = []
    for configuration in (fill | dict(each) for each in earlier):
        if len(chosen) < _CARRIED_OVER and configuration not in (*taken, *chosen):
            chosen.append(copy.deepcopy(configuration))
    return chosen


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
            sample = copy.deepcopy(dict(self.sampler.sample()))
        except IndexError:
            self._exhausted = True
            return None
        self.sampler.trials_drawn += 1
        return sample

    def place(self, trial: Trial) -> None:
        """The trial's configuration is new to the study, or has been revised."""
        if isinstance(self.sampler, BayesSampler):
            self.sampler.reserve(trial.parameters)

    def tell(self, trial: Trial) -> None:
        """The trial has ended or paused; most that pause never go on, so this cannot wait."""
        if trial.score is None or trial.state is State.FAILED or trial.id in self._told:
            return
        self._told.add(trial.id)
        self.sampler.trials_told = self._told
        self.sampler.update(copy.deepcopy(trial.parameters), trial.score)

    def restore(self, trials: Sequence[Trial]) -> None:
        self.sampler.skip(len(trials))
        self._told = set(self.sampler.trials_told)
        for trial in trials:
            if trial.state is not State.QUEUED:
                self.tell(trial)


class GuidedProposals(Proposals):
    """Lets a BayesSampler learn from every trial, however far it has trained."""

    sampler: BayesSampler

    def __init__(self, sampler: BayesSampler, outlook: Outlook) -> None:
        super().__init__(sampler)
        self._outlook = outlook

    def draw(self) -> dict[str, Any]:
        return self.sampler.propose(self._outlook.surrogate(), self._outlook.opening)

    def place(self, trial: Trial) -> None:
        super().place(trial)
        self.sampler.drawn = max(self.sampler.drawn, trial.id + 1)  # the user's own counts too

    def tell(self, trial: Trial) -> None:
        """The outlook knows already."""
