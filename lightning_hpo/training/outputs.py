"""Keeps each trial's logs and checkpoints apart from other trials', and whole across pauses."""

from __future__ import annotations

import csv
import itertools
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer

from lightning_hpo.overrides import class_specs
from lightning_hpo.training import private
from lightning_hpo.training.messages import Train
from lightning_hpo.training.namespaces import in_each

_VERSIONED_LOGGERS = in_each("loggers.CSVLogger") + in_each("loggers.TensorBoardLogger")


def own_folder(shared: object, task: Train) -> str:
    """The trial's folder within one that the user named, which may be a URL."""
    return f"{str(shared).rstrip('/')}/{task.sweep_directory.name}/{task.trial_id}"


def separate_folders(config: dict[str, Any], task: Train) -> None:
    trainer = config["trainer"]
    root = trainer.get("default_root_dir")
    trainer["default_root_dir"] = own_folder(root, task) if root else str(task.directory)
    for _, logger in class_specs(trainer.get("logger")):
        arguments = logger.get("init_args") or {}
        if arguments.get("save_dir"):
            arguments["save_dir"] = own_folder(arguments["save_dir"], task)


def flush_logs(trainer: Trainer) -> list[dict[str, Any]]:
    """Write out what the loggers hold, and say where each has got to."""
    places = []
    for logger in _versioned_loggers(trainer):
        place = {"version": logger.version}
        if isinstance(logger, in_each("loggers.CSVLogger")) and trainer.is_global_zero:
            logger.save()
            place["rows"] = len(_read_rows(logger))
        places.append(place)
    return places


def reopen_logs(trainer: Trainer, places: list[dict[str, Any]]) -> None:
    """Go on in the same logger versions, which also keeps ModelCheckpoint in its folder."""
    for logger, place in zip(_versioned_loggers(trainer), places, strict=False):
        private.reuse_logger_version(logger, place["version"])
        if place.get("rows") and trainer.is_global_zero:
            _continue_csv(logger, place["rows"])


def _versioned_loggers(trainer: Trainer) -> list[Any]:
    return [logger for logger in trainer.loggers if isinstance(logger, _VERSIONED_LOGGERS)]


def _read_rows(logger: Any, most: int | None = None) -> list[dict[str, str]]:
    path = Path(logger.log_dir, "metrics.csv")
    if not path.exists():
        return []
    with path.open(newline="") as file:
        return list(itertools.islice(csv.DictReader(file), most))


def _continue_csv(logger: Any, rows_to_keep: int) -> None:
    """Opening a CSVLogger's version deletes its file, so hand it the old rows to write again."""
    rows = _read_rows(logger, rows_to_keep)
    logger.experiment.metrics.extend(rows)
    logger.save()
