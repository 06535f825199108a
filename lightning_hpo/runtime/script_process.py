"""The process in which a user's script runs as a trial. It reports to its worker."""

from __future__ import annotations

import atexit
import multiprocessing
import os
import runpy
import sys
from contextlib import ExitStack
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any

from pytorch_lightning import seed_everything

from lightning_hpo import current
from lightning_hpo.core.arguments import python_target
from lightning_hpo.runtime import argparse_values
from lightning_hpo.runtime.cuda import Meter
from lightning_hpo.runtime.hosting import Host
from lightning_hpo.runtime.messages import News
from lightning_hpo.runtime.session import Session

_for_ever = ExitStack()


def _connect() -> tuple[Host, list[str]]:
    key, _, address = os.environ[current.TRIAL_VARIABLE].partition(":")
    worker = Client(address.replace("@", "\0", 1), authkey=key.encode())
    job, task, seat, began, command = worker.recv()
    rank = int(os.environ.get("LOCAL_RANK", "0"))  # the script starts any further ranks itself

    def tell(message: Any) -> Any:
        worker.send(message)
        return worker.recv()

    def on_news() -> None:
        if rank == 0:
            tell(News(session.outcome_so_far(), session.is_cut_short, os.getpid()))

    session = Session(job, task, seat, tell, Meter(rank) if seat.cuda_devices else None, began)
    session.set_limits()
    return Host(session, on_news), command


def join() -> None:
    """For a process that we did not start ourselves, such as one under a shell script."""
    _for_ever.enter_context(_connect()[0].following())


def main() -> None:
    """Run the trial's Python script or module, as the interpreter would."""
    host, command = _connect()
    target = python_target(command)
    assert target is not None
    seed_everything(host.session.job.config["seed_everything"], verbose=False)
    sys.argv = [target.name, *target.arguments]
    sys.path.insert(0, str(Path.cwd() if target.is_module else Path(target.name).resolve().parent))
    argparse_values.adapt(host.session.job.config, host.session.task)
    if target.is_module:
        host.run(
            lambda: runpy.run_module(target.name, run_name="__main__", alter_sys=True) and None
        )
    else:
        host.run(
            lambda: runpy.run_path(str(Path(target.name).absolute()), run_name="__main__") and None
        )


def main_in_a_fork() -> None:
    atexit._clear()
    multiprocessing.set_start_method(None, force=True)  # the script may choose its own
    try:
        main()
    finally:
        atexit._run_exitfuncs()
