"""Trains one config in this process, and keeps all that it logs."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer

from lightning_hpo.callback.watcher import LateCallback
from lightning_hpo.compat import private
from lightning_hpo.core.goal import loss_sign
from lightning_hpo.core.metrics import split_and_rest
from lightning_hpo.runtime import logged
from lightning_hpo.runtime.build import Builder
from lightning_hpo.runtime.check import parse
from lightning_hpo.runtime.job import LudwigOptions
from lightning_hpo.runtime.programs.config import data_for_fit, data_for_test
from lightning_hpo.runtime.torch_settings import restored_settings
from lightning_hpo.runtime.weights import load_initial_weights

_builder = Builder()
Row = dict[str, dict[str, float]]  # by split and name


@dataclass
class Experiment:
    """`run` fills in the rest. `names` are those of the metric that picks the best epoch."""

    config: dict[str, Any]
    data: Mapping[str, Any]
    options: LudwigOptions
    names: Sequence[str]
    goal: str
    model: Any = None  # with the best epoch's weights
    curves: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # by split and name
    at_best: Row = field(default_factory=dict)

    def run(self, fraction: float, memory_mb: float | None, with_test: bool) -> None:
        parsed = parse(_builder, self.config)
        with restored_settings(), ExitStack() as undo:
            if not self.options.allow_parallel_threads:
                torch.set_num_threads(1)
            trainer, self.model, datamodule = _builder.build(self.config, parsed)
            device = trainer.strategy.root_device
            if device.type == "cuda" and memory_mb is not None:
                total_mb = torch.cuda.get_device_properties(device).total_memory / 2**20
                torch.cuda.set_per_process_memory_fraction(min(memory_mb / total_mb, 1.0), device)
                undo.callback(torch.cuda.set_per_process_memory_fraction, 1.0, device)
            if self.options.model_load_path:
                load_initial_weights(self.model, self.options.model_load_path)
            if fraction < 1:
                private.shorten_epochs(trainer, fraction)
            recorder = _Recorder(self.names, self.goal)
            trainer.callbacks.append(recorder)  # type: ignore[attr-defined]
            trainer.fit(self.model, **data_for_fit(self.data, datamodule))
            self.curves = _by_name(recorder.rows)
            self.at_best = dict(recorder.best or next(reversed(recorder.rows), {}))
            if recorder.best_weights is not None:
                self.model.load_state_dict(recorder.best_weights)
            if with_test:
                trainer.test(self.model, verbose=False, **data_for_test(self.data, datamodule))
                self.at_best["test"] = logged.numbers(trainer)


def _by_name(rows: list[Row]) -> dict[str, dict[str, list[float]]]:
    curves: dict[str, dict[str, list[float]]] = {}
    for index, row in enumerate(rows):
        for split, values in row.items():
            for name, value in values.items():
                own = curves.setdefault(split, {})
                if name not in own:
                    own[name] = [math.nan] * len(rows)
                own[name][index] = value
    return curves


class _Recorder(LateCallback):
    """Keeps a row of values for each validation or, without any, for each epoch."""

    monitor = mode = None

    def __init__(self, names: Sequence[str], goal: str) -> None:
        self.rows: list[Row] = []
        self.best: Row | None = None
        self.best_weights: dict[str, Any] | None = None
        self._names, self._sign, self._best_loss = names, loss_sign(goal), math.inf
        self._before: dict[str, Any] = {}
        self._validated: set[str] = set()
        self._rows_before_epoch = 0
        self._means = logged.EpochMeans()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._means.add_batch(trainer)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._before = dict(trainer.callback_metrics)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            now = trainer.callback_metrics
            fresh = {
                n: v
                for n, v in logged.numbers(trainer).items()
                if now[n] is not self._before.get(n)
            }
            self._validated |= fresh.keys()
            self.rows.append({})
            self._fill(self.rows[-1], fresh, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.enable_validation:
            self.rows.append({})
        values = {
            n: v for n, v in self._means.end_epoch(trainer).items() if n not in self._validated
        }
        for row in reversed(self.rows[self._rows_before_epoch :]):
            self._fill(row, values, pl_module)
        self._rows_before_epoch = len(self.rows)

    def _fill(self, row: Row, values: dict[str, float], model: LightningModule) -> None:
        for name, value in values.items():
            usual = "validation" if name in self._validated else "training"
            row.setdefault(split_and_rest(name)[0] or usual, {})[name] = value
        # The metric's validation values decide, wherever it has any.
        is_guided = self._validated.isdisjoint(values) and not self._validated.isdisjoint(
            self._names
        )
        score = None if is_guided else logged.find(values, self._names)
        if score is not None and self._sign * score < self._best_loss:
            self._best_loss, self.best = self._sign * score, row
            self.best_weights = copy.deepcopy(model.state_dict())
