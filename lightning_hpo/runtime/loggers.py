"""Gives each of the user's loggers one run for a trial, with its parameters and its score."""

from __future__ import annotations

import json
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer

from lightning_hpo.compat import private
from lightning_hpo.compat.namespaces import in_each, overrides_hook
from lightning_hpo.runtime.messages import Train
from lightning_hpo.storage.files import replacing

SCORE = "hpo/score"
CSV, TENSORBOARD = in_each("loggers.CSVLogger"), in_each("loggers.TensorBoardLogger")
_WANDB, _MLFLOW = in_each("loggers.WandbLogger"), in_each("loggers.MLFlowLogger")
_OWNER = "_lightning_hpo_trial"  # marks the loggers that are set up
_open_wandb: dict[Any, Train] = {}  # loggers whose run has yet to be finished


def join_runs(trainer: Trainer, task: Train) -> list[Any]:
    """Call this before the loggers open. Returns those that go on with an earlier run."""
    name, joined = _name_of(task), []
    if any(other is not task for other in _open_wandb.values()):
        close_runs()
    versions = json.loads(_runs_file(task).read_bytes()) if has_runs(task) else {}
    for key, logger in _continuable(trainer):
        if vars(logger).get(_OWNER) == name:
            continue
        vars(logger)[_OWNER], version = name, versions.get(key)
        if isinstance(logger, _WANDB):
            private.direct_wandb(logger, version, name)
        elif isinstance(logger, _MLFLOW):
            private.direct_mlflow(logger, version, name)
        elif version is not None:
            private.reuse_logger_version(logger, version)
            joined.append(logger)
        if _is_plain_tensorboard(logger):
            _declare_in_tensorboard(logger, task.parameters)
    return joined


def has_runs(task: Train) -> bool:
    return _runs_file(task).exists()


def remember_runs(trainer: Trainer, task: Train) -> None:
    """Not in a checkpoint, since a trial that has lost its checkpoint still has its runs."""
    if not trainer.is_global_zero:
        return
    versions = {key: logger.version for key, logger in _continuable(trainer)}
    if versions and not has_runs(task):
        with replacing(_runs_file(task), sync=False) as file:
            file.write(json.dumps(versions).encode())
    _open_wandb.update({each: task for each in trainer.loggers if isinstance(each, _WANDB)})


def close_runs(exit_code: int = 0) -> None:
    """W&B has one run in a process, and the worker's next trial would write to it too."""
    while _open_wandb:
        private.finish_wandb(_open_wandb.popitem()[0], exit_code)


def log_parameters(trainer: Trainer, parameters: Mapping[str, Any]) -> None:
    """Call this after the model and Lightning have logged theirs."""
    owners = (trainer.lightning_module, trainer.datamodule)  # type: ignore[attr-defined]
    own = {k: v for each in owners for k, v in getattr(each, "hparams_initial", {}).items()}
    for logger in trainer.loggers:
        if _is_plain_tensorboard(logger):
            logger.log_hyperparams({}, {})
        else:
            logger.log_hyperparams(_beside(own, parameters))


def log_score(trainer: Trainer, score: float | None) -> None:
    for logger in trainer.loggers if score is not None else ():
        logger.log_metrics({SCORE: score}, private.logging_step(trainer))  # type: ignore[dict-item]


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
        names = {"hp_metric": 0} if private.has_default_hp_metric(logger) else {}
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


def _continuable(trainer: Trainer) -> Iterator[tuple[str, Any]]:
    """Each with a key that stays the same when the trial's code runs again."""
    seen: Counter[str] = Counter()
    for logger in trainer.loggers:
        if isinstance(logger, CSV + TENSORBOARD + _WANDB + _MLFLOW):
            seen[kind := type(logger).__name__] += 1
            yield f"{kind}.{seen[kind]}", logger


def _name_of(task: Train) -> str:
    return f"{task.sweep_id}-{task.trial_id}"


def _runs_file(task: Train) -> Path:
    return task.directory / "loggers.json"
