"""Finds the metrics other than the curve's among those that a Trainer has logged."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pytorch_lightning import Trainer

from lightning_hpo.compat import private
from lightning_hpo.core.checks import suggest
from lightning_hpo.core.errors import ConfigError


def numbers(trainer: Trainer) -> dict[str, float]:
    return {name: float(v) for name, v in trainer.callback_metrics.items() if v.numel() == 1}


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

    def end_epoch(self, trainer: Trainer) -> dict[str, float]:
        """All that is logged, with the epoch's means in place of those values."""
        sums, self._sums = self._sums, {}
        return numbers(trainer) | {name: float(total) / n for name, (total, n) in sums.items()}


def find(logged: Mapping[str, float], names: Sequence[str]) -> float | None:
    return next((logged[name] for name in names if name in logged), None)


def require(logged: Mapping[str, float], names: Sequence[str], when: str) -> float:
    if (value := find(logged, names)) is None:
        problem = f"The metric {names[0]!r} is not logged {when}. {suggest(names[0], logged)}"
        raise ConfigError(problem)
    return value
