"""Quasi-random search."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from lightning_hpo.samplers.counting import CountedSampler
from lightning_hpo.samplers.gaussian_process import Array


class QuasiSampler(CountedSampler):
    """A scrambled Sobol sequence, which leaves fewer gaps and clusters than independent draws."""

    def _sample_at(self, index: int) -> dict[str, Any]:
        return self.space.decode(_sobol(len(self.space), self._seed, index.bit_length())[index])


@functools.lru_cache(4)
def _sobol(dims: int, seed: int, bits: int) -> Array:
    """The first 2^bits points."""
    from scipy.stats import qmc

    return np.asarray(qmc.Sobol(dims, seed=seed).random_base2(bits))
