"""Finds the metrics other than the curve's among those that a Trainer has logged."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pytorch_lightning import Trainer

from lightning_hpo.checks import suggest
from lightning_hpo.errors import ConfigError


def numbers(trainer: Trainer) -> dict[str, float]:
    return {name: float(v) for name, v in trainer.callback_metrics.items() if v.numel() == 1}


def find(logged: Mapping[str, float], names: Sequence[str]) -> float | None:
    return next((logged[name] for name in names if name in logged), None)


def require(logged: Mapping[str, float], names: Sequence[str], when: str) -> float:
    if (value := find(logged, names)) is None:
        problem = f"The metric {names[0]!r} is not logged {when}. {suggest(names[0], logged)}"
        raise ConfigError(problem)
    return value
