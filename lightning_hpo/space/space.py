"""A set of named dimensions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_hpo.space.dimensions import Category, Dimension, Integer


@dataclass(frozen=True)
class Space:
    dimensions: Mapping[str, Dimension]

    def __len__(self) -> int:
        return len(self.dimensions)

    @property
    def size(self) -> int | None:
        """How many configurations there are; None if they cannot be counted."""
        sizes = [dimension.size or 0 for dimension in self.dimensions.values()]
        return math.prod(sizes) or None

    @property
    def unordered(self) -> NDArray[np.bool_]:
        """The dimensions in which two values are only the same or different."""
        return np.array([isinstance(each, Category) for each in self.dimensions.values()], bool)

    def decode(self, point: Iterable[float]) -> dict[str, Any]:
        """The configuration at a point of the unit cube."""
        pairs = zip(self.dimensions.items(), point, strict=True)
        return {name: dimension.decode(float(unit)) for (name, dimension), unit in pairs}

    def encode(self, parameters: Mapping[str, Any]) -> NDArray[np.float64]:
        return np.array([each.encode(parameters[name]) for name, each in self.dimensions.items()])

    def snap(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """Move each row to the point of the configuration that it decodes to."""
        pairs = zip(self.dimensions.values(), points.T, strict=True)
        return np.array([dimension.snap(units) for dimension, units in pairs]).T

    def configurations(self) -> Iterator[dict[str, Any]]:
        """Every configuration of a finite space, one at a time."""
        for index in range(self.size or 0):
            configuration = {}
            for name, dimension in self.dimensions.items():
                index, position = divmod(index, dimension.size or 1)
                configuration[name] = (
                    dimension.low + position
                    if isinstance(dimension, Integer)
                    else dimension.decode((position + 0.5) / (dimension.size or 1))
                )
            yield configuration

    def __contains__(self, parameters: Mapping[str, Any]) -> bool:
        return all(
            name in parameters and parameters[name] in dimension
            for name, dimension in self.dimensions.items()
        )
