"""Random search (Bergstra and Bengio 2012)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from lightning_hpo.checks import integer
from lightning_hpo.samplers.base import CountedSampler
from lightning_hpo.space import read_space


class RandomSampler(CountedSampler):
    """Independent draws, uniform on each parameter's scale. `num_samples=None` never ends."""

    def __init__(
        self,
        goal: str,
        parameters: Mapping[str, Any],
        num_samples: int | None = 10,
        seed: int | None = None,
    ) -> None:
        count = None if num_samples is None else integer(num_samples, "num_samples", least=1)
        super().__init__(goal, parameters, count)
        self.space = read_space(parameters)
        self.seed = None if seed is None else integer(seed, "seed", least=0)

    def _sample_at(self, index: int) -> dict[str, Any]:
        generator = np.random.default_rng(None if self.seed is None else [self.seed, index])
        return self.space.decode(generator.random(len(self.space)))
