"""The command line. Its imports are late, so that `--help` is quick."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from lightning_hpo.cli import confirm, folders, sweep, tune
from lightning_hpo.core.errors import ConfigError, SweepError
from lightning_hpo.core.text import printable

MISTAKE, FAILURE = 2, 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lightning-hpo", description="Hyper-parameter tuning for PyTorch Lightning."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for module in (tune, sweep, confirm, folders):
        module.add_to(commands)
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
