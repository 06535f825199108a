"""Gives each of the user's loggers one run for a trial, with its parameters and its score."""

from __future__ import annotations

import hashlib
import json
import os
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer

from lightning_hpo.compat import logger_internals as internals
from lightning_hpo.compat import loops
from lightning_hpo.compat.namespaces import in_each, overrides_hook
from lightning_hpo.runtime import log_files
from lightning_hpo.runtime.log_files import FILE_LOGGERS, TENSORBOARD
from lightning_hpo.runtime.messages import Task
from lightning_hpo.runtime.mlflow_store import MLFLOW_LOCK
from lightning_hpo.storage.files import replacing
from lightning_hpo.storage.locks import locked

SCORE = "hpo/score"
_WANDB, _MLFLOW = in_each("loggers.WandbLogger"), in_each("loggers.MLFlowLogger")
_COMET = in_each("loggers.CometLogger")
_SERVICES = {"WandbLogger": _WANDB, "MLFlowLogger": _MLFLOW, "CometLogger": _COMET}


class LoggerRuns:
    """The runs of the one trial that this process serves."""

    def __init__(self, task: Task) -> None:
        # Not in a checkpoint, since a trial that has lost its checkpoint still has its runs.
        self._file = task.directory / "loggers.json"
        self._mlflow_lock = task.sweep_directory / MLFLOW_LOCK
        self._name, self._parameters = f"{task.sweep_id}-{task.trial_id}", task.parameters
        self._earlier = json.loads(self._file.read_bytes()) if self._file.exists() else {}
        self._attached: dict[str, Any] = {}
        self._has_begun = False
        # For a run that opens before `attach`, as Comet's always does, or without a Trainer.
        self._variables = {
            "COMET_EXPERIMENT_KEY": self._run_id("CometLogger.1"),
            "WANDB_RUN_ID": self._run_id("WandbLogger.1"),
            "WANDB_RESUME": "allow",
        }
        os.environ.update(self._variables)

    def _run_id(self, key: str) -> str:
        """The same in each of the trial's processes, however early the last one ended."""
        derived = hashlib.sha256(f"{self._name}/{key}".encode()).hexdigest()[:32]
        return str(self._earlier.get(key, derived))

    def _drop_variables(self) -> None:
        while self._variables:
            os.environ.pop(self._variables.popitem()[0], None)

    def attach(self, trainer: Trainer) -> None:
        """Call this before each `fit`, `validate` and `test`, when the loggers have yet to open."""
        self._drop_variables()
        for key, logger in self._new_loggers(trainer):
            self._attached[key], version = logger, self._earlier.get(key)
            if isinstance(logger, _WANDB):
                internals.direct_wandb(logger, self._run_id(key), self._name)
            elif isinstance(logger, _MLFLOW):
                internals.direct_mlflow(logger, version, self._name)
                with locked(self._mlflow_lock):  # or else two trials may each make one
                    internals.make_mlflow_experiment(logger)
            elif isinstance(logger, _COMET):
                internals.direct_comet(logger, self._run_id(key), self._name)
            elif version is not None:
                internals.reuse_version(logger, version)
                if trainer.is_global_zero:
                    log_files.take_up(logger)
            if _is_plain_tensorboard(logger):
                _declare_in_tensorboard(logger, self._parameters)

    def _new_loggers(self, trainer: Trainer) -> Iterator[tuple[str, Any]]:
        """Each with a key that stays the same when the trial's code runs again."""
        counts = Counter(map(_kind_of, self._attached.values()))
        for logger in trainer.loggers:
            is_new = all(logger is not each for each in self._attached.values())
            if is_new and isinstance(logger, FILE_LOGGERS + _WANDB + _MLFLOW + _COMET):
                kind = _kind_of(logger)
                counts[kind] += 1
                yield f"{kind}.{counts[kind]}", logger

    def begin_fit(self, trainer: Trainer, is_resumed: bool) -> None:
        """Call this from a callback's `setup`."""
        if not trainer.loggers:
            return
        self.attach(trainer)
        if trainer.is_global_zero:
            if self._earlier and not is_resumed and not self._has_begun:  # it trains again
                for logger in _file_loggers(trainer):
                    log_files.rewind(logger, log_files.EMPTY)
            versions = {key: logger.version for key, logger in self._attached.items()}
            versions = {key: each for key, each in versions.items() if each is not None}
            with replacing(self._file, sync=False) as file:
                file.write(json.dumps(self._earlier | versions).encode())
        self._has_begun = True
        loops.after_train_start(trainer, lambda: self._log_parameters(trainer))

    def _log_parameters(self, trainer: Trainer) -> None:
        """After the model and Lightning have logged theirs."""
        owners = (trainer.lightning_module, trainer.datamodule)  # type: ignore[attr-defined]
        own = {k: v for each in owners for k, v in getattr(each, "hparams_initial", {}).items()}
        for logger in trainer.loggers:
            if _is_plain_tensorboard(logger):
                logger.log_hyperparams({}, {})
            else:
                logger.log_hyperparams(_beside(own, self._parameters))

    def log_score(self, trainer: Trainer, score: float | None) -> None:
        if score is not None:
            for logger in trainer.loggers:
                logger.log_metrics({SCORE: score}, internals.logging_step(trainer))

    def flush(self, trainer: Trainer) -> list[log_files.Place]:
        """Write out what the loggers hold, and say where each has got to."""
        if not trainer.is_global_zero:
            return []
        return [log_files.flush(logger) for logger in _file_loggers(trainer)]

    def rewind(self, trainer: Trainer, places: list[log_files.Place]) -> None:
        """Drop the steps that a crash made void, and what the start hooks have logged again."""
        if trainer.is_global_zero:
            for logger, place in zip(_file_loggers(trainer), places, strict=False):
                log_files.rewind(logger, place)

    def close(self, exit_code: int = 0) -> None:
        """End the runs, as the trial leaves its process."""
        self._drop_variables()
        for logger in self._attached.values():
            if isinstance(logger, _WANDB):
                internals.finish_wandb(logger, exit_code)
            elif isinstance(logger, _COMET):
                internals.finish_comet(logger)
            elif exit_code == 0:  # Lightning does not, for a trial that is let go
                logger.finalize("finished")

    def stores(self, trainer: Trainer) -> list[Path]:
        """The folders in which W&B and Comet keep the runs of all trials."""
        paths = []
        for logger in trainer.loggers:
            if isinstance(logger, _WANDB):
                paths.append(Path(logger.save_dir or ".", "wandb"))
            elif isinstance(logger, _COMET):
                paths.append(Path(logger.save_dir or ".cometml-runs"))
        return [each.absolute() for each in paths]


