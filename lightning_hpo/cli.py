"""The command line. Its imports are late, so that `--help` is quick."""

from __future__ import annotations

import argparse
import shlex
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from lightning_hpo.errors import ConfigError, SweepError

MISTAKE, FAILURE = 2, 1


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
    add("--output-directory", default="results", metavar="DIR", help="(default: results)")
    add("--experiment-name", metavar="NAME", help="the folder's name (default: the file's)")
    add("--random-seed", type=int, metavar="N", help="(default: seed_everything, or 42)")
    add(
        "--resume",
        nargs="?",
        const=True,
        default=False,
        metavar="FOLDER",
        help="go on with this sweep, or the newest of the name; start one if there is none",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return _sweep(arguments)
    except ConfigError as error:
        print(f"Error: {error}", file=sys.stderr)
        return MISTAKE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _sweep(arguments: argparse.Namespace) -> int:
    from lightning_hpo.config.loader import load
    from lightning_hpo.config.sweep_file import SweepFile
    from lightning_hpo.reporting.summary import summarize
    from lightning_hpo.text import say

    document = load(arguments.file)
    sys.path[:0] = [str(arguments.file.absolute().parent), str(Path.cwd())]
    folder = None
    try:
        sweep = SweepFile.read(document.data, arguments.file.parent, arguments.workers)
        try:
            results = sweep.executor.execute(
                sweep.config,
                gpus=arguments.gpus,
                gpu_memory_limit=arguments.gpu_memory_limit,
                output_directory=arguments.output_directory,
                experiment_name=arguments.experiment_name or arguments.file.stem,
                random_seed=arguments.random_seed,
                resume=arguments.resume,
            )
        finally:
            folder = getattr(sweep.executor, "folder", None)
    except ConfigError as error:
        raise ConfigError(document.explain(error)) from None
    except SweepError as error:
        print(f"Error: {error}", file=sys.stderr)
        return FAILURE
    except KeyboardInterrupt as interrupt:
        if folder is not None:
            say(f"Interrupted. The results so far are in {folder}")
            say(f"To resume: {_resume_command(arguments, folder)}")
        return 128 + int(getattr(interrupt, "signal_number", signal.SIGINT))
    if folder is not None:
        say(summarize(results, sweep.executor.metric, folder))
    return 0 if any(result["metric_score"] is not None for result in results) else FAILURE


def _resume_command(arguments: argparse.Namespace, folder: Path) -> str:
    words = [sys.executable, "-m", "lightning_hpo", "sweep", str(arguments.file)]
    for name in ("gpus", "gpu_memory_limit", "workers", "experiment_name", "random_seed"):
        if (value := getattr(arguments, name)) is not None:
            words.append(f"--{name.replace('_', '-')}={value}")
    return shlex.join([*words, "--resume", str(folder)])
