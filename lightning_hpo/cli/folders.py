"""The commands that act on a sweep's folder: `status`, `report` and `stop`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning_hpo.core.errors import ConfigError, SweepError
from lightning_hpo.core.text import say


def add_to(commands: Any) -> None:
    status = commands.add_parser("status", help="show how a sweep is going, or how it ended")
    status.add_argument("--json", action="store_true", help="print JSON, for scripts")
    status.set_defaults(run=_status)
    report = commands.add_parser("report", help="write a sweep's report.html and trials.csv")
    report.set_defaults(run=_report)
    for command in (status, report):
        help = "a sweep's folder, a callback's history, or a folder of sweeps (for the newest)"
        command.add_argument("folder", type=Path, help=help)
    stop = commands.add_parser("stop", help="end a running sweep, or one of its trials")
    stop.add_argument("folder", type=Path, help="a sweep's folder, or a folder of sweeps")
    stop.add_argument("trial", type=int, nargs="?", help="(default: the whole sweep)")
    stop.set_defaults(run=_stop)


@contextmanager
def _sweep_folder(path: Path) -> Iterator[Path]:
    from lightning_hpo.storage.folder import find

    try:
        yield find(path)
    except OSError as error:
        raise SweepError(f"{error.filename or path}: {error.strerror}.") from None


def _status(arguments: argparse.Namespace) -> int:
    from lightning_hpo.reporting.terminal.status import Status

    with _sweep_folder(arguments.folder) as folder:
        status = Status(folder)
    if arguments.json:
        say(status.as_json())
    else:
        status.show()
    return 0


def _stop(arguments: argparse.Namespace) -> int:
    from lightning_hpo.storage.confirmation import CONFIRM
    from lightning_hpo.storage.folder import is_held, newest
    from lightning_hpo.storage.state import SweepState
    from lightning_hpo.storage.stop_requests import request_stop

    trial_id = arguments.trial
    with _sweep_folder(arguments.folder) as folder:
        if not is_held(folder):
            raise SweepError(f"No sweep is running in {folder}.")
        confirming = newest(folder, CONFIRM)
        if confirming is not None and is_held(confirming):
            folder = confirming
        if trial_id is None:
            request_stop(folder)
            say(f"The sweep in {folder} will save its trials and end. It can be resumed.")
            return 0
        trials = SweepState.read(folder, keeps_metrics=False).trials
        if trial_id not in range(len(trials)):
            raise ConfigError(f"The sweep in {folder} has no trial {trial_id}.")
        if trials[trial_id].state.ended:
            say(f"Trial {trial_id} has ended already.")
        else:
            request_stop(folder, trial_id)
            say(f"Trial {trial_id} will stop, and keep the score that it has so far.")
    return 0


def _report(arguments: argparse.Namespace) -> int:
    from lightning_hpo.reporting.files import REPORT, write_reports
    from lightning_hpo.storage.folder import held, is_held
    from lightning_hpo.storage.history import folder_events
    from lightning_hpo.storage.journal import read_events
    from lightning_hpo.storage.results import write_results

    with _sweep_folder(arguments.folder) as folder:
        if next(folder_events(folder), None) is None:
            raise SweepError(f"Nothing has run in {folder} yet.")
        is_sweep = next(read_events(folder), None) is not None  # and not a history
        is_running = is_held(folder)
        if is_sweep and not is_running:  # a running sweep writes its own results
            with held(folder):
                write_results(folder)
        write_reports(folder, strict=True, is_running=is_running)
    say(str(folder / REPORT))
    return 0
