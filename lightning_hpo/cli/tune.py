"""The `tune` command: writes a sweep file for a script, and runs it."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path
from typing import Any

from lightning_hpo.cli.sweep import (
    MACHINE_OPTIONS,
    add_running_options,
    as_flags,
    execute_options,
    given,
    run_file,
)
from lightning_hpo.core.arguments import python_target
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.text import say

_HEADING = """\
# Written by `lightning-hpo tune`. Edit it freely, and run it with `lightning-hpo sweep`.
# A range moves outwards, as far as its `limits`, when the best value lies at or beyond its edge.
"""
_PROBE = "  # An early look at a bolder learning rate shows whether its range should move.\n"


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "tune",
        help="tune a training script, with no sweep file",
        usage="%(prog)s [options] -- python train.py [its own options]",
    )
    add = parser.add_argument
    add("words", nargs=argparse.REMAINDER, metavar="COMMAND", help="as you would run it alone")
    add("--metric", metavar="NAME", help="(default: what it checkpoints by, or val_loss)")
    add("--goal", metavar="minimize|maximize", help="(default: as the script or the name says)")
    add("--budget", type=float, metavar="N", help="training, in whole runs (default: 10)")
    add("--time-limit", metavar="TIME", help="seconds, or such as 30m or 2h")
    add("--dry-run", action="store_true", help="write the sweep file, and stop")
    add_running_options(parser)
    parser.set_defaults(run=_tune)


def _tune(arguments: argparse.Namespace) -> int:
    from lightning_hpo.workers.launchers import reusing_servers

    with reusing_servers():
        return _write_and_run(arguments)


def _write_and_run(arguments: argparse.Namespace) -> int:
    from lightning_hpo.config.auto.space import first_probe
    from lightning_hpo.config.dialects import hydra
    from lightning_hpo.config.sweep_file import SweepFile
    from lightning_hpo.storage.folder import next_folder
    from lightning_hpo.sweep.resuming import folder_to_resume

    words = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not words:
        raise ConfigError("Give a command, as in: lightning-hpo tune -- python train.py")
    options = execute_options(arguments, _name_of(words))
    parent, name = Path(options["output_directory"]).expanduser(), options["experiment_name"]
    arguments.experiment_name = name
    if arguments.budget is not None and arguments.budget.is_integer():
        arguments.budget = int(arguments.budget)
    limits = given(arguments, ("budget", "time_limit"))
    section = given(arguments, ("metric", "goal")) | limits

    folder = folder_to_resume(options.get("resume", False), parent, name)
    upcoming = next_folder(parent, name)
    file = Path(f"{folder or upcoming}.yaml")  # a dry run leaves one for the upcoming folder
    if not (arguments.resume and _holds_command(file, words)):
        data = {"command": words, "hyperopt": section | {"parameters": "auto"}}
        chosen = section  # where the command selects a sweeper's config, which has the space
        if "hyperopt" not in hydra.translated({"command": words}, Path()):
            chosen = SweepFile.read(data, Path(), arguments.workers, options).config["hyperopt"]
            probe = first_probe(chosen["parameters"]) if folder is None else None
            if probe:
                chosen = {**chosen, "start_with": [probe]}
        file = _write(parent, name, _sweep_text(words, chosen, arguments.random_seed))
    say(f"The sweep file is {file}")
    if arguments.dry_run:
        rest = as_flags(arguments, (*MACHINE_OPTIONS, "output_directory"))
        rest += [] if folder is None else [f"--experiment-name={name}", f"--resume={folder}"]
        say(f"To run it: {shlex.join(['lightning-hpo', 'sweep', str(file), *rest])}")
        return 0
    if folder is None and file.stem != upcoming.name and arguments.resume in (None, True):
        arguments.resume = str(parent / file.stem)  # which starts a sweep in that very folder
    return run_file(file, arguments, **section)


def _name_of(words: list[str]) -> str:
    target = python_target(words)
    if target is not None and target.is_module:
        return target.name.rpartition(".")[2]
    scripts = (word for word in words if word.endswith((".py", ".sh")))
    return Path(next(scripts, words[0])).stem


def _holds_command(file: Path, words: list[str]) -> bool:
    from lightning_hpo.config.loader import load
    from lightning_hpo.sweep.programs import command_words

    data = load(file).data if file.is_file() else None
    return isinstance(data, dict) and command_words(data.get("command")) == words


def _sweep_text(words: list[str], section: dict[str, Any], seed: int | None) -> str:
    import yaml

    def line(key: str, value: Any, indent: int) -> str:
        text = yaml.safe_dump([key, value], default_flow_style=True, sort_keys=False, width=10**6)
        quoted_key = yaml.safe_dump([key], default_flow_style=True, width=10**6)[1:-2]
        return f"{'  ' * indent}{quoted_key}: {text[len(quoted_key) + 3 : -2]}\n"

    keys = (key for key in ("metric", "goal", "budget", "time_limit") if key in section)
    return "".join(
        [
            _HEADING,
            line("command", shlex.join(words), 0),
            "" if seed is None else line("seed_everything", seed, 0),
            "hyperopt:\n",
            *(line(key, section[key], 1) for key in keys),
            _PROBE + line("start_with", section["start_with"], 1)
            if "start_with" in section
            else "",
            "  parameters:\n" if "parameters" in section else "",
            *(line(name, spec, 2) for name, spec in section.get("parameters", {}).items()),
        ]
    )


def _write(parent: Path, name: str, text: str) -> Path:
    """Under the name of a free folder, for `--resume` to find. Any other text there stays."""
    from lightning_hpo.storage.folder import free_folders

    for folder in free_folders(parent, name):
        file = Path(f"{folder}.yaml")
        if not file.exists() or file.read_bytes() == text.encode():
            break
    try:
        parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode())
    except OSError as error:
        raise ConfigError(f"{file} cannot be written: {error.strerror}.") from None
    return file
