"""Grid search."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lightning_hpo.errors import under
from lightning_hpo.samplers.base import CountedSampler
from lightning_hpo.space import Lattice, read_space


class GridSampler(CountedSampler):
    """Every combination, over names in alphabetical order with the last varying fastest."""

    def __init__(self, goal: str, parameters: Mapping[str, Any]) -> None:
        self.space, axes = read_space(parameters), {}
        with under("parameters"):
            for name, dimension in self.space.dimensions.items():
                with under(name):
                    axes[name] = dimension.grid()
            self._lattice = Lattice(axes, self.space.conditions)
        super().__init__(goal, parameters, self._lattice.size)

    def _sample_at(self, index: int) -> dict[str, Any]:
        return dict(sorted(self.space.build(self._lattice.at(index)).items()))
