"""Grid search."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

from lightning_hpo.errors import under
from lightning_hpo.samplers.base import CountedSampler
from lightning_hpo.space import read_space


class GridSampler(CountedSampler):
    """Every combination, over names in alphabetical order with the last varying fastest."""

    def __init__(self, goal: str, parameters: Mapping[str, Any]) -> None:
        self._axes: dict[str, Sequence[Any]] = {}
        for name, dimension in sorted(read_space(parameters).dimensions.items()):
            with under("parameters", name):
                self._axes[name] = dimension.grid()
        super().__init__(goal, parameters, math.prod(map(len, self._axes.values())))

    def _sample_at(self, index: int) -> dict[str, Any]:
        sample = {}
        for name, axis in reversed(self._axes.items()):
            index, position = divmod(index, len(axis))
            sample[name] = copy.deepcopy(axis[position])
        return dict(reversed(sample.items()))
