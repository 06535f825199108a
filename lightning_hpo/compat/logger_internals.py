"""The private names of Lightning's loggers."""

from __future__ import annotations

import secrets
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer


def logging_step(trainer: Trainer) -> int:
    return trainer.fit_loop.epoch_loop._batches_that_stepped


def reuse_version(logger: Any, version: int | str) -> None:
    logger._version = version


def forget_experiment(logger: Any) -> None:
    """The logger opens anew when it is next used."""
    logger._experiment = None


def csv_hparams(logger: Any) -> dict[str, Any]:
    """Without opening the logger."""
    return getattr(logger._experiment, "hparams", {})


def has_default_hp_metric(logger: Any) -> bool:
    return bool(logger._default_hp_metric)


def _named(own: str | None, name: str) -> str:
    return f"{own}-{name}" if own else name


def direct_wandb(logger: Any, run_id: str, name: str) -> None:
    """Start this run or go on with it, even if the user named a run for all trials."""
    logger._id, logger._name = run_id, _named(logger._name, name)
    logger._wandb_init.update(id=run_id, name=logger._name, resume="allow")
    if logger._experiment is not None:
        logger.experiment.name = logger._name


def finish_wandb(logger: Any, exit_code: int) -> None:
    """If the logger is used again, it resumes the same run."""
    run = logger._experiment
    if run is not None:
        logger._experiment, logger._wandb_init["id"] = None, run.id
        run.finish(exit_code)


def direct_mlflow(logger: Any, run_id: str | None, name: str) -> None:
    if run_id is not None or not logger._initialized:
        logger._run_id, logger._initialized = run_id, False
        logger._run_name = _named(logger._run_name, name)


def make_mlflow_experiment(logger: Any) -> None:
    """As the logger would with its first run."""
    client, name = logger._mlflow_client, logger._experiment_name
    if client.get_experiment_by_name(name) is None:
        client.create_experiment(name, artifact_location=logger._artifact_location)


def direct_comet(logger: Any, key: str, name: str) -> None:
    """It has opened an experiment as it was made, which must give way to the trial's."""
    if logger._experiment is None:  # on the other ranks
        return
    if key != logger._experiment.get_key():
        finish_comet(logger)
        logger._experiment_key, logger._mode = key, "get_or_create"
    logger.experiment.set_name(_named(logger._kwargs.get("name"), name))


def finish_comet(logger: Any) -> None:
    experiment, logger._experiment = logger._experiment, None
    if getattr(experiment, "offline_archive_name_suffix", None):
        # Comet draws it from the seeded `random`, so each process would replace the last's file.
        placeholder = experiment._get_offline_archive_file_name()
        Path(experiment.offline_directory, placeholder).unlink(missing_ok=True)
        experiment.offline_archive_name_suffix = secrets.token_hex(4)
    if experiment is not None:
        experiment.end()
