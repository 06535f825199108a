"""Grid search."""

from __future__ import annotations

from typing import Any

from lightning_hpo.core.errors import under
from lightning_hpo.samplers.base import Goal
from lightning_hpo.samplers.counting import CountedSampler
from lightning_hpo.space import Lattice, Parameters


class GridSampler(CountedSampler):
    """Every combination, over names in alphabetical order with the last varying fastest."""

    is_a_fixed_sequence = True

    def __init__(self, goal: Goal, parameters: Parameters) -> None:
        super().__init__(goal, parameters)
        axes = {}
        with under("parameters"):
            for name, dimension in self.space.dimensions.items():
                with under(name):
                    axes[name] = dimension.grid()
            self._lattice = Lattice(axes, self.space.conditions)
        self.num_samples = self.default_batch_size = self._lattice.size

    def leave_uncounted(self, count: int) -> None:
        """A grid has no other samples to offer."""

    def _sample_at(self, index: int) -> dict[str, Any]:
        return dict(sorted(self.space.build(self._lattice.at(index)).items()))
