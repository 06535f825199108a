"""Keeps each trial's logs and checkpoints apart from other trials', and whole across pauses."""

from __future__ import annotations

import csv
import itertools
import os
from functools import partial
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer

from lightning_hpo.storage.checkpoints import TrialFiles
from lightning_hpo.storage.files import replacing
from lightning_hpo.training import private
from lightning_hpo.training.messages import Train
from lightning_hpo.training.namespaces import in_each

_VERSIONED_LOGGERS = in_each("loggers.CSVLogger") + in_each("loggers.TensorBoardLogger")


def own_folder(folder: Any, task: Train) -> str:
    """The working directory becomes the trial's folder, and any other gets a subfolder."""
    text = str(folder).rstrip("/")  # it may be a URL
    if Path(text).resolve() == Path.cwd():
        return str(task.directory)
    return text if is_own(text, task) else f"{text}/{task.sweep_id}/{task.trial_id}"


def is_own(path: Any, task: Train) -> bool:
    in_subfolder = f"/{task.sweep_id}/{task.trial_id}/" in f"{path}/".replace(os.sep, "/")
    return in_subfolder or Path(path).resolve().is_relative_to(task.directory.resolve())


def own_file(path: Any, task: Train) -> str:
    folder, name = os.path.split(path)
    return f"{own_folder(folder, task)}/{name}"


def as_written(path: Any, task: Train) -> Any:
    """Where the trial really wrote a checkpoint that its code looks for under its usual name."""
    if not isinstance(path, (str, os.PathLike)):
        return path
    parents = Path(path).absolute().parents
    moved = (
        Path(own_folder(each, task), Path(path).absolute().relative_to(each)) for each in parents
    )
    return next((str(each) for each in moved if each.is_file()), path)


def separate_folders(trainer: Trainer, task: Train) -> None:
    moved = partial(own_folder, task=task)
    private.move_folders(trainer, moved)
    for callback in trainer.checkpoint_callbacks:
        if getattr(callback, "dirpath", None):
            callback.dirpath = moved(callback.dirpath)  # type: ignore[attr-defined]


def save_cli_config(trainer: Trainer, task: Train) -> None:
    """Keep the whole config of a script's LightningCLI, to become `best.yaml`."""
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if hasattr(callback, "save_config") and hasattr(callback, "parser"):
            callback.overwrite = True  # in the trial's own folder, when it resumes
            if trainer.is_global_zero:
                with replacing(TrialFiles(task.directory).cli_config, sync=False) as file:
                    file.write(callback.parser.dump(callback.config, skip_none=False).encode())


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
