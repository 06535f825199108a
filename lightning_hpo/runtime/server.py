"""A process that imports torch and Lightning once, and forks each trial in milliseconds.

It never starts CUDA and runs none of the user's code. Its standard input is a socket, on which it
gets the job, and then requests that it answers one by one. Another job replaces the first.
"""

from __future__ import annotations

import gc
import numbers
import os
import pickle
import traceback
from collections import abc
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO, NoReturn

from lightning_hpo.compat.interpreter import drop_finalizers
from lightning_hpo.runtime.channel import Ticket
from lightning_hpo.runtime.job import Job
from lightning_hpo.runtime.libraries import import_ahead
from lightning_hpo.runtime.process_tree import kill_tree
from lightning_hpo.runtime.view import prepare_process


@dataclass(frozen=True)
class ImportAhead:
    """Answered with whether it is still safe to fork."""

    modules: tuple[str, ...]


@dataclass(frozen=True)
class Fork:
    """Answered with the new process's pid."""

    ticket: Ticket


@dataclass(frozen=True)
class Reap:
    """Answered with the dead process's exit code."""

    pid: int


def main() -> NoReturn:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(0), "wb", buffering=0)
    children: set[int] = set()
    prepare_process()
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        job: Job = pickle.load(requests)
        gc.disable()  # imports make no garbage, and looking for it takes a fifth of their time
        _prepare(job)
        while True:
            gc.freeze()  # or a trial's first collection would copy every page
            request = pickle.load(requests)
            if isinstance(request, Fork):
                answer = _fork(request.ticket, job, [requests, answers])
                children.add(answer)
            elif isinstance(request, Reap):
                children.discard(request.pid)
                answer = os.waitstatus_to_exitcode(os.waitpid(request.pid, 0)[1])
            elif isinstance(request, Job):
                job, answer = request, True
                job.program.prepare()
            else:
                answer = import_ahead(request.modules)
            answers.write(pickle.dumps(answer))
    # A trial that hangs with the GIL held cannot notice by itself that the coordinator is gone.
    for pid in children:
        kill_tree(pid)
    os._exit(0)


def _prepare(job: Job) -> None:
    import torch._dynamo  # which every optimizer imports

    from lightning_hpo.runtime import trial

    trial.thread_pools()
    job.program.prepare()
    # The first such question walks all subclasses, and a fork pays for each page that it touches.
    for kind in (torch.Tensor, bool, int, float, str, list, tuple, dict, type(None)):
        for abstract in (abc.Mapping, abc.Sequence, abc.Iterable, abc.Sized, numbers.Number):
            issubclass(kind, abstract)
    drop_finalizers()


def _fork(ticket: Ticket, job: Job, streams: list[BinaryIO]) -> int:
    from lightning_hpo.runtime import process

    pid = os.fork()
    if pid == 0:
        try:
            os.setsid()
            for stream in streams:
                stream.close()
            gc.enable()
            process.serve(ticket, job)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    return pid
