"""Runs a trial's program from its first line to its outcome."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import psutil
import torch
from threadpoolctl import ThreadpoolController

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime.accelerators import after_each_step
from lightning_hpo.runtime.following import Follower
from lightning_hpo.runtime.job import THREAD_VARIABLES
from lightning_hpo.runtime.libraries import ImportLog
from lightning_hpo.runtime.messages import ChildNews, Ended, Heard, Outcome
from lightning_hpo.runtime.process_tree import kill_wrappers
from lightning_hpo.runtime.session import Session
from lightning_hpo.runtime.torch_settings import apply_settings
from lightning_hpo.runtime.view.outside import guarding_saves

_SECONDS_TO_UNWIND = 60


@functools.cache
def thread_pools() -> ThreadpoolController:
    """Finding them takes longer than a fork, so the server does it."""
    return ThreadpoolController()


def run_trial(session: Session, at_exit: Callable[[bool], None] = lambda _: None) -> None:
    """Afterwards the session has its outcome. `at_exit` is told whether it was cut short."""
    with _following(session, Follower(session)):
        apply_settings(session.job.torch_settings)
        os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra swallows the exception
        if not session.in_caller:
            session.reporter.imports = ImportLog()
        with session.closing():
            with _heeding_children(session):
                result = session.job.program.run(session)
            session.take_result(result)
        session.weights.flush()
        has_failed = session.ended is None or session.ended.error is not None
        session.runs.close(int(has_failed))
        if not has_failed:  # or else its threads may never end
            at_exit(session.is_cut_short)
    try:
        session.view.verify()
    except ConfigError as error:
        session.ended = Ended(Outcome.FATAL, str(error))


@contextmanager
def following_as_a_child(session: Session) -> Iterator[None]:
    """In a Python that the trial's code started, whose end we do not get to see."""

    def on_news() -> None:
        session.weights.flush()
        if session.rank == 0:
            session.channel.send(ChildNews(session.ended, session.is_cut_short, os.getpid()))
            session.channel.receive(Heard)

    def on_crash(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        """A shell hides the exit code, as in `python train.py | tee log`."""
        show_crash(kind, error, trace)
        if not session.is_silent:
            session.fail(error)
            on_news()

    show_crash, sys.excepthook = sys.excepthook, on_crash
    follower = Follower(session, on_news)
    with _following(session, follower), session.job.program.giving_parameters(session):
        yield


@contextmanager
def _following(session: Session, follower: Follower) -> Iterator[None]:
    threads = session.placement.threads if session.job.options.allow_parallel_threads else 1
    with ExitStack() as undo:
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
        undo.enter_context(thread_pools().limit(limits=threads))
        torch.set_num_threads(threads)
        session.accelerator.cap(session.placement.memory_mb)
        if session.placement.gpus:
            undo.enter_context(after_each_step(session.count_step))
        undo.enter_context(guarding_saves(session.view))
        undo.enter_context(follower.following())
        yield


@contextmanager
def _heeding_children(session: Session) -> Iterator[None]:
    """The code may leave the training to a Python that it starts, as a shell script does."""
    latest: list[ChildNews] = []

    def hear(news: ChildNews) -> None:
        latest[:] = [news]
        if news.is_cut_short:
            kill_wrappers(news.pid)  # or they would go on to their next line

    session.channel.on_child_news = hear
    try:
        yield
    finally:
        if latest and session.is_silent:
            (news,) = latest
            session.ended = news.ended
            session.reporter.is_stopped = news.is_cut_short
            if news.is_cut_short:
                with suppress(psutil.Error):
                    psutil.Process(news.pid).wait(_SECONDS_TO_UNWIND)
