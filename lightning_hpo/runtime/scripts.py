"""Runs a user's command for each trial, in a process of its own, and relays what it reports."""

from __future__ import annotations

import multiprocessing
import os
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Listener
from typing import Any

import psutil
import torch

from lightning_hpo.core.arguments import command_for, python_target
from lightning_hpo.core.trial import Decision
from lightning_hpo.current import TRIAL_VARIABLE
from lightning_hpo.runtime import script_process
from lightning_hpo.runtime.messages import Ended, Job, News, Outcome, Seat, Train, Verdict
from lightning_hpo.runtime.preloading import preload
from lightning_hpo.runtime.session import TRAINS_TWICE
from lightning_hpo.storage.checkpoints import TrialFiles

_LINES_OF_OUTPUT_IN_AN_ERROR = 15
_SECONDS_TO_UNWIND = 60


class ScriptRunner:
    def __init__(self, job: Job, seat: Seat, tell: Callable[[Any], Any]) -> None:
        self._job, self._seat, self._tell = job, seat, tell
        self._target = python_target(job.config["command"])
        self._briefing: tuple[Any, ...] = ()
        self._news: News | None = None
        self._trainee: Connection[Any, Any] | None = None
        self._trains_twice = False
        key = secrets.token_hex(16)
        # A name in Linux's abstract namespace leaves no file behind.
        address = f"\0lightning_hpo-{secrets.token_hex(8)}" if sys.platform == "linux" else None
        self._listener = Listener(address, backlog=64, authkey=key.encode())
        self._variable = f"{key}:{address or self._listener.address}".replace("\0", "@")
        threading.Thread(target=self._accept, daemon=True).start()

    def warm_up(self) -> None:
        if self._target is not None and self._seat.may_fork:
            preload(self._target)

    def train(self, task: Train) -> Ended:
        config, files = self._job.config, TrialFiles(task.directory)
        command = command_for(config, task.parameters, task.directory)
        files.write_command(command, config["seed_everything"])
        self._briefing = self._job, task, self._seat, time.monotonic(), command
        self._news, self._trainee, self._trains_twice = None, None, False
        os.environ[TRIAL_VARIABLE] = self._variable
        os.environ["PL_GLOBAL_SEED"] = str(config["seed_everything"])
        code = self._run(command)
        if self._trains_twice:
            return Ended(Outcome.MISCONFIGURED, TRAINS_TWICE, worn_out=True)
        news: Any = self._news
        if news is not None and news.is_cut_short:  # it may have outlived its wrapper
            with suppress(psutil.Error):
                psutil.Process(news.pid).wait(_SECONDS_TO_UNWIND)
        ended: Ended | None = news and news.ended
        if ended is not None and ended.error is None and (news.is_cut_short or code == 0):
            return ended
        return _explain(ended, code, files)

    def _run(self, command: list[str]) -> int | None:
        if self._target is not None and self._seat.may_fork and not torch.cuda.is_initialized():
            child = multiprocessing.get_context("fork").Process(
                target=script_process.main_in_a_fork
            )
            child.start()
            child.join()
            return child.exitcode
        if self._target is not None:
            command = [sys.executable, "-c", f"import {script_process.__name__} as _; _.main()"]
        return subprocess.call(command)

    def _accept(self) -> None:
        while True:
            with suppress(OSError, EOFError, multiprocessing.AuthenticationError):
                script = self._listener.accept()
                threading.Thread(target=self._relay, args=[script], daemon=True).start()

    def _relay(self, script: Connection[Any, Any]) -> None:
        with script, suppress(EOFError, OSError):
            script.send(self._briefing)
            while True:
                message = script.recv()
                script.send(self._answer(script, message))

    def _answer(self, script: Connection[Any, Any], message: Any) -> Any:
        """A command may run several Pythons, of which the first to report is the trial."""
        if isinstance(message, News):
            if self._trainee in (None, script) and not self._trains_twice:
                self._news = message
                if message.is_cut_short and self._trainee is script:
                    _end_wrappers_of(message.pid)
            return None
        self._trainee = self._trainee or script
        if self._trainee is not script:
            self._trains_twice = True
            return Verdict(Decision.STOP, False, None)
        return self._tell(message)


def _end_wrappers_of(pid: int) -> None:
    """A shell script would go on to its next line."""
    ours = psutil.Process().children(recursive=True)
    with suppress(psutil.Error):
        for wrapper in reversed(psutil.Process(pid).parents()):
            if wrapper in ours:
                wrapper.kill()


def _explain(ended: Ended | None, code: int | None, files: TrialFiles) -> Ended:
    """The worker is replaced in any case, which ends whatever the script left running."""
    if ended is not None and ended.error is not None and "\nSystemExit" not in ended.error:
        return Ended(ended.outcome, ended.error, ended.usage, worn_out=True)
    if code is None or code < 0:
        return Ended.by_exit(code)
    lines = files.output.read_text(errors="replace").splitlines()[-_LINES_OF_OUTPUT_IN_AN_ERROR:]
    if ended is not None and ended.error is not None:
        problem = f"The script exited early, with {ended.error.strip().splitlines()[-1]}."
    elif code:
        problem = f"The command exited with code {code}."
    else:
        problem = (
            "The command ended without a whole Trainer.fit or a lightning_hpo.report. "
            "Its Python must have lightning_hpo installed."
        )
    if lines:
        problem += f" It last printed: {lines[-1]}" + "".join(f"\n  {line}" for line in lines)
    return Ended(Outcome.FAILED, problem, worn_out=True)
