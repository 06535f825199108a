"""The command line. Its imports are late, so that `--help` is quick."""

from __future__ import annotations

import argparse
import os
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lightning_hpo.core.errors import ConfigError, SweepError
from lightning_hpo.core.text import printable, say

MISTAKE, FAILURE = 2, 1
_EXECUTE_OPTIONS = (
    "gpus",
    "gpu_memory_limit",
    "output_directory",
    "experiment_name",
    "random_seed",
    "resume",
    "accept_changes",
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lightning-hpo", description="Hyper-parameter tuning for PyTorch Lightning."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    sweep = commands.add_parser("sweep", help="search for the best parameters of a model")
    add = sweep.add_argument
    add("file", type=Path, help="a LightningCLI config with a `hyperopt` section")
    add("--gpus", metavar="0,1", help="GPU indices, or -1 for the CPU (default: all visible)")
    add("--gpu-memory-limit", type=float, metavar="MB", help="for each trial, on each of its GPUs")
    add("--workers", type=int, metavar="N", help="trials at a time (default: as many as fit)")
    add("--output-directory", metavar="DIR", help="(default: results)")
    add("--experiment-name", metavar="NAME", help="the folder's name (default: the file's)")
    add("--random-seed", type=int, metavar="N", help="(default: seed_everything, or 42)")
    add(
        "--resume",
        nargs="?",
        const=True,
        metavar="FOLDER",
        help="go on with this sweep, or the newest of the name; start one if there is none",
    )
    add(
        "--accept-changes",
        action="store_const",
        const=True,
        help="resume with the edited code and configs, and keep the earlier scores",
    )
    sweep.set_defaults(run=_sweep)
    status = commands.add_parser("status", help="show how a sweep is going, or how it ended")
    status.add_argument("--json", action="store_true", help="print JSON, for scripts")
    status.set_defaults(run=_status)
    report = commands.add_parser("report", help="write a sweep's report.html and trials.csv")
    report.set_defaults(run=_report)
    for command in (status, report):
        help = "a sweep's folder, a callback's history, or a folder of sweeps (for the newest)"
        command.add_argument("folder", type=Path, help=help)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        code: int = arguments.run(arguments)
        return code
    except (ConfigError, SweepError) as error:
        with suppress(OSError):
            print(printable(f"Error: {error}".expandtabs()), file=sys.stderr)
        return MISTAKE if isinstance(error, ConfigError) else FAILURE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        _drop_unwritable_output()


def _drop_unwritable_output() -> None:
    """Python would try again as it exits, and turn a closed pipe into exit code 120."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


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
        if is_sweep and not is_held(folder):  # a running sweep writes its own results
            with held(folder):
                write_results(folder)
        write_reports(folder, strict=True)
    say(str(folder / REPORT))
    return 0


def _sweep(arguments: argparse.Namespace) -> int:
    from lightning_hpo.config.sweep_file import opened
    from lightning_hpo.reporting.terminal.summary import summarize
    from lightning_hpo.storage.results import share_statistics

    options = {"output_directory": "results", "experiment_name": arguments.file.stem}
    options |= _given(arguments, _EXECUTE_OPTIONS)
    folder = None
    try:
        with opened(arguments.file, arguments.workers) as sweep:
            try:
                results = sweep.run(**options)
            finally:
                folder = getattr(sweep.executor, "folder", None)
    except KeyboardInterrupt as interrupt:
        if folder is not None:
            say(f"Interrupted. The results so far are in {folder}")
            say(f"To resume: {_resume_command(arguments, folder)}")
        return 128 + int(getattr(interrupt, "signal_number", signal.SIGINT))
    if folder is None:  # the user's own executor keeps nothing
        folder = Path(options["output_directory"]).expanduser()
        share_statistics(folder, folder, sweep.settings(), results)
    say(summarize(results, sweep.executor.metric, folder))
    return 0 if any(result["metric_score"] is not None for result in results) else FAILURE


def _given(arguments: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _resume_command(arguments: argparse.Namespace, folder: Path) -> str:
    words = [sys.executable, "-m", "lightning_hpo", "sweep", str(arguments.file)]
    names = ("gpus", "gpu_memory_limit", "workers", "experiment_name", "random_seed")
    words += [f"--{name.replace('_', '-')}={v}" for name, v in _given(arguments, names).items()]
    return shlex.join([*words, "--resume", str(folder)])
