"""A space as Optuna's trials see it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lightning_hpo.samplers.gaussian_process import Array
from lightning_hpo.space import Category, Float, Integer, Space
from lightning_hpo.space.space import INACTIVE


class OptunaSpace:
    """Dimensions keep their names and values, where Optuna has such a distribution.

    Any other number is a float from 0 to 1, and any other category an index.
    """

    def __init__(self, space: Space) -> None:
        self._space = space

    def suggest(self, trial: Any) -> Array:
        """The trial's point of the unit cube. It is asked only for the active dimensions."""
        values: dict[str, Any] = {}
        point = np.full(len(self._space), INACTIVE)
        for index, (name, each) in enumerate(self._space.dimensions.items()):
            if not self._space.is_active(name, values):
                continue
            if isinstance(each, Float):
                value = trial.suggest_float(name, each.low, each.high, log=each.log)
            elif isinstance(each, Integer):
                value = trial.suggest_int(name, each.low, each.high, log=each.log)
            elif isinstance(each, Category):
                labels = _labels(each)
                value = each.values[labels.index(trial.suggest_categorical(name, labels))]
            else:
                value = each.decode(trial.suggest_float(name, 0, 1))
            values[name], point[index] = value, each.encode(value)
        return point

    def fixed(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """What a trial must hold for `suggest` to give this configuration."""
        values = self._space.active(self._space.split(parameters))
        for name, value in values.items():
            each = self._space.dimensions[name]
            if isinstance(each, Category):
                values[name] = _labels(each)[int(each.encode(value) * each.size)]
            elif not isinstance(each, (Float, Integer)):
                values[name] = each.encode(value)
        return values


def _labels(category: Category) -> Sequence[Any]:
    values = category.values
    is_plain = all(each is None or type(each) in (bool, int, float, str) for each in values)
    return values if is_plain and len(set(values)) == len(values) else tuple(range(len(values)))
