"""The configurations that a sampler knows of, as points of the unit cube."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_hpo.samplers.gaussian_process import Array
from lightning_hpo.space import Space


class History:
    """Configurations outside the space are ignored.

    Attributes:
        points: [results, dimensions], in the order in which the results came.
        losses: [results, goals]. Lower is better, and a failure is infinite for every goal.
    """

    def __init__(self, space: Space, goals: int = 1) -> None:
        self._space = space
        self.points: Array = np.empty((0, len(space)))
        self.losses: Array = np.empty((0, goals))
        self.active: NDArray[np.bool_] = np.empty((0, len(space)), bool)  # like `points`
        self._pending: dict[bytes, Array] = {}
        self._seen: set[bytes] = set()

    def __len__(self) -> int:
        return len(self.points)

    @property
    def pending(self) -> Array:
        """The points that have been handed out, and have no result yet."""
        return np.array(list(self._pending.values())).reshape(-1, len(self._space))

    @property
    def succeeded(self) -> NDArray[np.bool_]:
        return np.isfinite(self.losses[:, 0])

    @property
    def covers_the_space(self) -> bool:
        return len(self._seen) == self._space.size

    def key(self, parameters: Mapping[str, Any]) -> bytes | None:
        """The same for configurations that differ only in what is inactive."""
        return self._space.encode(parameters).tobytes() if parameters in self._space else None

    def is_new(self, sample: Mapping[str, Any]) -> bool:
        return self._space.encode(sample).tobytes() not in self._seen

    def reserve(self, parameters: Mapping[str, Any]) -> None:
        if (key := self.key(parameters)) is not None and key not in self._seen:
            self._seen.add(key)
            self._pending[key] = np.frombuffer(key)

    def give_up(self, parameters: Mapping[str, Any]) -> None:
        """No result will come for it, and it is not worth proposing again."""
        if (key := self.key(parameters)) is not None:
            self._pending.pop(key, None)

    def record(self, parameters: Mapping[str, Any], losses: Sequence[float]) -> None:
        if (key := self.key(parameters)) is None:
            return
        self._seen.add(key)
        self._pending.pop(key, None)
        self.points = np.vstack([self.points, np.frombuffer(key)])
        self.losses = np.vstack([self.losses, losses])
        self.active = np.vstack([self.active, active_in(self._space, parameters)])

    def revise(self, parameters: Mapping[str, Any], losses: Sequence[float]) -> None:
        """A paused trial has trained on, and has a newer result."""
        if (key := self.key(parameters)) is not None:
            self.losses[(self.points == np.frombuffer(key)).all(axis=1)] = losses

    def keep_only_results(self) -> None:
        self._pending.clear()
        self._seen = {point.tobytes() for point in self.points}


def active_in(space: Space, sample: Mapping[str, Any]) -> NDArray[np.bool_]:
    """The dimensions that count in a configuration."""
    active = space.active(space.split(sample))
    return np.array([name in active for name in space.dimensions])
