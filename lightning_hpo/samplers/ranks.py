"""Ranks as a model's targets: the metric's scale does not matter, and a failure is just last."""

from __future__ import annotations

import functools
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from lightning_hpo.samplers.gaussian_process import Array

_MOST_MODELLED = 96  # the cost is cubic in the points

_normal_quantile = functools.lru_cache(4096)(NormalDist().inv_cdf)


def normal_scores(ordered: Array, losses: ArrayLike) -> Array:
    """Φ⁻¹ of each loss's rank among the `ordered`, which hold it. Ties share their middle rank."""
    ranks = ordered.searchsorted(losses) + ordered.searchsorted(losses, "right")
    return np.array(list(map(_normal_quantile, (ranks / (2 * len(ordered))).tolist())))


def representative(count: int) -> list[int]:
    """The places in a ranking that are worth modelling: the best, and a spread of the rest."""
    half = _MOST_MODELLED // 2
    if count <= _MOST_MODELLED:
        return list(range(count))
    return [*range(half), *np.linspace(half, count - 1, half).astype(int).tolist()]
