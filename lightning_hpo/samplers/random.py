"""Random search (Bergstra and Bengio 2012)."""

from __future__ import annotations

from typing import Any

from lightning_hpo.samplers.base import Goal
from lightning_hpo.samplers.counting import CountedSampler
from lightning_hpo.space import Category, Lattice, Parameters


class RandomSampler(CountedSampler):
    """Independent draws, uniform on each parameter's scale. `num_samples=None` never ends.

    Each combination of the `grid_search` parameters gets `num_samples` draws, a round at a time.
    """

    def __init__(
        self,
        goal: Goal,
        parameters: Parameters,
        num_samples: int | None = 10,
        seed: int | None = None,
    ) -> None:
        super().__init__(goal, parameters, num_samples, seed)
        axes = {
            name: dimension.values
            for name, dimension in self.space.dimensions.items()
            if isinstance(dimension, Category) and dimension.exhaustive
        }
        conditions = {  # what a random parent will be is not known here
            name: tuple(each for each in own if axes.keys() >= set(each.parents))
            for name, own in self.space.conditions.items()
            if name in axes
        }
        self._grid = Lattice(axes, conditions)
        self.default_batch_size *= self._grid.size

    @property
    def samples_in_all(self) -> int | None:
        return self.num_samples and self.num_samples * self._grid.size + self._uncounted

    def _sample_at(self, index: int) -> dict[str, Any]:
        units = self._generator(index).random(len(self.space)).tolist()
        return self.space.build(self.space.draw(units) | self._grid.at(index % self._grid.size))
