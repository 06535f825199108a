"""Continues and cuts back the files of CSV and TensorBoard loggers. It runs on rank 0."""

from __future__ import annotations

import csv
import itertools
import os
import time
import warnings
from pathlib import Path
from typing import Any, TypedDict

from lightning_hpo.compat import logger_internals as internals
from lightning_hpo.compat.namespaces import in_each

CSV, TENSORBOARD = in_each("loggers.CSVLogger"), in_each("loggers.TensorBoardLogger")
FILE_LOGGERS = CSV + TENSORBOARD
_EVENTS = "events.out.tfevents."


class Place(TypedDict, total=False):
    """How far a log had got."""

    rows: int  # of a CSV file
    sizes: list[int]  # of TensorBoard's event files


EMPTY = Place(rows=0, sizes=[])


def flush(logger: Any) -> Place:
    logger.save()
    if isinstance(logger, CSV):
        return Place(rows=len(_read_rows(logger)))
    logger.experiment.flush()
    return Place(sizes=[path.stat().st_size for path in _event_files(logger)])


def take_up(logger: Any) -> None:
    """Make the logger add to the files that its version already has."""
    if isinstance(logger, CSV):
        _rewrite_csv(logger, _read_rows(logger))
        return
    internals.forget_experiment(logger)
    # TensorBoard reads files in the order of their names, which tell the time to a second only.
    now = f"{_EVENTS}{int(time.time())}."
    for index, path in enumerate(_event_files(logger)):
        if path.name.startswith(now):
            path.rename(path.with_name(f"{now}-{index:05}"))


def rewind(logger: Any, place: Place) -> None:
    if isinstance(logger, CSV):
        _rewrite_csv(logger, _read_rows(logger, place["rows"]))
        return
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
    hparams = internals.csv_hparams(logger)
    internals.forget_experiment(logger)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Experiment logs directory")
        logger.experiment.metrics.extend(rows)
    logger.experiment.hparams.update(hparams)
    logger.save()
