"""The life of a process that serves one request, which is nearly always a trial, and then ends."""

from __future__ import annotations

import dataclasses
import os
import pickle
import traceback
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, NoReturn

from lightning_hpo import current
from lightning_hpo.compat.interpreter import run_exit_steps
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime.channel import Channel, SocketChannel, Ticket
from lightning_hpo.runtime.job import Job
from lightning_hpo.runtime.libraries import ImportLog
from lightning_hpo.runtime.messages import (
    Began,
    Check,
    Ended,
    FindGpus,
    Hello,
    Imported,
    Outcome,
    Role,
    Start,
    Told,
)
from lightning_hpo.runtime.output_log import OutputLog, silence
from lightning_hpo.runtime.pinning import early_notices
from lightning_hpo.runtime.placement import device_variables
from lightning_hpo.runtime.view import View, prepare_process
from lightning_hpo.storage.checkpoints import TrialFiles

_for_ever = ExitStack()


def main() -> NoReturn:
    """Where there is no fork."""
    serve(Ticket.parse(os.environ.pop(current.TRIAL_VARIABLE)), None)


def serve(ticket: Ticket, job: Job | None) -> NoReturn:
    prepare_process()
    silence()
    with suppress(OSError):  # if memory runs out, Linux takes a trial rather than the coordinator
        Path("/proc/self/oom_score_adj").write_text("500")
    channel, job, role = _connect(ticket, job, is_launched=True)
    if role.gpus is not None:  # before Lightning is imported, which may start CUDA
        os.environ.update(device_variables(role.gpus))

    from lightning_hpo.runtime.accelerators import Accelerator

    accelerator = None
    if role.gpus is not None:
        accelerator = Accelerator(
            role.gpus, ticket.rank, role.ranks, notify=lambda text: channel.send(Told(text))
        )
        _for_ever.enter_context(accelerator.claim())
        if role.is_spare and not job.program.trains_in_a_child:
            accelerator.warm_up()
    request = channel.receive(Start, Check, FindGpus)
    if isinstance(request, Start):
        os.environ[current.TRIAL_VARIABLE] = str(ticket)
        channel.send(_train(job, request, role, ticket.rank, channel, accelerator))
    else:
        channel.send(answer_before_training(job, request, channel))
    os._exit(0)


def _connect(ticket: Ticket, job: Job | None, is_launched: bool) -> tuple[Channel, Job, Role]:
    channel = SocketChannel(ticket)
    channel.send(Hello(ticket.group, ticket.rank, os.getpid(), is_launched, job is not None))
    return channel, job or pickle.loads(channel.receive(bytes)), channel.receive(Role)


def answer_before_training(job: Job, request: Check | FindGpus, channel: Channel | None) -> Any:
    """Without a channel, this is the caller's own process."""
    from lightning_hpo.runtime.accelerators import find_gpus

    try:
        if isinstance(request, FindGpus):
            return find_gpus(request.indices)
        in_caller = channel is None
        with View(request.project, request.directory, in_caller=in_caller).entered():
            with closing(ImportLog()) as imports:
                checked = job.program.check(request, job.scoring, in_caller)
            if channel is not None:
                channel.send(Imported(imports.close()))
            return checked
    except ConfigError as error:
        return error
    except Exception:
        return Ended(Outcome.FAILED, traceback.format_exc())


def _train(
    job: Job, start: Start, role: Role, rank: int, channel: Channel, accelerator: Any
) -> Ended:
    from lightning_hpo.runtime.ranks import meet_through_file
    from lightning_hpo.runtime.session import Session
    from lightning_hpo.runtime.trial import run_trial

    channel.send(Began())
    log = OutputLog(TrialFiles(start.task.directory).output)
    if role.rendezvous is not None:
        meet_through_file(role.rendezvous, rank, role.ranks)
    view = View(start.task.project, start.task.directory)
    session = Session(job, start, channel, accelerator, view, rank, role.ranks)
    with session.closing():
        if rank == 0:
            _for_ever.enter_context(view.entered())
        else:
            view.join()
        run_trial(session, at_exit=run_exit_steps)
    ended = session.outcome()
    log.finish(ended.error)
    return ended


def train_in_caller(job: Job, start: Start, channel: Channel) -> Ended:
    """For the serial executor. All that training is known to change is put back."""
    from lightning_hpo.runtime.accelerators import Accelerator
    from lightning_hpo.runtime.session import Session
    from lightning_hpo.runtime.torch_settings import restored_settings
    from lightning_hpo.runtime.trial import run_trial

    accelerator = Accelerator(
        start.placement.gpus, notify=lambda text: channel.send(Told(text)), in_caller=True
    )
    view = View(start.task.project, start.task.directory, in_caller=True)
    session = Session(job, start, channel, accelerator, view, in_caller=True)
    try:
        with session.closing(), restored_settings(), accelerator.claim(), view.entered():
            run_trial(session)
    finally:
        view.close()
    return session.outcome()


def join() -> None:
    """For a Python that the trial's own code started, as under a shell script or for DDP."""
    from lightning_hpo.runtime.accelerators import Accelerator
    from lightning_hpo.runtime.session import Session
    from lightning_hpo.runtime.trial import following_as_a_child

    ticket = Ticket.parse(os.environ[current.TRIAL_VARIABLE])
    ticket = dataclasses.replace(ticket, rank=int(os.environ.get("LOCAL_RANK", "0")))
    channel, job, role = _connect(ticket, None, is_launched=False)
    start = channel.receive(Start)
    accelerator = Accelerator(
        role.gpus or (), ticket.rank, role.ranks, notify=lambda text: channel.send(Told(text))
    )
    _for_ever.enter_context(accelerator.claim())
    for text in early_notices:
        channel.send(Told(text))
    view = View(start.task.project, start.task.directory)
    view.join()
    session = Session(job, start, channel, accelerator, view, ticket.rank, role.ranks)
    _for_ever.enter_context(following_as_a_child(session))
