"""The `confirm` command."""

from __future__ import annotations

import argparse
import signal
from pathlib import Path
from typing import Any

from lightning_hpo.core.errors import SweepError
from lightning_hpo.core.text import say


def add_to(commands: Any) -> None:
    parser = commands.add_parser("confirm", help="train a sweep's best few on fresh seeds")
    add = parser.add_argument
    add("folder", type=Path, help="a sweep's folder, or a folder of sweeps (for the newest)")
    add("--top", type=int, default=3, metavar="N", help="besides the baseline (default: 3)")
    add("--seeds", type=int, default=3, metavar="N", help="for each of them (default: 3)")
    add("--seed-option", metavar="NAME", help="the option from which the script takes its seed")
    add("--gpus", metavar="0,1", help="GPU indices, or -1 for the CPU (default: the sweep's)")
    add("--workers", type=int, metavar="N", help="runs at a time (default: the sweep's)")
    parser.set_defaults(run=_confirm)


def _confirm(arguments: argparse.Namespace) -> int:
    from lightning_hpo.executors.confirming import confirm

    option = arguments.seed_option
    try:
        confirm(
            arguments.folder,
            arguments.top,
            arguments.seeds,
            seed_option=option and option.lstrip("-"),
            num_workers=arguments.workers,
            gpus=arguments.gpus,
        )
    except OSError as error:
        raise SweepError(f"{error.filename or arguments.folder}: {error.strerror}.") from None
    except KeyboardInterrupt as interrupt:
        say("Interrupted. The same command goes on with the runs so far.")
        return 128 + int(getattr(interrupt, "signal_number", signal.SIGINT))
    return 0
