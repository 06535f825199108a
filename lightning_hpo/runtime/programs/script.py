"""A command, which gets a trial's parameters as arguments."""

from __future__ import annotations

import hashlib
import os
import re
import runpy
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from lightning_hpo.core.arguments import TRIAL_FOLDER, Command, PythonTarget, python_target
from lightning_hpo.runtime.job import Scoring
from lightning_hpo.runtime.messages import Check, Checked
from lightning_hpo.runtime.options import environment_for, for_wandb, passing_values
from lightning_hpo.runtime.programs.base import Program

if TYPE_CHECKING:
    from lightning_hpo.runtime.session import Session

_AGAIN = "hpo-again"


@dataclass(frozen=True)
class ScriptProgram(Program):
    command: Command
    owns_its_process = True

    @property
    def has_own_values(self) -> bool:
        """One that asks its tool for its values may have none of its own."""
        return self.command.written_for not in ("nni", "wandb")

    def describe(self) -> dict[str, Any]:
        templates = {"arguments": dict(self.command.arguments)} if self.command.arguments else {}
        tool = {"written_for": self.command.written_for} if self.command.written_for else {}
        return {
            "seed_everything": self.seed,
            "command": list(self.command.words),
            "argument": self.command.argument,
            "follow_fit": self.follows_fit,
            **templates,
            **tool,
        }

    @property
    def trains_in_a_child(self) -> bool:
        return python_target(list(self.command.words)) is None

    @property
    def command_words(self) -> tuple[str, ...]:
        return self.command.words

    def check(self, request: Check, scoring: Scoring, in_caller: bool) -> Checked:
        """The settings files that the command names stand for a config's defaults."""
        settings, digest = {}, hashlib.sha256()
        for path in (Path(word.rpartition("=")[2]) for word in self.command.words):
            with suppress(OSError, ValueError, yaml.YAMLError):
                if path.suffix in (".yaml", ".yml", ".json"):
                    settings[path.name] = yaml.load(path.read_bytes(), yaml.BaseLoader)
                elif path.suffix in (".py", ".sh"):
                    digest.update(path.read_bytes())
        return Checked({}, settings, digest.hexdigest())

    def run(self, session: Session) -> None:
        task = session.task
        words = self.command.for_trial(task.parameters, task.directory)
        if self.command.written_for == "wandb":
            os.environ.update(for_wandb.prepare(task.parameters, task.directory))
        self._write_command(words, session)
        os.environ["PL_GLOBAL_SEED"] = str(self.seed)
        target = python_target([session.view.path(word) for word in words])
        if target is not None:
            self._run_python(target, session)
            return
        os.environ.update(environment_for(self.command, task.parameters, task.directory))
        code = subprocess.call([session.view.path(word) for word in words])
        if code:
            raise CommandFailed(code)

    @contextmanager
    def giving_parameters(self, session: Session) -> Iterator[None]:
        def on_respelt(words: list[str]) -> None:
            if session.rank == 0:
                self._write_command(words, session)

        task = session.task
        with passing_values(self.command, task.parameters, task.directory, on_respelt) as line:

            def before_training() -> None:
                line.verify()
                session.reporter.tuned_values = line.tuned_values()

            session.before_training = before_training
            session.present_options = lambda: line.present
            yield
            line.verify()

    def _write_command(self, words: list[str], session: Session) -> None:
        """Running it again must not overwrite the trial's own files."""
        folder = session.task.directory
        if any(TRIAL_FOLDER in word for word in self.command.words):
            (folder / _AGAIN).mkdir(exist_ok=True)
            # Files that hold the trial's values are read, and stay where they are.
            own = re.compile(re.escape(str(folder)) + r"(?![/\\]hpo-)")
            words = [own.sub(lambda _: str(folder / _AGAIN), word) for word in words]
        if self.command.written_for == "wandb":  # its script may take the values from there
            words = ["env", f"{for_wandb.VARIABLE}={os.environ[for_wandb.VARIABLE]}", *words]
        session.files.write_command(words, self.seed)

    def _run_python(self, target: PythonTarget, session: Session) -> None:
        """In this process, as the interpreter would."""
        from pytorch_lightning import seed_everything

        script = Path(target.name).absolute()
        seed_everything(self.seed, verbose=False)
        sys.argv = [target.name, *target.arguments]
        sys.path.insert(0, str(Path.cwd() if target.is_module else script.resolve().parent))
        with self.giving_parameters(session):
            if target.is_module:
                runpy.run_module(target.name, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(str(script), run_name="__main__")


class CommandFailed(Exception):
    def __init__(self, code: int) -> None:
        super().__init__(code)
        self.code = code
