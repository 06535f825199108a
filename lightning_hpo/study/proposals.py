"""Where a study's new configurations come from."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from lightning_hpo.core.trial import State, Trial
from lightning_hpo.samplers import BayesSampler, HyperoptSampler
from lightning_hpo.samplers.base import SubsamplingSampler
from lightning_hpo.samplers.learning import LearningSampler
from lightning_hpo.space import Space
from lightning_hpo.study.outlook import Outlook

_CARRIED_OVER = 4  # a third of the opening, so that a task that has changed is still explored


def best_few(
    earlier: Sequence[Mapping[str, Any]],
    space: Space,
    own: Mapping[str, Any],
    taken: Sequence[Mapping[str, Any]],
) -> list[dict[str, Any]]:
    """A parameter that is new gets the user's own value, or else the middle of its range."""
    middle = {name: dimension.decode(0.5) for name, dimension in space.dimensions.items()}
    chosen: list[dict[str, Any]] = []
    for each in earlier:
        given = (*space.split(own).items(), *space.split(each).items())
        configuration = space.build(middle | {n: v for n, v in given if v in space.dimensions[n]})
        if configuration not in (*taken, *chosen):
            chosen.append(copy.deepcopy(configuration))
        if len(chosen) == _CARRIED_OVER:
            break
    return chosen


class Proposals:
    """Drives any sampler through Ludwig's calls. Only ours hear a trial's score more than once."""

    def __init__(self, sampler: HyperoptSampler, pauses: bool = False) -> None:
        self.sampler, self._pauses = sampler, pauses
        self._exhausted = False
        self._told: set[int] = set()
        self._placed: dict[int, dict[str, Any]] = {}

    def finished(self) -> bool:
        return self._exhausted or self.sampler.finished()

    def draw(self) -> tuple[dict[str, Any], float] | None:
        """A configuration, and the fraction of the data to train it on."""
        try:
            if isinstance(self.sampler, SubsamplingSampler):
                sample, fraction = self.sampler.sample_with_fraction()
            else:
                sample, fraction = self.sampler.sample(), 1.0
        except IndexError as error:
            if not self.sampler.finished():
                warnings.warn(
                    f"The sampler raised {error!r}, so it counts as finished.", stacklevel=1
                )
            self._exhausted = True
            return None
        self.sampler.trials_drawn += 1
        return copy.deepcopy(dict(sample)), fraction

    def end_fractions(self) -> None:
        if isinstance(self.sampler, SubsamplingSampler):
            self.sampler.budget = 1

    def place(self, trial: Trial) -> None:
        """The trial's configuration is new to the study, or has been revised."""
        if isinstance(self.sampler, LearningSampler):
            history = self.sampler.history_at(trial.fraction)
            before = self._placed.get(trial.id)
            if before is not None and history.key(before) != history.key(trial.parameters):
                history.give_up(before)
            history.reserve(trial.parameters)
            self._placed[trial.id] = trial.parameters

    def tell(self, trial: Trial) -> None:
        """The trial has ended or paused; most that pause never go on, so this cannot wait."""
        score = trial.score
        if self._pauses and trial.values:  # one that is left paused gets no score on another split
            score = trial.curve_score
        if trial.state is State.FAILED:
            score = None
        scores = (score, *trial.other_scores) if trial.other_goals else score
        if trial.id in self._told:
            if self._pauses and isinstance(self.sampler, LearningSampler):
                self.sampler.revise(trial.parameters, scores)
            return
        self._told.add(trial.id)
        self.sampler.trials_told = self._told
        parameters = copy.deepcopy(trial.parameters)
        if isinstance(self.sampler, SubsamplingSampler):
            self.sampler.update_with_fraction(
                parameters, math.nan if score is None else score, trial.fraction
            )
        elif score is None:
            self.sampler.failed(parameters)
        else:
            self.sampler.update(parameters, scores)

    def restore(self, trials: Sequence[Trial]) -> None:
        if isinstance(self.sampler, SubsamplingSampler):
            self.sampler.skip_with_fractions([trial.fraction for trial in trials])
        else:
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

    def draw(self) -> tuple[dict[str, Any], float]:
        return self.sampler.propose(self._outlook.surrogate(), self._outlook.opening), 1.0

    def place(self, trial: Trial) -> None:
        super().place(trial)
        self.sampler.drawn = max(self.sampler.drawn, trial.id + 1)  # the user's own counts too

    def tell(self, trial: Trial) -> None:
        """The outlook knows already."""
