"""Runs the start of a `fit`, just far enough to see what could be tuned, and by what."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers.logger import DummyLogger

from lightning_hpo.compat.namespaces import in_each
from lightning_hpo.core.findings import UNNAMED, Findings
from lightning_hpo.core.goal import parse_goal


class _SeenEnough(BaseException):
    pass


class QuietLogger(DummyLogger):
    """In place of the user's loggers, which should get no run from a survey."""

    @property
    def save_dir(self) -> str:
        return "."


class Surveyor(Callback):
    def __init__(self, is_metric_named: bool) -> None:
        self._is_metric_named = is_metric_named

    def survey(self, trainer: Trainer, fit_from: Callable[[Path | None], None]) -> Findings:
        trainer.callbacks.insert(0, self)  # type: ignore[attr-defined]
        self._look(trainer)
        with suppress(_SeenEnough):
            fit_from(None)
        return self._findings

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.callback_metrics or not trainer.sanity_checking:
            self._leave(trainer)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self._is_metric_named or _monitors(trainer):
            self._leave(trainer)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if not trainer.enable_validation:
            self._leave(trainer)

    def _leave(self, trainer: Trainer) -> None:
        self._look(trainer, trainer.estimated_stepping_batches)
        raise _SeenEnough

    def _look(self, trainer: Trainer, steps: float = -1) -> None:
        self._findings = Findings(
            monitors=_monitors(trainer),
            metrics=tuple(trainer.callback_metrics),
            optimizer=optimizer_settings(trainer.optimizers),
            steps=int(steps) if 0 < steps < math.inf else None,
            epochs=max(trainer.max_epochs or 0, 0) or None,
        )


def _monitors(trainer: Trainer) -> dict[str, str]:
    kinds = (*in_each("callbacks.ModelCheckpoint"), *in_each("callbacks.EarlyStopping"))
    callbacks = (each for each in trainer.callbacks if isinstance(each, kinds))  # type: ignore[attr-defined]
    return {each.monitor: parse_goal(each.mode) for each in callbacks if each.monitor}


def optimizer_settings(optimizers: Iterable[Any]) -> dict[str, list[float]]:
    settings: dict[str, list[float]] = {}
    for group in (group for optimizer in optimizers for group in optimizer.param_groups):
        for key, value in group.items():
            if isinstance(value, (int, float)):
                # A schedule has already changed "lr", and keeps the given one under another key.
                name = "lr" if key in ("initial_lr", "max_lr") else key
                settings.setdefault(name, []).append(float(value))
    return settings


def of_a_report(value: Any) -> Findings:
    return Findings(metrics=tuple(map(str, value)) if isinstance(value, Mapping) else (UNNAMED,))


def plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The user's own objects could not be read in another process."""
    kinds = (bool, int, float, str)
    return {name: value if type(value) in kinds else None for name, value in options.items()}
