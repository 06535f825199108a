"""What the samplers that learn from scores share."""

from __future__ import annotations

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from lightning_hpo.core.goal import loss_sign
from lightning_hpo.core.trial import Trial
from lightning_hpo.samplers.base import Goal
from lightning_hpo.samplers.counting import SeededSampler
from lightning_hpo.samplers.gaussian_process import Array, one_thread
from lightning_hpo.samplers.history import History
from lightning_hpo.samplers.points import around
from lightning_hpo.space import Parameters

_WIDENING = np.geomspace(0.02, 1, 32)[:, None]  # how far to look for a configuration that is new
_MOST_TRIED = 200_000  # configurations, in search of a new one that meets the constraints


class LearningSampler(SeededSampler):
    """A subclass supplies `_candidates`, from `history`. No configuration is proposed twice.

    `num_samples=None` ends only when a finite space is used up.
    """

    def __init__(
        self,
        goal: Goal,
        parameters: Parameters,
        num_samples: int | None = 10,
        seed: int | None = None,
    ) -> None:
        super().__init__(goal, parameters, num_samples, seed)
        self.history = History(self.space, 1 + len(self.other_goals))
        self._allows: Callable[[dict[str, Any]], bool] | None = None
        self._has_none_allowed = False

    def accept_constraints(self, allows: Callable[[dict[str, Any]], bool]) -> None:
        self._allows = allows

    @abstractmethod
    def _candidates(self, generator: np.random.Generator) -> Iterable[Array]:
        """At least one point of the unit cube, the most wanted first."""

    def sample(self) -> dict[str, Any]:
        self._require_unfinished()
        generator = self._generator(1, self.drawn)
        with one_thread():
            sample = self._take(self._or_nearby(self._candidates(generator), generator))
        self.drawn += 1
        return sample

    def update(self, sampled_parameters: dict[str, Any], metric_score: Any) -> None:
        self.history.record(sampled_parameters, self._as_losses(metric_score))

    def trial_placed(self, trial: Trial, before: Mapping[str, Any] | None) -> None:
        history = self.history_at(trial.fraction)
        if before is not None and history.key(before) != history.key(trial.parameters):
            history.give_up(before)
        history.reserve(trial.parameters)

    def trial_rescored(self, sampled_parameters: dict[str, Any], metric_score: Any) -> None:
        self.history.revise(sampled_parameters, self._as_losses(metric_score))

    def failed(self, sampled_parameters: dict[str, Any]) -> None:
        nothing = (math.nan,) * (1 + len(self.other_goals))
        self.update(sampled_parameters, nothing if self.other_goals else math.nan)

    def finished(self) -> bool:
        return super().finished() or self.history.covers_the_space or self._has_none_allowed

    def skip(self, count: int) -> None:
        """Samples without a score are released; the sweep reserves those that it still has."""
        super().skip(count)
        self.history.keep_only_results()

    def history_at(self, fraction: float) -> History:
        """Of the trials on this fraction of the data."""
        return self.history

    def _as_losses(self, metric_score: Any) -> list[float]:
        goals = (self.goal, *self.other_goals)
        scores = np.ravel(metric_score).tolist() if self.other_goals else [metric_score]
        if len(scores) != len(goals):
            raise ValueError(f"Expected a score for each of {len(goals)} goals, got {scores}.")
        losses = [
            math.inf if score is None else loss_sign(goal) * float(score)
            for goal, score in zip(goals, scores, strict=True)
        ]
        return losses if all(map(math.isfinite, losses)) else [math.inf] * len(goals)

    def _or_nearby(
        self, candidates: Iterable[Array], generator: np.random.Generator
    ) -> Iterator[Array]:
        rest = iter(candidates)
        yield (first := next(rest))
        yield from rest
        yield from around(self.space, np.tile(first, (len(_WIDENING), 1)), _WIDENING, generator)

    def _take(self, candidates: Iterable[Array], fraction: float = 1.0) -> dict[str, Any]:
        """Reserve the first candidate that is new or, if none is, any configuration that is."""
        history, samples = self.history_at(fraction), map(self.space.decode, candidates)
        first = next(samples)
        everything = itertools.chain([first], samples, self.space.configurations())
        sample = next(filter(history.is_new, self._allowed(everything)), None)
        if sample is None and self._allows is not None:
            self._has_none_allowed = True
            raise IndexError("Every configuration that meets the constraints has been drawn.")
        history.reserve(sample or first)
        return sample or first

    def _allowed(self, samples: Iterator[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        if self._allows is None:
            return samples
        if self.space.size is None or self.space.size > _MOST_TRIED:
            generator = self._generator(2, self.drawn)
            points = (generator.random(len(self.space)) for _ in range(_MOST_TRIED))
            samples = itertools.islice(samples, _MOST_TRIED // 100)
            samples = itertools.chain(samples, map(self.space.decode, points))
        return filter(self._allows, samples)
