"""The processes of one trial: those that we launched, and any that its own code started."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from multiprocessing.connection import Connection
from typing import Any

import psutil

from lightning_hpo.runtime.messages import (
    TRAINS_TWICE,
    ChildNews,
    Ended,
    Heard,
    Hello,
    LetGo,
    Outcome,
    Report,
    Role,
    Verdict,
    Wake,
)
from lightning_hpo.runtime.process_tree import kill_tree
from lightning_hpo.workers.exclusive import holds_something_exclusive
from lightning_hpo.workers.launchers import Launched

_SECONDS_FOR_OTHER_RANKS = 30.0  # to finish their own code after the first rank has


@dataclass(eq=False)
class Member:
    hello: Hello
    connection: Connection[Any, Any]
    reports: int = 0
    has_ended: bool = False

    def send(self, message: Any) -> None:
        with suppress(OSError):  # its death arrives as a message
            self.connection.send(message)


class ProcessGroup:
    """Makes many processes look like one: the first rank speaks, and all of them hear."""

    def __init__(self, role: Role, launched: list[Launched]) -> None:
        self.role, self.launched = role, launched
        self.trial_id: int | None = None
        self.request: Any = None
        self.is_closing = False
        self._members: list[Member] = []
        self._trainer: Member | None = None  # the first-rank process that reports
        self._verdicts: list[Verdict] = []
        self._since_verdict: list[Wake | LetGo] = []

    def welcome(self, member: Member) -> None:
        self._members.append(member)
        for message in (self.role, self.request, *self._since_verdict):
            if message is not None:
                member.send(message)

    def assign(self, request: Any) -> None:
        self.request = request
        for member in self._members:
            member.send(request)

    def answer(self, verdict: Verdict) -> None:
        self._verdicts.append(verdict)
        self._since_verdict = [each for each in self._since_verdict if isinstance(each, LetGo)]
        for member in self._members:
            if member.reports == len(self._verdicts):
                member.send(verdict)

    def tell(self, message: Wake | LetGo) -> None:
        """A rank that has yet to report hears of a wake after its verdict."""
        self._since_verdict.append(message)
        for member in self._members:
            if isinstance(message, LetGo) or member.reports == len(self._verdicts):
                member.send(message)

    def hear(self, member: Member, message: Any) -> Any:
        """Returns what the group as a whole says by this message, if anything."""
        hello = member.hello
        if isinstance(message, Report):
            return self._hear_report(member, message)
        if isinstance(message, ChildNews):
            is_trainer = self._trainer in (None, member)
            lead = next(each for each in self._members if each.hello.is_launched)
            (lead if is_trainer else member).send(message if is_trainer else Heard(hello.pid))
            return None
        if isinstance(message, Heard):
            for child in self._members:
                if child.hello.pid == message.pid:
                    child.send(message)
            return None
        if isinstance(message, Ended):
            member.has_ended = True
            # The first rank may be waiting for this one for ever.
            if message.outcome not in (Outcome.FINISHED, Outcome.LET_GO):
                return message
        return message if hello.rank == 0 else None

    def _hear_report(self, member: Member, report: Report) -> Report | Ended | None:
        member.reports += 1
        if member.hello.rank > 0:
            if member.reports <= len(self._verdicts):
                member.send(self._verdicts[member.reports - 1])
                is_latest = member.reports == len(self._verdicts)
                for message in self._since_verdict if is_latest else [Wake()]:
                    member.send(message)
            return None
        self._trainer = self._trainer or member
        if self._trainer is not member:
            return Ended(Outcome.MISCONFIGURED, TRAINS_TWICE)
        # A rank that never reports would sit out a pause in a collective, which times out.
        reporting = {each.hello.rank for each in self._members if each.reports}
        has_silent_ranks = report.unit == "report" and len(reporting) < self.role.ranks
        if has_silent_ranks or self._would_block_others:
            return dataclasses.replace(report, can_pause=False)
        return report

    @cached_property
    def _would_block_others(self) -> bool:
        """As at its first report."""
        task = self.request.task
        private = [task.project.working_directory, str(task.sweep_directory)]
        return holds_something_exclusive(self.processes(), private)

    def died_unheard(self) -> int | None:
        """The rank of a process that died before it had connected."""
        heard = {member.hello.pid for member in self._members}
        for rank, process in enumerate(self.launched):
            if process.pid not in heard and not _is_alive(process.pid):
                return rank
        return None

    def processes(self) -> Iterator[psutil.Process]:
        for process in self.launched:
            with suppress(psutil.Error):
                yield (parent := psutil.Process(process.pid))
                yield from parent.children(recursive=True)

    def end(self, is_orderly: bool) -> list[int | None]:
        """Returns once all are dead, with the exit codes of those that we launched."""
        if is_orderly:
            other_ranks = [each.hello.pid for each in self._members if each.hello.rank > 0]
            _wait_for(other_ranks, _SECONDS_FOR_OTHER_RANKS)
        pids = {each.pid for each in self.launched} | {
            each.hello.pid for each in self._members if not each.connection.closed
        }
        for pid in pids:
            kill_tree(pid)
        _wait_for(list(pids), _SECONDS_FOR_OTHER_RANKS)
        return [process.reap() for process in self.launched]


def _is_alive(pid: int) -> bool:
    try:
        process = psutil.Process(pid)
        # Its first thread is a zombie already while the others give back its memory.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error:
        return False


def _wait_for(pids: list[int], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while any(map(_is_alive, pids)) and time.monotonic() < deadline:
        time.sleep(0.002)
