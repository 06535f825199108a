"""Where a study's new configurations come from."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lightning_hpo.core.trial import State, Trial
from lightning_hpo.samplers import HyperoptSampler
from lightning_hpo.samplers.gaussian_process import Array
from lightning_hpo.space import Space

_CARRIED_OVER = 4  # a third of the opening, so that a task that has changed is still explored


def nearest_point(space: Space, parameters: Mapping[str, Any]) -> Array:
    """In the unit cube. A value that is missing, or that the space cannot place, is the middle."""
    if parameters in space:
        return space.encode(parameters)
    values, point = space.split(parameters), np.full(len(space), 0.5)
    for axis, (name, dimension) in enumerate(space.dimensions.items()):
        with suppress(KeyError, TypeError, ValueError, ArithmeticError):
            point[axis] = dimension.encode(values[name])
    return np.nan_to_num(point, nan=0.5).clip(0, 1)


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
    """Drives any sampler through Ludwig's calls, in which `update` hears of a trial once."""

    def __init__(self, sampler: HyperoptSampler, pauses: bool) -> None:
        self.sampler, self._pauses = sampler, pauses
        self._exhausted = False
        self._told: set[int] = set()
        self._placed: dict[int, dict[str, Any]] = {}

    def finished(self) -> bool:
        return self._exhausted or self.sampler.finished()

    def draw(self) -> tuple[dict[str, Any], float] | None:
        """A configuration, and the fraction of the data to train it on."""
        try:
            sample, fraction = self.sampler.sample_with_fraction()
        except IndexError as error:
            if not self.sampler.finished():
                warnings.warn(
                    f"The sampler raised {error!r}, so it counts as finished.", stacklevel=1
                )
            self._exhausted = True
            return None
        self.sampler.trials_drawn += 1
        return copy.deepcopy(dict(sample)), fraction

    def place(self, trial: Trial) -> None:
        """The trial's configuration is new to the study, or has been revised."""
        self.sampler.trial_placed(trial, self._placed.get(trial.id))
        self._placed[trial.id] = trial.parameters

    def tell(self, trial: Trial) -> None:
        """The trial has ended or paused; most that pause never go on, so this cannot wait."""
        score = trial.score
        if self._pauses and trial.is_scored_at_end and trial.values:
            score = trial.curve_score  # one that is left paused gets no score on the other split
        if trial.state is State.FAILED:
            score = None
        scores = (score, *trial.other_scores) if trial.other_goals else score
        if trial.id in self._told:
            if trial.fraction == 1:
                self.sampler.trial_rescored(trial.parameters, scores)
            return
        self._told.add(trial.id)
        self.sampler.trials_told = self._told
        parameters = copy.deepcopy(trial.parameters)
        if self.sampler.takes_fractions:
            score = math.nan if score is None else score
            self.sampler.update_with_fraction(parameters, score, trial.fraction)
        elif score is None:
            self.sampler.failed(parameters)
        else:
            self.sampler.update(parameters, scores)

    def restore(self, trials: Sequence[Trial]) -> None:
        self.sampler.skip_with_fractions([trial.fraction for trial in trials])
        self._told = set(self.sampler.trials_told)
        for trial in trials:
            if trial.state is not State.QUEUED:
                self.tell(trial)
