"""Keeps each trial's logs and checkpoints apart from other trials', and whole across pauses."""

from __future__ import annotations

import csv
import itertools
import os
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer

from lightning_hpo.compat import private
from lightning_hpo.runtime import loggers
from lightning_hpo.runtime.messages import CODE_COPY_VARIABLE, Train
from lightning_hpo.storage.checkpoints import TrialFiles
from lightning_hpo.storage.files import replacing

_EVENTS = "events.out.tfevents."


def own_folder(folder: Any, task: Train) -> str:
    """The working directory becomes the trial's folder, and any other gets a subfolder."""
    text = str(folder).rstrip("/")  # it may be a URL
    if Path(text).resolve() == Path.cwd():
        return str(task.directory)
    return text if is_own(text, task) else f"{text}/{task.sweep_id}/{task.trial_id}"


def claim_folder(folder: Any, task: Train) -> str:
    """`own_folder`, noted so that its files can follow the trial to another machine."""
    own = own_folder(folder, task)
    path, project = Path(own), os.environ.get(CODE_COPY_VARIABLE, Path.cwd())
    is_portable = "://" not in own and (not path.is_absolute() or path.is_relative_to(project))
    if is_portable and not path.resolve().is_relative_to(task.directory.resolve()):
        TrialFiles(task.directory).add_other_folder(os.path.relpath(own))
    return own


def claim_file(path: Any, task: Train) -> str:
    folder, name = os.path.split(path)
    return f"{claim_folder(folder, task)}/{name}"


def is_own(path: Any, task: Train) -> bool:
    in_subfolder = f"/{task.sweep_id}/{task.trial_id}/" in f"{path}/".replace(os.sep, "/")
    return in_subfolder or Path(path).resolve().is_relative_to(task.directory.resolve())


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
    moved = partial(claim_folder, task=task)
    private.move_folders(trainer, moved)
    for logger in loggers.join_runs(trainer, task):
        _take_up(trainer, logger)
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
    for logger in _file_loggers(trainer):
        place = {"version": logger.version}
        if trainer.is_global_zero:
            logger.save()
            if isinstance(logger, loggers.CSV):
                place["rows"] = len(_read_rows(logger))
            else:
                place["sizes"] = [path.stat().st_size for path in _event_files(logger)]
        places.append(place)
    return places


def reopen_logs(trainer: Trainer, places: list[dict[str, Any]]) -> None:
    """Go on in the same logger versions, which also keeps ModelCheckpoint in its folder."""
    for logger, place in zip(_file_loggers(trainer), places, strict=False):
        if logger.version != place["version"]:
            private.reuse_logger_version(logger, place["version"])
            _take_up(trainer, logger)
        # This drops the steps that a crash made void, and what the start hooks logged again.
        private.after_train_start(trainer, partial(_rewind, trainer, logger, place))


def empty_logs(trainer: Trainer) -> None:
    for logger in _file_loggers(trainer):
        _rewind(trainer, logger, {"rows": 0, "sizes": []})


def _file_loggers(trainer: Trainer) -> list[Any]:
    return [each for each in trainer.loggers if isinstance(each, loggers.CSV + loggers.TENSORBOARD)]


def _take_up(trainer: Trainer, logger: Any) -> None:
    """Make the logger add to the files that its version already has."""
    if not trainer.is_global_zero:
        return
    if isinstance(logger, loggers.CSV):
        _rewrite_csv(logger, _read_rows(logger))
        return
    private.forget_experiment(logger)
    # TensorBoard reads files in the order of their names, which tell the time to a second only.
    now = f"{_EVENTS}{int(time.time())}."
    for index, path in enumerate(_event_files(logger)):
        if path.name.startswith(now):
            path.rename(path.with_name(f"{now}-{index:05}"))


def _rewind(trainer: Trainer, logger: Any, place: dict[str, Any]) -> None:
    if not trainer.is_global_zero:
        return
    if isinstance(logger, loggers.CSV):
        _rewrite_csv(logger, _read_rows(logger, place["rows"]))
    elif "sizes" in place:  # older checkpoints lack them
        logger.experiment.close()  # its next value opens a new file
        files = _event_files(logger)
        for path, size in zip(files, place["sizes"], strict=False):
            os.truncate(path, min(size, path.stat().st_size))
        for path in files[len(place["sizes"]) :]:
            path.unlink()


def _event_files(logger: Any) -> list[Path]:
    return sorted(Path(logger.log_dir).glob(f"{_EVENTS}*"))


def _read_rows(logger: Any, most: int | None = None) -> list[dict[str, str]]:
    path = Path(logger.log_dir, "metrics.csv")
    if not path.exists():
        return []
    with path.open(newline="") as file:
        return list(itertools.islice(csv.DictReader(file), most))


def _rewrite_csv(logger: Any, rows: list[dict[str, str]]) -> None:
    """Opening a CSVLogger's version deletes its file, so hand it the old rows to write again."""
    hparams = private.csv_hparams(logger)
    private.forget_experiment(logger)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Experiment logs directory")
        logger.experiment.metrics.extend(rows)
    logger.experiment.hparams.update(hparams)
    logger.save()
