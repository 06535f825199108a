"""Gives a trial's values to a script's own options, and checks that they arrived.

`--name=value` cannot switch a flag, fill a list or reach past a subcommand. So when the script's
parser is about to run, the words are respelt to suit it, and afterwards the values are read back.
Only words change, so the respelt command gives the same values when it is run alone.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from lightning_hpo import current
from lightning_hpo.compat.parser_errors import root_exception
from lightning_hpo.core.arguments import Command
from lightning_hpo.runtime.options import (
    for_absl,
    for_argparse,
    for_click,
    for_fire,
    for_hydra,
    for_jsonargparse,
    for_nni,
    for_tyro,
    for_wandb,
)
from lightning_hpo.runtime.options.command_line import CommandLine
from lightning_hpo.runtime.options.patching import Adapter, Patch, adapting

__all__ = ["CommandLine", "environment_for", "passing_values"]

# Building one of these joins the trial. Lightning's entry point comes after it has chosen devices.
_TRAINERS = {
    "transformers.trainer": "Trainer",
    "pytorch_lightning.trainer.trainer": "Trainer",
    "lightning.pytorch.trainer.trainer": "Trainer",
    "lightning_fabric.fabric": "Fabric",
    "lightning.fabric.fabric": "Fabric",
}
_VARIABLE = "LIGHTNING_HPO_VALUES"
_USAGE_ERROR = 2  # the exit code of all these libraries
_ADAPTERS: dict[str, Adapter[CommandLine]] = {
    "absl.flags._flagvalues": for_absl.adapt,
    "argparse": for_argparse.adapt,
    "click.core": for_click.adapt,
    "fire.core": for_fire.adapt,
    "hydra._internal.config_loader_impl": for_hydra.adapt_loader,
    "hydra.main": for_hydra.adapt_main,
    "jsonargparse": for_jsonargparse.adapt,
    "omegaconf.omegaconf": for_hydra.adapt_omegaconf,
    "typer._click.core": for_click.adapt,  # newer Typers have their own copy of click
    "tyro._backends._tyro_backend": for_tyro.adapt,
}
# For a script that was written for another tool's sweeps.
_ADAPTERS_BY_TOOL: dict[str | None, dict[str, Adapter[CommandLine]]] = {
    "hydra": {"hydra._internal.hydra": for_hydra.adapt_result},
    "nni": {"nni": for_nni.adapt},
    "wandb": {
        "wandb.sdk.wandb_run": for_wandb.adapt_run,
        "wandb.sdk.wandb_summary": for_wandb.adapt_summary,
    },
}
_from_the_start: list[CommandLine] = []
_until_exit = ExitStack()


@contextmanager
def passing_values(
    command: Command,
    parameters: Mapping[str, Any],
    folder: Path,
    on_respelt: Callable[[list[str]], None],
) -> Iterator[CommandLine]:
    """Watch the parsers of the script that runs inside, with `sys.argv` already set.

    Args:
        command: The sweep's command.
        parameters: The trial's values.
        folder: The trial's folder.
        on_respelt: Called with the whole command whenever its words have changed.
    """
    if _from_the_start:  # the script has parsed its arguments, and only now joins its trial
        line = _from_the_start[0]
        line.on_respelt = on_respelt
        on_respelt(line.words)
        yield line
        return
    line = CommandLine(command, parameters, folder, on_respelt)
    with adapting(_ADAPTERS | _ADAPTERS_BY_TOOL.get(command.written_for, {}), line):
        try:
            yield line
        except (Exception, SystemExit) as error:
            line.raise_problem()  # Hydra, for one, turns any error into an exit code
            if isinstance(error, SystemExit) and error.code == _USAGE_ERROR:
                line.verify()
            raise


def environment_for(
    command: Command, parameters: Mapping[str, Any], folder: Path
) -> dict[str, str]:
    """Variables that make each Python under a shell script watch its parsers from its start."""
    paths = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH", "")]
    trial = [dataclasses.asdict(command), parameters, str(folder)]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths)), _VARIABLE: json.dumps(trial)}


def watch_from_the_start() -> None:
    fields, parameters, folder = json.loads(os.environ[_VARIABLE])
    command = Command(**fields | {"words": tuple(fields["words"])})
    watching = passing_values(command, parameters, Path(folder), lambda words: None)
    line = _until_exit.enter_context(watching)
    line.on_problem = _tell_the_sweep
    _from_the_start.append(line)
    sys.excepthook = functools.partial(_show_root_exception, sys.excepthook)
    _until_exit.enter_context(adapting(dict.fromkeys(_TRAINERS, _joining), None))


def _show_root_exception(
    show: Callable[..., Any], kind: type, error: BaseException, _: Any
) -> None:
    """What a shell script's Python prints last is all that the sweep can say of its failure."""
    root = root_exception(error)
    show(type(root), root, root.__traceback__)


def _tell_the_sweep() -> None:
    """A first report has the values verified, and so ends the sweep with the problem."""
    if current.follower is None:
        current.report(math.nan)


def _joining(module: ModuleType, _: None) -> list[Patch]:
    def create(original: Any, *arguments: Any, **keywords: Any) -> None:
        current.join_trial()
        original(*arguments, **keywords)

    return [Patch(getattr(module, _TRAINERS[module.__name__]), "__init__", create)]
