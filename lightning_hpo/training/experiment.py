"""Trains one config in this process, and keeps all that it logs, epoch by epoch."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer

from lightning_hpo.goal import loss_sign
from lightning_hpo.metrics import split_and_rest
from lightning_hpo.training import cuda, given, logged, private
from lightning_hpo.training.build import Builder
from lightning_hpo.training.check import parse
from lightning_hpo.training.isolation import restored_settings
from lightning_hpo.training.messages import Options
from lightning_hpo.training.watcher import LateCallback

_builder = Builder()


@dataclass
class Experiment:
    """`run` fills in the rest. `names` are those of the metric that picks the best epoch."""

    config: dict[str, Any]
    data: Mapping[str, Any]
    options: Options
    names: Sequence[str]
    goal: str
    model: Any = None  # with the best epoch's weights
    curves: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # by split and name
    at_best: dict[str, dict[str, float]] = field(default_factory=dict)

    def run(self, fraction: float, memory_mb: float | None, with_test: bool) -> None:
        parsed = parse(_builder, self.config)
        with restored_settings():
            if not self.options.allow_parallel_threads:
                torch.set_num_threads(1)
            trainer, self.model, datamodule = _builder.build(self.config, parsed)
            if trainer.strategy.root_device.type == "cuda":
                cuda.Meter(trainer.strategy.root_device.index).begin(memory_mb)
            if self.options.model_load_path:
                given.load_initial_weights(self.model, self.options.model_load_path)
            if fraction < 1:
                private.shorten_epochs(trainer, fraction)
            recorder = _Recorder(self)
            trainer.callbacks.append(recorder)  # type: ignore[attr-defined]
            trainer.fit(self.model, **given.data_for_fit(self.data, datamodule))
            if recorder.best_weights is not None:
                self.model.load_state_dict(recorder.best_weights)
            if with_test:
                trainer.test(
                    self.model, verbose=False, **given.data_for_test(self.data, datamodule)
                )
                self.at_best["test"] = logged.numbers(trainer)


class _Recorder(LateCallback):
    """A value is the validation split's if it was logged there and its name does not say else."""

    monitor = mode = None

    def __init__(self, experiment: Experiment) -> None:
        self.best_weights: dict[str, Any] | None = None
        self._experiment, self._best_loss, self._epochs = experiment, math.inf, 0
        self._before: dict[str, Any] = {}
        self._validated: set[str] | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._before = dict(trainer.callback_metrics)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            now = trainer.callback_metrics
            self._validated = {name for name in now if now[name] is not self._before.get(name)}

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        validated, self._validated = self._validated, None
        if validated is None and trainer.enable_validation:
            return
        epoch: dict[str, dict[str, float]] = {"training": {}, "validation": {}}
        for name, value in logged.numbers(trainer).items():
            split = split_and_rest(name)[0] or (
                "validation" if name in (validated or ()) else "training"
            )
            epoch.setdefault(split, {})[name] = value
            curves = self._experiment.curves.setdefault(split, {})
            curves.setdefault(name, [math.nan] * self._epochs).append(value)
        self._epochs += 1
        score = logged.find(epoch["validation"] or epoch["training"], self._experiment.names)
        if score is None:
            self._experiment.at_best = epoch
        elif (loss := loss_sign(self._experiment.goal) * score) < self._best_loss:
            self._best_loss, self._experiment.at_best = loss, epoch
            self.best_weights = copy.deepcopy(pl_module.state_dict())
