"""What all built-in samplers share: a space, a seed and a count."""

from __future__ import annotations

import secrets
from abc import abstractmethod
from typing import Any

import numpy as np

from lightning_hpo.core.checks import integer
from lightning_hpo.samplers.base import Goal, HyperoptSampler
from lightning_hpo.space import Parameters, read_space


class SeededSampler(HyperoptSampler):
    """Keeps no generator, so the seed may be set late and a resumed sweep needs no saved state."""

    def __init__(
        self,
        goal: Goal,
        parameters: Parameters,
        num_samples: int | None = 10,
        seed: int | None = None,
    ) -> None:
        super().__init__(goal, parameters)
        self.space = read_space(parameters)
        self.num_samples = None if num_samples is None else integer(num_samples, "num_samples", 1)
        self.seed = None if seed is None else integer(seed, "seed", least=0)
        self.drawn = self._uncounted = 0
        self._spare_seed = secrets.randbits(32)

    @property
    def samples_in_all(self) -> int | None:
        return None if self.num_samples is None else self.num_samples + self._uncounted

    def leave_uncounted(self, count: int) -> None:
        self._uncounted = count

    def finished(self) -> bool:
        return self.samples_in_all is not None and self.drawn >= self.samples_in_all

    def skip(self, count: int) -> None:
        self.drawn = count

    @property
    def _seed(self) -> int:
        return self._spare_seed if self.seed is None else self.seed

    def _generator(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, *stream])

    def _require_unfinished(self) -> None:
        if self.finished():
            raise IndexError(f"All {self.drawn} samples have been drawn.")


class CountedSampler(SeededSampler):
    """A sampler whose n-th sample depends on n alone, so that it resumes exactly."""

    takes_several_metrics = True

    def __init__(
        self,
        goal: Goal,
        parameters: Parameters,
        num_samples: int | None = 10,
        seed: int | None = None,
    ) -> None:
        super().__init__(goal, parameters, num_samples, seed)
        self.default_batch_size = self.num_samples or 1

    @abstractmethod
    def _sample_at(self, index: int) -> dict[str, Any]: ...

    def sample(self) -> dict[str, Any]:
        self._require_unfinished()
        self.drawn += 1
        return self._sample_at(self.drawn - 1)

    def update(self, sampled_parameters: dict[str, Any], metric_score: Any) -> None:
        """Scores change nothing."""
