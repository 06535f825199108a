"""The `sweep` command, which runs a sweep file."""

from __future__ import annotations

import argparse
import shlex
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning_hpo.core.text import say

MACHINE_OPTIONS = ("gpus", "gpu_memory_limit", "workers")
_EXECUTE_OPTIONS = (
    "gpus",
    "gpu_memory_limit",
    "output_directory",
    "experiment_name",
    "random_seed",
    "resume",
    "accept_changes",
)


def add_to(commands: Any) -> None:
    parser = commands.add_parser("sweep", help="search for the best parameters of a model")
    parser.add_argument("file", type=Path, help="a LightningCLI config with a `hyperopt` section")
    add_running_options(parser)
    parser.set_defaults(run=lambda arguments: run_file(arguments.file, arguments))


def add_running_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--gpus", metavar="0,1", help="GPU indices, or -1 for the CPU (default: all visible)")
    add("--gpu-memory-limit", type=float, metavar="MB", help="for each trial, on each of its GPUs")
    add("--workers", type=int, metavar="N", help="trials at a time (default: as many as fit)")
    add("--output-directory", metavar="DIR", help="(default: results)")
    add(
        "--experiment-name",
        metavar="NAME",
        help="the folder's name (default: the file's or the script's)",
    )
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


def execute_options(arguments: argparse.Namespace, name: str) -> dict[str, Any]:
    defaults = {"output_directory": "results", "experiment_name": name}
    return defaults | given(arguments, _EXECUTE_OPTIONS)


def run_file(file: Path, arguments: argparse.Namespace, **limits: Any) -> int:
    from lightning_hpo.config.sweep_file import opened
    from lightning_hpo.reporting.terminal.summary import summarize
    from lightning_hpo.storage.results import share_statistics

    options = execute_options(arguments, file.stem)
    folder = None
    try:
        with opened(file, arguments.workers, options, **limits) as sweep:
            try:
                results = sweep.run()
            finally:
                folder = getattr(sweep.executor, "folder", None)
    except KeyboardInterrupt as interrupt:
        if folder is not None:
            say(f"Interrupted. The results so far are in {folder}")
            say(f"To resume: {_resume_command(file, arguments, folder)}")
        return 128 + int(getattr(interrupt, "signal_number", signal.SIGINT))
    if folder is None:  # the user's own executor keeps nothing
        folder = Path(options["output_directory"]).expanduser()
        share_statistics(folder, folder, sweep.settings(), results)
    say(summarize(results, sweep.executor.metric, folder))
    return 0 if any(result["metric_score"] is not None for result in results) else 1


def given(arguments: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _resume_command(file: Path, arguments: argparse.Namespace, folder: Path) -> str:
    words = [sys.executable, "-m", "lightning_hpo", "sweep", str(file)]
    words += as_flags(arguments, (*MACHINE_OPTIONS, "experiment_name", "random_seed"))
    return shlex.join([*words, "--resume", str(folder)])


def as_flags(arguments: argparse.Namespace, names: Sequence[str]) -> list[str]:
    return [f"--{name.replace('_', '-')}={v}" for name, v in given(arguments, names).items()]
