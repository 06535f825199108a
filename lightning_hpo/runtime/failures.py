"""What an error in a trial means for the sweep."""

from __future__ import annotations

import traceback
from contextlib import suppress
from pathlib import Path
from types import TracebackType

from lightning_hpo.compat.namespaces import in_each
from lightning_hpo.compat.parser_errors import root_exception
from lightning_hpo.core.errors import ConfigError, FatalConfigError
from lightning_hpo.runtime.accelerators import Accelerator
from lightning_hpo.runtime.messages import Ended, Outcome, Task
from lightning_hpo.runtime.programs.script import CommandFailed
from lightning_hpo.storage.checkpoints import TrialFiles
from lightning_hpo.storage.files import disk_trouble

_LINES_OF_OUTPUT = 15
_KILLED_UNDER_A_SHELL = (128 + 9, 128 + 15)  # its exit code after SIGKILL and SIGTERM


def diagnose(error: BaseException, task: Task, accelerator: Accelerator) -> Ended:
    error = root_exception(error)
    output = TrialFiles(task.directory).output
    if isinstance(error, in_each("utilities.exceptions.SIGTERMException")):
        return Ended(Outcome.KILLED, "The process was sent SIGTERM.")
    trouble = disk_trouble(error, task.sweep_directory)
    if trouble:
        return Ended(Outcome.DISK_TROUBLE, str(trouble))
    if isinstance(error, FatalConfigError):
        return Ended(Outcome.FATAL, str(error))
    if isinstance(error, ConfigError):
        return Ended(Outcome.MISCONFIGURED, str(error))
    if isinstance(error, CommandFailed):
        if error.code < 0:
            return Ended.by_exit(error.code)
        if error.code in _KILLED_UNDER_A_SHELL:
            return Ended.by_exit(128 - error.code)
        return _with_output(f"The command exited with code {error.code}.", output, accelerator)
    if isinstance(error, SystemExit):
        return _with_output(f"The code exited early, with {error!r}.", output, accelerator)
    text = "".join(traceback.format_exception(type(error), error, _users_frames(error)))
    fault, usage = accelerator.diagnose(error), None
    if fault is not None:
        with suppress(RuntimeError):
            usage = accelerator.usage(0)
    return Ended(Outcome.FAILED, text, device_fault=fault, usage=usage)


def _users_frames(error: BaseException) -> TracebackType | None:
    """Without those that lead to the user's code, unless the error is ours."""
    entry = error.__traceback__
    while entry is not None and _package_of(entry) in ("lightning_hpo", "runpy"):
        entry = entry.tb_next
    return entry or error.__traceback__


def _package_of(entry: TracebackType) -> str:
    return str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0]


def _with_output(problem: str, output: Path, accelerator: Accelerator) -> Ended:
    """An exit has no traceback, so what was printed last has to tell the cause."""
    with suppress(OSError, IndexError):
        lines = output.read_text(errors="replace").splitlines()[-_LINES_OF_OUTPUT:]
        problem += f" It last printed: {lines[-1]}" + "".join(f"\n  {line}" for line in lines)
    return Ended(Outcome.FAILED, problem, device_fault=accelerator.diagnose(RuntimeError(problem)))
