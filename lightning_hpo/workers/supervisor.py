"""Starts, hears and ends the trials' processes on one machine. It decides nothing."""

from __future__ import annotations

import itertools
import multiprocessing
import pickle
import queue
import secrets
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Listener
from pathlib import Path
from typing import Any

import psutil

from lightning_hpo.runtime.channel import Ticket
from lightning_hpo.runtime.job import Job
from lightning_hpo.runtime.messages import (
    Check,
    Ended,
    FindGpus,
    Hello,
    Imported,
    LetGo,
    Outcome,
    Role,
    Start,
    Told,
    Verdict,
    Wake,
)
from lightning_hpo.runtime.placement import Gpu
from lightning_hpo.runtime.view import View
from lightning_hpo.workers.group import Member, ProcessGroup
from lightning_hpo.workers.launchers import Forker, Spawner

_GONE = object()
_SECONDS_BETWEEN_ROLL_CALLS = 0.2
WRITTEN_TWICE = "Each trial writes its own {}. To share it, add it to `shared_paths`."
_TRIES = 3  # of a question before training, whose process is killed from outside


class Supervisor:
    """Only one thread may call it."""

    def __init__(self, job: Job, start_method: str) -> None:
        self._job = job
        self._launcher = Forker(job) if start_method == "fork" else Spawner()
        self._numbers = itertools.count()
        self._groups: dict[int, ProcessGroup] = {}
        self._trials: dict[int, ProcessGroup] = {}
        self._endings: dict[ProcessGroup, threading.Thread] = {}
        self._inbox: queue.SimpleQueue[tuple[Member | ProcessGroup, Any]] = queue.SimpleQueue()
        self._roll_call_at = 0.0
        self._rendezvous: list[Path] = []
        self._key = secrets.token_hex(16)
        # A name in Linux's abstract namespace leaves no file behind.
        address = f"\0lightning_hpo-{secrets.token_hex(8)}" if sys.platform == "linux" else None
        self._listener = Listener(address, backlog=256, authkey=self._key.encode())
        self._address = str(address or self._listener.address)
        self._is_closed = False
        threading.Thread(target=self._accept, daemon=True).start()

    def ask(self, request: FindGpus | Check, gpus: tuple[Gpu, ...] | None = None) -> Any:
        """In a process that is then thrown away. One that dies answers `Ended`."""
        for _ in range(_TRIES):
            self._await_contexts(gpus)
            group = self._launch(gpus, ranks=1)
            group.assign(request)
            answer = self._answer_of(group)
            if not (isinstance(answer, Ended) and answer.outcome is Outcome.KILLED):
                break
        return answer

    def _answer_of(self, group: ProcessGroup) -> Any:
        while True:
            sender, message = self._next(_SECONDS_BETWEEN_ROLL_CALLS)
            if sender is group and not isinstance(message, Told):
                self._end(group, None)
                return message

    def keep_spares(self, devices: Sequence[tuple[Gpu, ...]], ranks: int) -> None:
        """Hold a process ready on each of these, and on no others."""
        wanted = list(devices)
        for group in self._spares():
            if group.role.gpus in wanted:
                wanted.remove(group.role.gpus)
            else:
                self._end(group, None)
        for gpus in wanted:
            self._launch(gpus, ranks, is_spare=True)

    def _drop_stale_spares(self) -> None:
        """A new fork is quicker than their imports would be. A new CUDA context may not be."""
        for group in self._spares():
            if not group.role.gpus:
                self._end(group, None)

    def _spares(self) -> list[ProcessGroup]:
        return [each for each in self._groups.values() if not (each.request or each.is_closing)]

    def start(self, start: Start, ranks: int) -> None:
        gpus = start.placement.gpus
        self._await_contexts(gpus)
        spare = next((each for each in self._spares() if each.role.gpus == gpus), None)
        group = self._trials[start.task.trial_id] = spare or self._launch(gpus, ranks)
        group.trial_id = start.task.trial_id
        group.assign(start)

    def answer(self, trial_id: int, verdict: Verdict) -> None:
        self._trials[trial_id].answer(verdict)

    def tell(self, trial_id: int, message: Wake | LetGo) -> None:
        self._trials[trial_id].tell(message)

    def kill(self, trial_id: int, ended: Ended) -> None:
        self._end(self._trials[trial_id], ended)

    def processes(self, trial_id: int) -> Iterator[psutil.Process]:
        return self._trials[trial_id].processes()

    def receive(self, timeout: float) -> tuple[int, Any] | None:
        """A trial's id and its next message. `Ended` comes once its processes are gone."""
        group, message = self._next(timeout)
        if group is None or group.trial_id is None:
            return None
        if isinstance(message, Ended):
            del self._trials[group.trial_id]
        return group.trial_id, message

    def close(self) -> None:
        for group in list(self._groups.values()):
            self._end(group, None)
        for thread in self._endings.values():
            thread.join()
        self._launcher.close()
        for path in self._rendezvous:
            path.unlink(missing_ok=True)
        self._is_closed = True
        with suppress(OSError, AttributeError), socket.socket(socket.AF_UNIX) as caller:
            caller.connect(self._address)  # which wakes the thread that accepts

    def _await_contexts(self, gpus: tuple[Gpu, ...] | None) -> None:
        """Until processes that are no trial's have left these GPUs, since nobody counts them."""
        for group, thread in self._endings.items() if gpus else ():
            if group.trial_id is None and group.role.gpus in (None, gpus):
                thread.join()

    def _launch(
        self, gpus: tuple[Gpu, ...] | None, ranks: int, is_spare: bool = False
    ) -> ProcessGroup:
        number = next(self._numbers)
        count, rendezvous = 1 if self._job.program.owns_its_process else ranks, None
        if count > 1:
            rendezvous = str(Path(tempfile.gettempdir(), f"lightning-hpo-{secrets.token_hex(8)}"))
            self._rendezvous.append(Path(rendezvous))
        tickets = (Ticket(self._address, self._key, number, rank) for rank in range(count))
        role = Role(gpus, ranks, rendezvous, is_spare)
        self._groups[number] = ProcessGroup(role, list(map(self._launcher.launch, tickets)))
        return self._groups[number]

    def _next(self, timeout: float) -> tuple[ProcessGroup | None, Any]:
        self._call_the_roll()
        try:
            sender, message = self._inbox.get(timeout=timeout)
        except queue.Empty:
            return None, None
        if isinstance(sender, ProcessGroup):  # its processes are gone
            if isinstance(message, Told):
                return sender, message
            self._groups = {k: each for k, each in self._groups.items() if each is not sender}
            return (None, None) if message is None else (sender, message)
        group = self._groups.get(sender.hello.group)
        if group is None or group.is_closing:
            return None, None
        said = self._hear(group, sender, message)
        return (None, None) if said is None else (group, said)

    def _hear(self, group: ProcessGroup, member: Member, message: Any) -> Any:
        if isinstance(message, Hello):
            if not message.has_job:
                member.send(pickle.dumps(self._job, protocol=5))
            group.welcome(member)
        elif message is _GONE:
            if member.hello.is_launched and not member.has_ended:
                self._end(group, None, dead_rank=member.hello.rank)
        elif isinstance(message, Imported):
            are_common = isinstance(group.request, Check)
            if member.hello.rank == 0 and self._launcher.learn(message.modules, are_common):
                self._drop_stale_spares()
        elif isinstance(said := group.hear(member, message), Ended):
            self._end(group, said, is_orderly=said.error is None)
        else:
            return said
        return None

    def _call_the_roll(self) -> None:
        if time.monotonic() >= self._roll_call_at:
            self._roll_call_at = time.monotonic() + _SECONDS_BETWEEN_ROLL_CALLS
            for group in list(self._groups.values()):
                if not group.is_closing and (rank := group.died_unheard()) is not None:
                    self._end(group, None, dead_rank=rank)

    def _end(
        self,
        group: ProcessGroup,
        ended: Ended | None,
        dead_rank: int | None = None,
        is_orderly: bool = False,
    ) -> None:
        """In a thread, since a process may take a while to give back its memory."""

        def end() -> None:
            codes = group.end(is_orderly)
            outcome = ended if dead_rank is None else Ended.by_exit(codes[dead_rank])
            try:
                if isinstance(group.request, Start):
                    task = group.request.task
                    for name in View(task.project, task.directory).close()[:1]:
                        self._inbox.put((group, Told(WRITTEN_TWICE.format(name))))
            except OSError as error:
                outcome = Ended(Outcome.DISK_TROUBLE, str(error))
            finally:
                self._inbox.put((group, outcome))

        if not group.is_closing:
            group.is_closing = True
            self._endings = {key: each for key, each in self._endings.items() if each.is_alive()}
            self._endings[group] = threading.Thread(target=end, daemon=True)
            self._endings[group].start()

    def _accept(self) -> None:
        with self._listener:
            while not self._is_closed:
                with suppress(OSError, EOFError, multiprocessing.AuthenticationError):
                    connection = self._listener.accept()
                    threading.Thread(target=self._listen, args=[connection], daemon=True).start()

    def _listen(self, connection: Connection[Any, Any]) -> None:
        member = None
        with connection, suppress(EOFError, OSError):
            member = Member(connection.recv(), connection)
            self._inbox.put((member, member.hello))
            while True:
                self._inbox.put((member, connection.recv()))
        if member is not None:
            self._inbox.put((member, _GONE))
