"""AutoGL's flat encoding of a space, in which its users write their own optimisers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from lightning_hpo.core.checks import integer
from lightning_hpo.space import Category, Integer, Parameters, read_space
from lightning_hpo.space.dialects import autogl


class Encoding:
    """A dimension is `group:name_`, or `group:name_0` in a list. Fixed values have no entry."""

    def __init__(self, parameters: Parameters) -> None:
        self.space = read_space(parameters)
        self._groups = list(parameters) if isinstance(parameters, Mapping) else []
        self._places: dict[str, tuple[str | None, str]] = {}  # each parameter's group and own name
        self._dimensions: dict[str, str] = {}  # by encoded name
        for key, prefix, entry in autogl.entries(parameters):
            group, own = key[0] if prefix else None, entry["parameterName"]
            self._places[prefix + own] = group, own
            stem, shape = f"{group}:{own}_" if group else f"{own}_", self.space.shapes[prefix + own]
            for index, element in enumerate(getattr(shape, "elements", ())):
                self._dimensions[f"{stem}{index}"] = element
            if prefix + own in self.space.dimensions and entry["type"].upper() != "FIXED":
                self._dimensions[stem] = prefix + own

    def entries(self) -> list[dict[str, Any]]:
        return [
            {"parameterName": encoded} | _entry(self.space.dimensions[name])
            for encoded, name in self._dimensions.items()
        ]

    def decode(self, encoded: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The trainer's parameters, and the encoded values moved to those that it gets."""
        values = {name: each.decode(0.5) for name, each in self.space.dimensions.items()}
        snapped = {}
        for key, name in self._dimensions.items():
            values[name], snapped[key] = _decoded(self.space.dimensions[name], encoded[key], key)
        return self.grouped(self.space.build(values)), snapped

    def grouped(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        """A sampler's flat sample, as a trainer takes it."""
        parameters: dict[str, Any] = {group: {} for group in self._groups}
        for name, value in sample.items():
            group, own = self._places[name]
            (parameters if group is None else parameters[group])[own] = value
        return parameters


def _entry(dimension: Any) -> dict[str, Any]:
    if isinstance(dimension, Category):
        return {"type": "DISCRETE", "feasiblePoints": ",".join(map(str, range(dimension.size)))}
    low, high = (math.log(v) if dimension.log else v for v in (dimension.low, dimension.high))
    scale = "LOG" if dimension.log else "LINEAR"
    return {"type": "DOUBLE", "minValue": low, "maxValue": high, "scalingType": scale}


def _decoded(dimension: Any, encoded: Any, key: str) -> tuple[Any, Any]:
    if isinstance(dimension, Category):
        index = integer(encoded, key, 0, dimension.size - 1)
        return dimension.decode((index + 0.5) / dimension.size), encoded
    entry = _entry(dimension)
    within = min(max(float(encoded), entry["minValue"]), entry["maxValue"])
    value = min(max(math.exp(within) if dimension.log else within, dimension.low), dimension.high)
    if not isinstance(dimension, Integer):
        return value, within
    return round(value), math.log(round(value)) if dimension.log else round(value)
