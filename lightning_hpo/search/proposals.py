"""Where a study's new configurations come from."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lightning_hpo.core.trial import State, Trial
from lightning_hpo.samplers import HyperoptSampler
from lightning_hpo.samplers.gaussian_process import Array
from lightning_hpo.space import Space

_CARRIED_OVER = 4  # a third of the opening, so that a task that has changed is still explored
_MOST_PASSED_OVER = 1_000_000  # samples in a row


def nearest_point(space: Space, parameters: Mapping[str, Any]) -> Array:
    """In the unit cube. A value that is missing, or that the space cannot place, is the middle."""
    if parameters in space:
        return space.encode(parameters)
    values, point = space.split(parameters), np.full(len(space), 0.5)
    for axis, (name, dimension) in enumerate(space.dimensions.items()):
        with suppress(KeyError, TypeError, ValueError, ArithmeticError):
            point[axis] = dimension.encode(values[name])
    return np.asarray(np.nan_to_num(point, nan=0.5).clip(0, 1))


def best_few(
    earlier: Sequence[Mapping[str, Any]],
    space: Space,
    own: Mapping[str, Any],
    budget: float | None,
) -> list[dict[str, Any]]:
    """A parameter that is new gets the user's own value, or else the middle of its range."""
    middle = {name: dimension.decode(0.5) for name, dimension in space.dimensions.items()}
    count = max(int(min((budget or math.inf) / 3, _CARRIED_OVER)), 1)
    chosen: list[dict[str, Any]] = []
    for each in earlier:
        given = (*space.split(own).items(), *space.split(each).items())
        configuration = space.build(middle | {n: v for n, v in given if v in space.dimensions[n]})
        if configuration not in (own, *chosen):
            chosen.append(copy.deepcopy(configuration))
        if len(chosen) == count:
            break
    return chosen


class Proposals:
    """Drives any sampler through Ludwig's calls, in which `update` hears of a trial once."""

    def __init__(self, sampler: HyperoptSampler, pauses: bool, space: Space) -> None:
        self.sampler, self._pauses, self._space = sampler, pauses, space
        self._allows: Callable[[dict[str, Any]], bool] = lambda sample: True
        self._uncounted = 0
        self._from_elsewhere: set[bytes] = set()  # configurations that the sampler knows nothing of
        self._exhausted = False
        self._told: set[int] = set()
        self._placed: dict[int, dict[str, Any]] = {}

    def finished(self) -> bool:
        return self._exhausted or self.sampler.finished()

    def constrain(self, allows: Callable[[dict[str, Any]], bool]) -> None:
        self._allows = allows
        self.sampler.accept_constraints(allows)

    def draw(self) -> tuple[dict[str, Any], float, int] | None:
        """A configuration, its fraction of the data, and how many samples were passed over."""
        for passed_over in range(_MOST_PASSED_OVER):
            drawn = None if passed_over and self.finished() else self._sample()
            if drawn is None:
                break
            sample, fraction = drawn
            if not self._allows(sample):
                self.sampler.failed(sample)
            elif not (self._from_elsewhere and self._key(sample) in self._from_elsewhere):
                return sample, fraction, passed_over
            self._uncounted += 1
            self.sampler.leave_uncounted(self._uncounted)
        self._exhausted = True
        return None

    def _key(self, parameters: Mapping[str, Any]) -> bytes | None:
        return self._space.encode(parameters).tobytes() if parameters in self._space else None

    def _sample(self) -> tuple[dict[str, Any], float] | None:
        try:
            sample, fraction = self.sampler.sample_with_fraction()
        except IndexError as error:
            if not self.sampler.finished():
                warnings.warn(
                    f"The sampler raised {error!r}, so it counts as finished.", stacklevel=1
                )
            return None
        self.sampler.trials_drawn += 1
        return copy.deepcopy(dict(sample)), fraction

    def place(self, trial: Trial) -> None:
        """The trial's configuration is new to the study, or has been revised."""
        self.sampler.trial_placed(trial, self._placed.get(trial.id))
        self._placed[trial.id] = trial.parameters
        is_from_elsewhere = trial.origin.is_planned or trial.predates_space
        if is_from_elsewhere and self.sampler.is_a_fixed_sequence:
            self._from_elsewhere.update(filter(None, [self._key(trial.parameters)]))

    def tell(self, trial: Trial) -> None:
        """The trial has ended or paused; most that pause never go on, so this cannot wait."""
        may_lie_outside = trial.origin.is_planned or trial.predates_space
        if trial.is_repeat or (may_lie_outside and trial.parameters not in self._space):
            return
        if trial.has_only_a_look:
            return
        score = trial.run_score
        if self._pauses and trial.is_scored_at_end and trial.values:
            score = trial.curve_score  # one that is left paused gets no score on the other split
        if trial.state is State.FAILED or trial.shortfall:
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
        drawn = own = [trial for trial in trials if not trial.origin.is_planned]
        if self.sampler.is_a_fixed_sequence:
            drawn = [trial for trial in own if not trial.predates_space]
        passed_over = sum(trial.origin.passed_over for trial in drawn)
        self._uncounted = passed_over - (len(own) - len(drawn))
        self.sampler.leave_uncounted(self._uncounted)
        self.sampler.skip_with_fractions([t.fraction for t in drawn] + [1.0] * passed_over)
        self._told = set(self.sampler.trials_told)
        for trial in trials:
            if trial.state not in (State.QUEUED, State.RUNNING):
                self.tell(trial)
