"""The sampler interface."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_hpo.core.checks import integer
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.goal import parse_goals
from lightning_hpo.core.trial import Trial
from lightning_hpo.space import Parameters

Goal = str | Sequence[str]  # a list has one for each of several metrics
# From a seed and a generator, points of the unit cube, the most wanted first.
Guide = Callable[[int, np.random.Generator], NDArray[np.float64]]


class HyperoptSampler(ABC):
    """Proposes configurations, as flat dicts keyed by dotted name.

    A subclass supplies `sample`, `update` and `finished`.

    Args:
        goal: "minimize" or "maximize"; a list if the sampler `takes_several_metrics`.
        parameters: The search space, in any of its spellings.
        batch_size: How many samples `sample_batch` gives by default.

    The built-in samplers take `goal` and `parameters` too. All but the grid also take
    `num_samples`, which is how many they hand out (None never ends), and `seed`.
    """

    seed: int | None = None  # a study fills in its own if this is None
    # Kept by studies, so that a sweep can resume with the very object that it began with.
    trials_drawn = 0
    trials_told: Collection[int] = ()
    # With several goals, `update` gets a tuple of scores.
    takes_several_metrics = False
    other_goals: tuple[str, ...] = ()
    takes_fractions = False  # see SubsamplingSampler
    takes_a_guide = False  # see `accept_guide`
    is_a_fixed_sequence = False  # of its space, so that a changed space starts it again

    def __init__(self, goal: Goal, parameters: Parameters, batch_size: int = 1) -> None:
        goals = parse_goals(goal)
        if len(goals) > 1 and not self.takes_several_metrics:
            raise ConfigError(
                f"{type(self).__name__} follows one metric. For several, use mocmaes, tpe, "
                "optuna, or a sampler that does not learn."
            )
        self.goal, self.other_goals = goals[0], goals[1:]
        self.parameters = parameters
        self.default_batch_size = batch_size

    @abstractmethod
    def sample(self) -> dict[str, Any]:
        """The next configuration. Raises IndexError once finished."""

    @abstractmethod
    def update(self, sampled_parameters: dict[str, Any], metric_score: Any) -> None:
        """Learn a configuration's score, which is never negated."""

    @abstractmethod
    def finished(self) -> bool:
        """Whether every sample has been handed out, scored or not."""

    def failed(self, sampled_parameters: dict[str, Any]) -> None:  # noqa: B027
        """A configuration has ended without a score. It gets no `update`."""

    def sample_batch(self, batch_size: int | None = None) -> list[dict[str, Any]]:
        """Up to `batch_size` samples. Raises IndexError only if there are none."""
        size = self.default_batch_size if batch_size is None else batch_size
        size = integer(size, "batch_size", least=1)
        batch = [self.sample()]
        with suppress(IndexError):
            while len(batch) < size:
                batch.append(self.sample())
        return batch

    def update_batch(
        self, parameters_metric_tuples: Iterable[tuple[dict[str, Any], float]]
    ) -> None:
        """`update`, for each pair of a sample and its score."""
        for sampled_parameters, metric_score in parameters_metric_tuples:
            self.update(sampled_parameters, metric_score)

    def skip(self, count: int) -> None:
        """Move to just after the first `count` samples, which a resumed sweep already has."""
        with suppress(IndexError):
            while self.trials_drawn < count:
                self.sample()
                self.trials_drawn += 1

    # A study calls these on every sampler. Only some make use of them.

    def trial_placed(self, trial: Trial, before: Mapping[str, Any] | None) -> None:  # noqa: B027
        """A trial has its configuration, from here or elsewhere, in place of `before`."""

    def trial_rescored(self, sampled_parameters: dict[str, Any], metric_score: Any) -> None:  # noqa: B027
        """A trial has trained on or given a score at its end, so its `update` is outdated."""

    def accept_guide(self, guide: Guide) -> None:  # noqa: B027
        """The study offers its own order of candidates, from a model of the trials' curves."""

    def accept_constraints(self, allows: Callable[[dict[str, Any]], bool]) -> None:  # noqa: B027
        """The study passes over any sample that this does not allow."""

    def leave_uncounted(self, count: int) -> None:  # noqa: B027
        """This many samples do not count towards `num_samples`, since they were passed over."""

    def plan_fractions(self, budget: float | None) -> None:  # noqa: B027
        """Trials on fractions of the data must be planned within this many full trainings."""

    def sample_with_fraction(self) -> tuple[dict[str, Any], float]:
        return self.sample(), 1.0

    def update_with_fraction(
        self, sampled_parameters: dict[str, Any], metric_score: float, fraction: float
    ) -> None:
        self.update(sampled_parameters, metric_score)

    def skip_with_fractions(self, fractions: Sequence[float]) -> None:
        """`skip`, with the fraction of each of the samples."""
        self.skip(len(fractions))


class SubsamplingSampler(HyperoptSampler):
    """Tries some configurations on a fraction of the training data, when a study drives it.

    A Trainer's epochs are shortened to the fraction, unless `fraction_parameter` names an argument
    through which the user's own code takes it.
    """

    takes_fractions = True
    fraction_parameter: str | None = None
    budget: float | None = None  # in full trainings; a study fills in its own

    @abstractmethod
    def sample_with_fraction(self) -> tuple[dict[str, Any], float]: ...

    @abstractmethod
    def update_with_fraction(
        self, sampled_parameters: dict[str, Any], metric_score: float, fraction: float
    ) -> None:
        """The score is NaN if there is none."""

    def plan_fractions(self, budget: float | None) -> None:
        self.budget = budget