def _kind_of(logger: Any) -> str:
    services = (name for name, classes in _SERVICES.items() if isinstance(logger, classes))
    return next(services, type(logger).__name__)


def _file_loggers(trainer: Trainer) -> list[Any]:
    return [each for each in trainer.loggers if isinstance(each, FILE_LOGGERS)]


def _beside(own: Mapping[str, Any], sampled: Mapping[str, Any]) -> dict[str, Any]:
    """A name that the model uses for another value gets a prefix. MLflow would refuse it."""
    return {
        name if repr(own.get(name, value)) == repr(value) else f"hpo/{name}": value
        for name, value in sampled.items()
    }


def _is_plain_tensorboard(logger: Any) -> bool:
    return isinstance(logger, TENSORBOARD) and not overrides_hook(logger, "log_hyperparams")


def _declare_in_tensorboard(logger: Any, sampled: Mapping[str, Any]) -> None:
    """The HParams tab reads only a run's first declaration, so that has to hold everything."""
    original = logger.log_hyperparams
    logger.hparams.update(sampled)

    def log_hyperparams(params: Any, metrics: Any = None, step: int | None = None) -> None:
        params = {**logger.hparams, **(vars(params) if isinstance(params, Namespace) else params)}
        params |= _beside(params, sampled)
        names = {"hp_metric": 0} if internals.has_default_hp_metric(logger) else {}
        if metrics is None and not names:  # the model will declare its own metrics later
            original(params)
            return
        metrics = metrics if isinstance(metrics, dict | None) else {"hp_metric": metrics}
        logger.log_metrics(metrics or {}, step)
        # Declaring logs a value for each name, and one at step 0 would hide the real ones.
        logger.log_metrics = lambda *_: None
        try:
            original(params, {SCORE: 0} | (metrics or names), step)
        finally:
            del logger.log_metrics

    logger.log_hyperparams = log_hyperparams
