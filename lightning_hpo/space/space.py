"""The one model of a search space, whichever way it was spelled."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.space.dimensions import Category, Dimension, Rounded, same_value
from lightning_hpo.space.lattice import Lattice
from lightning_hpo.space.shapes import Condition, Shape, Values

INACTIVE = 0.5  # where a dimension that does not count lies in the unit cube


@dataclass(frozen=True)
class Space:
    """Parameters, made of flat dimensions. A plain parameter is one dimension of the same name.

    Attributes:
        dimensions: Each comes after those that it depends on.
        shapes: For each parameter, how its value is made of dimensions.
        conditions: For a dimension, all that must hold for it to be active.
        presence: For a parameter, all that must hold for a configuration to have it.
    """

    dimensions: Mapping[str, Dimension] = field(default_factory=dict)
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    conditions: Mapping[str, tuple[Condition, ...]] = field(default_factory=dict)
    presence: Mapping[str, tuple[Condition, ...]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.dimensions)

    @property
    def size(self) -> int | None:
        """How many configurations there are; None if they cannot be counted."""
        return None if self._lattice is None else self._lattice.size

    @property
    def unordered(self) -> NDArray[np.bool_]:
        """The dimensions in which two values are only the same or different."""
        return np.array([isinstance(each, Category) for each in self.dimensions.values()], bool)

    def is_active(self, dimension: str, earlier: Values) -> bool:
        """`earlier` holds the values of the active dimensions before this one."""
        return all(each.is_met(earlier) for each in self.conditions.get(dimension, ()))

    def active(self, values: Values) -> dict[str, Any]:
        """Those of the values that count."""
        kept: dict[str, Any] = {}
        for name in self.dimensions:
            if name not in self.conditions or self.is_active(name, kept):
                kept[name] = values[name]
        return kept

    def build(self, values: Values) -> dict[str, Any]:
        """The configuration with these values. Only the active dimensions need one."""
        values = self.active(values)
        return {
            name: shape.build(values)
            for name, shape in self.shapes.items()
            if all(each.is_met(values) for each in self.presence.get(name, ()))
        }

    def split(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """The values that a configuration gives the dimensions, whether or not they are valid."""
        given = (name for name in self.shapes if name in parameters)
        return dict(pair for name in given for pair in self.shapes[name].split(parameters[name]))

    def decode(self, point: Iterable[float]) -> dict[str, Any]:
        """The configuration at a point of the unit cube."""
        pairs = zip(self.dimensions.items(), point, strict=True)
        return self.build({name: each.decode(float(unit)) for (name, each), unit in pairs})

    def draw(self, point: Iterable[float]) -> dict[str, Any]:
        """The dimensions' values for uniform random numbers. Only this heeds weights."""
        pairs = zip(self.dimensions.items(), point, strict=True)
        return {
            name: each.draw(unit) if isinstance(each, Category) else each.decode(unit)
            for (name, each), unit in pairs
        }

    def encode(self, parameters: Mapping[str, Any]) -> NDArray[np.float64]:
        values = self.active(self.split(parameters))
        pairs = self.dimensions.items()
        return np.array([each.encode(values[n]) if n in values else INACTIVE for n, each in pairs])

    def snap(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """Move each row to the point of the configuration that it decodes to."""
        pairs = zip(self.dimensions.items(), points.T, strict=True)
        columns = {name: dimension.snap(units) for (name, dimension), units in pairs}
        for name, conditions in self.conditions.items():
            for condition in conditions:
                columns[name] = np.where(self._rows_meeting(condition, columns), columns[name], -1)
        snapped = np.array(list(columns.values())).T
        return np.where(snapped < 0, INACTIVE, snapped)

    def _rows_meeting(self, condition: Condition, columns: Mapping[str, Any]) -> Any:
        """A negative entry marks a parent that is inactive."""
        parents = np.array([columns[name] for name in condition.parents]).T
        cases, case_of_row = np.unique(parents, axis=0, return_inverse=True)
        pairs = (zip(condition.parents, case, strict=True) for case in cases.tolist())
        values = ({n: self.dimensions[n].decode(u) for n, u in each if u >= 0} for each in pairs)
        return np.array(list(map(condition.is_met, values)))[case_of_row.ravel()]

    def with_integers(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """`quniform` gives 32.0 for a batch size, which code takes only as 32."""
        values = self.split(parameters)
        whole = {
            name: round(values[name])
            for name, each in self.dimensions.items()
            if isinstance(each, Rounded) and each.is_always_whole and values.get(name) in each
        }
        return (
            {**parameters, **self.build(values | whole)}
            if whole and parameters in self
            else dict(parameters)
        )

    def configurations(self) -> Iterator[dict[str, Any]]:
        """Every configuration of a finite space, one at a time."""
        if self._lattice is not None:
            yield from map(self.build, map(self._lattice.at, range(self._lattice.size)))

    def __contains__(self, parameters: Mapping[str, Any]) -> bool:
        """Parameters that are inactive or not in the space make no difference."""
        given = self.split(parameters)
        values: dict[str, Any] = {}
        for name, dimension in self.dimensions.items():
            if self.is_active(name, values):
                if name not in given or given[name] not in dimension:
                    return False
                values[name] = given[name]
        built = self.build(values).items()
        return all(name in parameters and same_value(parameters[name], v) for name, v in built)

    @functools.cached_property
    def _lattice(self) -> Lattice | None:
        if any(dimension.size is None for dimension in self.dimensions.values()):
            return None
        try:
            return Lattice({n: each.values for n, each in self.dimensions.items()}, self.conditions)
        except ConfigError:
            return None
