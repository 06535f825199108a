"""What was swept, when and where, and how to train its winner again."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from lightning_hpo.core.trial import Trial
from lightning_hpo.reporting.commands import config_command, script_command
from lightning_hpo.reporting.html.secrets import HIDDEN, public_command
from lightning_hpo.storage.best import BEST_CONFIG, BEST_WEIGHTS
from lightning_hpo.storage.folder import trial_files
from lightning_hpo.storage.state import SweepState


@dataclass(frozen=True)
class Provenance:
    """All of it may be passed on."""

    folder: Path | None = None
    subject: str = ""  # the model's class, the script or the function
    date: str = ""
    started_with: str = ""
    train_again: str = ""  # can be run as it is
    stands_for: str = ""  # the command behind that, if some of its words are hidden
    files: dict[str, str] = field(default_factory=dict)  # by name in the folder: what it holds


def read_provenance(folder: Path, sweep: SweepState, best: Trial | None) -> Provenance:
    """`best` has its secrets hidden already."""
    folder = folder.absolute()
    config = (sweep.header.config if sweep.header else None) or {}
    argv = (sweep.header.argv if sweep.header else None) or []
    date = ""
    if sweep.began is not None:
        date = f"{datetime.fromtimestamp(sweep.began).astimezone():%Y-%m-%d %H:%M %Z}"
    train_again, stands_for, files = "", "", {}
    if best is not None and not sweep.is_history:
        train_again, stands_for = _commands(folder, config, best)
        files = _files(folder, best)
    subject, started_with = _subject(config), _started_with(argv)
    return Provenance(folder, subject, date, started_with, train_again, stands_for, files)


def _started_with(argv: list[str]) -> str:
    """`sys.argv` begins with the whole path of a module that was run with -m."""
    if not argv:
        return ""
    program = Path(argv[0])
    if program.name == "__main__.py":
        return public_command(["python", "-m", program.parent.name, *argv[1:]])
    return public_command([program.name, *argv[1:]])


def _subject(config: dict[str, Any]) -> str:
    if "command" in config:
        words = public_command(config["command"]).split()
        scripts = [word for word in words if word.endswith((".py", ".sh"))]
        modules = words[words.index("-m") + 1 :] if "-m" in words else []
        return Path([*scripts, *modules, *words][0]).name
    if "function" in config:
        return f"{config['function'].rpartition('.')[2]}()"
    return str(config.get("model", {}).get("class_path", "")).rpartition(".")[2]


def _commands(folder: Path, config: dict[str, Any], best: Trial) -> tuple[str, str]:
    if "function" in config:
        seed = f"pl.seed_everything({config.get('seed_everything')})"
        return f"{seed}\n{config['function'].rpartition('.')[2]}({best.parameters!r})", ""
    line = script_command(folder, best.id)
    if line is None:
        return config_command(folder, config) or "", ""
    try:
        words = shlex.split(line)
    except ValueError:  # the user has edited it
        words = ["", line]
    public = public_command(words, {str(value) for value in best.parameters.values()})
    if HIDDEN not in public:
        return public, ""
    return shlex.join(["sh", str(trial_files(folder, best.id).command)]), public


def _files(folder: Path, best: Trial) -> dict[str, str]:
    directory = trial_files(folder, best.id).directory
    files = {
        BEST_CONFIG: "its configuration",
        BEST_WEIGHTS: "the weights that were scored",
        f"{directory.relative_to(folder).as_posix()}/": "its output, logs and own files",
    }
    return {name: holds for name, holds in files.items() if (folder / name).exists()}
