"""Ranks rows of losses, [results, goals], by Pareto dominance and by the volume they dominate."""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import NDArray

from lightning_hpo.samplers.gaussian_process import Array

_RAYS = 512
_MARGIN = 0.3  # of the front's extent: how far beyond its ends the volume counts


def undominated(losses: Array) -> NDArray[np.bool_]:
    nowhere_worse = (losses[:, None] <= losses).all(axis=2)
    return np.asarray(~(nowhere_worse & ~nowhere_worse.T).any(axis=0))


def best_rows(losses: Array, count: int) -> list[int]:
    """Up to `count` of the finite rows, front by front. The last front loses its least useful."""
    left = np.flatnonzero(np.isfinite(losses[:, 0]))
    if losses.shape[1] == 1:
        return list(left[losses[left, 0].argsort(kind="stable")[:count]])
    chosen: list[int] = []
    while len(left) and len(chosen) < count:
        in_front = undominated(losses[left])
        front, left = left[in_front], left[~in_front]
        if len(chosen) + len(front) > count:
            front = front[Volume(losses[front]).thinned(count - len(chosen))]
        chosen += front.tolist()
    return chosen


class Volume:
    """The hypervolume of finite losses, measured along rays from a reference point.

    It is proportional to the mean over rays of the dominated length to the power of the number of
    goals (Zhang and Golovin 2020), so the cost does not explode with that number.
    """

    def __init__(self, losses: Array) -> None:
        front = losses[undominated(losses)]
        ideal, nadir = front.min(axis=0), front.max(axis=0)
        # Early fronts are narrow, and what lies beyond their ends is worth having.
        self._reference = np.maximum(nadir + _MARGIN * (nadir - ideal), np.median(losses, axis=0))
        self._extent = np.where(self._reference > ideal, self._reference - ideal, 1)
        self._reference = ideal + self._extent
        self._lengths = self._along_rays(losses)

    def gains(self, candidates: Array) -> Array:
        """What each would add. If nothing, the gain is negative: how far it falls short."""
        lengths, known = self._along_rays(candidates), self._lengths.max(axis=0)
        goals = candidates.shape[1]
        added = (np.maximum(lengths, known) ** goals - known**goals).mean(axis=1)
        return np.asarray(np.where(added > 0, added, (lengths - known).max(axis=1)))

    def thinned(self, count: int) -> list[int]:
        """The rows that are left after dropping, one by one, whichever adds least."""
        kept, volumes = list(range(len(self._lengths))), self._lengths ** len(self._extent)
        while len(kept) > count:
            second, first = np.partition(volumes[kept], -2, axis=0)[-2:]
            own = np.bincount(volumes[kept].argmax(axis=0), first - second, minlength=len(kept))
            del kept[own.argmin()]
        return kept

    def _along_rays(self, losses: Array) -> Array:
        gaps, rays = (self._reference - losses) / self._extent, _rays(losses.shape[1])
        by_goal = (gap[:, None] / ray for gap, ray in zip(gaps.T, rays.T, strict=True))
        return np.asarray(functools.reduce(np.minimum, by_goal))


@functools.cache
def _rays(goals: int) -> Array:
    """Unit vectors, uniform over the positive part of the sphere."""
    if goals == 2:
        angles = (np.arange(_RAYS) + 0.5) / _RAYS * np.pi / 2
        return np.stack([np.cos(angles), np.sin(angles)], axis=1)
    rays = np.abs(np.random.default_rng(0).normal(size=(_RAYS if goals > 1 else 1, goals)))
    return np.asarray(rays / np.linalg.norm(rays, axis=1, keepdims=True))
