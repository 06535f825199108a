"""Finds the metrics other than the curve's among those that a Trainer has logged."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pytorch_lightning import Trainer

from lightning_hpo.compat import private
from lightning_hpo.core.checks import suggest
from lightning_hpo.core.errors import ConfigError

_NOT_A_NUMBER = (TypeError, ValueError, OverflowError, RuntimeError)


def numbers(trainer: Trainer) -> dict[str, float]:
    """The user's code may have put anything into `callback_metrics`."""
    return numbers_in(trainer.callback_metrics)


def numbers_in(values: Mapping[Any, Any]) -> dict[str, float]:
    found = {}
    for name, value in values.items():
        with suppress(*_NOT_A_NUMBER):
            found[str(name)] = _as_float(value)
    return found


class EpochMeans:
    """Of a metric that is logged for each step, Lightning keeps only the last batch's value."""

    def __init__(self, names: Collection[str] | None = None) -> None:
        self._names = names
        self._sums: dict[str, tuple[Any, int]] = {}

    def add_batch(self, trainer: Trainer) -> None:
        for name, value in private.step_only_metrics(trainer).items():
            if self._names is None or name in self._names:
                total, count = self._sums.get(name, (0.0, 0))
                self._sums[name] = total + value.detach().float(), count + 1

    def state_dict(self) -> dict[str, tuple[float, int]]:
        return {name: (float(total), count) for name, (total, count) in self._sums.items()}

    def load_state_dict(self, state_dict: dict[str, tuple[float, int]]) -> None:
        self._sums = dict(state_dict)

    def end_epoch(self, trainer: Trainer) -> dict[str, float]:
        """All that is logged, with the epoch's means in place of those values."""
        sums, self._sums = self._sums, {}
        return numbers(trainer) | {name: float(total) / n for name, (total, n) in sums.items()}


def find(logged: Mapping[str, float], names: Sequence[str]) -> float | None:
    return next((logged[name] for name in names if name in logged), None)


def require(logged: Mapping[str, float], names: Sequence[str], when: str) -> float:
    value = find(logged, names)
    if value is None:
        problem = (
            f"The metric {names[0]!r} is not logged {when}. {suggest(names[0], map(str, logged))}"
        )
        raise ConfigError(problem)
    return value


def one_for_each_metric(value: Any, metrics: Sequence[Sequence[str]]) -> tuple[float, ...]:
    """From a number, a list in the metrics' order, or a dict by their names."""
    if isinstance(value, Mapping):
        if "default" in value:  # as NNI calls the first metric
            value = {metrics[0][0]: value["default"], **value}
        value = [require(value, names, "in the report") for names in metrics]
    values = value if isinstance(value, (list, tuple)) else [value]
    names = ", ".join(each[0] for each in metrics)
    problem = f"A report needs one number for each of {names}, got {value!r:.200}."
    if len(values) != len(metrics):
        raise ConfigError(problem)
    try:
        return tuple(map(_as_float, values))
    except _NOT_A_NUMBER:
        raise ConfigError(problem) from None


def _as_float(value: Any) -> float:
    """From any number, or an array or a tensor that holds just one."""
    return float(value.item() if hasattr(value, "item") else value)
