"""Starting trials' processes: forked from a warm server, or spawned where there is no safe fork."""

from __future__ import annotations

import itertools
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from lightning_hpo.core.errors import SweepError
from lightning_hpo.current import TRIAL_VARIABLE
from lightning_hpo.runtime.channel import Ticket
from lightning_hpo.runtime.job import THREAD_VARIABLES, Job
from lightning_hpo.runtime.pinning import PINNED_VARIABLE
from lightning_hpo.runtime.server import Fork, ImportAhead, Reap

# With any of these, Lightning would take a trial for one rank of somebody else's job.
_CLUSTER_VARIABLES = (
    *("RANK", "LOCAL_RANK", "GROUP_RANK", "NODE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    *("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"),
    *("SLURM_NTASKS", "SLURM_NTASKS_PER_NODE", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"),
    *("JSM_NAMESPACE_RANK", "JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_SIZE", TRIAL_VARIABLE),
    PINNED_VARIABLE,
)
_IMPORTS_TO_LEARN = 2  # what only one trial imports may belong to its parameters
_MOST_KILLS = 10  # in a row; imports take seconds, so a new server may well be hit too
_kept_servers: ContextVar[list[_Server] | None] = ContextVar("kept_servers", default=None)


@dataclass(frozen=True)
class Launched:
    pid: int
    reap: Callable[[], int | None]  # once it is dead: the exit code, if that can be known


def _python(module: str, variables: dict[str, str], **streams: Any) -> subprocess.Popen[bytes]:
    environment = {k: v for k, v in os.environ.items() if k not in _CLUSTER_VARIABLES}
    # Pools are sized on import, for the whole machine. Each trial raises them to its own share.
    environment |= dict.fromkeys(THREAD_VARIABLES, "1")
    environment["PYTHONPATH"] = os.pathsep.join(path for path in sys.path if path)
    environment["PYTHONIOENCODING"] = "utf-8:backslashreplace"
    # The order of a set must survive a resume: classes and vocabularies are often numbered by it.
    environment.setdefault("PYTHONHASHSEED", "0")
    # Threads that spin for long while they wait make a busy machine several times slower.
    environment.setdefault("GOMP_SPINCOUNT", "10000")
    code = f"import lightning_hpo.runtime.{module} as _entry; _entry.main()"
    # In a session of its own, so that Ctrl-C reaches the coordinator alone.
    return subprocess.Popen(
        [sys.executable, "-c", code],
        env=environment | variables,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        **streams,
    )


class Spawner:
    """Each process imports for itself."""

    def launch(self, ticket: Ticket) -> Launched:
        child = _python("process", {TRIAL_VARIABLE: str(ticket)}, stdin=subprocess.DEVNULL)
        return Launched(child.pid, child.wait)

    def learn(self, modules: Sequence[str], are_common: bool) -> bool:
        """A process has imported these libraries, which `are_common` if all trials will.

        Returns whether later processes will have more imported than earlier ones.
        """
        return False

    def close(self) -> None:
        pass


class Forker(Spawner):
    """Keeps a server that has imported all that the trials are seen to import."""

    def __init__(self, job: Job) -> None:
        self._job = job
        kept = _kept_servers.get()
        self._server = kept.pop() if kept and kept[-1].ask(job) else _Server(job)
        self._retired: list[_Server] = []  # their children still run
        self._counts: Counter[str] | None = Counter()
        self._thread = ThreadPoolExecutor(1)
        # Each batch of modules, with the server's answer to whether it is still safe to fork.
        self._imports: list[tuple[tuple[str, ...], Future[bool | None]]] = []
        self._import_ahead(())  # Lightning imports optional libraries, and one may start CUDA

    def launch(self, ticket: Ticket) -> Launched:
        for replaced in itertools.count():
            if not self._can_fork():
                return super().launch(ticket)
            pid = self._server.ask(Fork(ticket))
            if pid is not None:
                break
            if replaced and not self._server.was_killed():
                raise SweepError("No trial could be started: importing torch and Lightning failed.")
            if replaced == _MOST_KILLS:
                raise SweepError(
                    "No trial could be started: the process that imports torch and Lightning was "
                    f"killed {replaced} times in a row. Is the memory full?"
                )
            self._replace_server()
        server = self._server
        return Launched(pid, lambda: server.ask(Reap(pid)))

    def learn(self, modules: Sequence[str], are_common: bool) -> bool:
        if self._counts is None:
            return False
        modules = [name for name in modules if self._counts[name] < _IMPORTS_TO_LEARN]
        self._counts.update(dict.fromkeys(modules, _IMPORTS_TO_LEARN if are_common else 1))
        new = tuple(name for name in modules if self._counts[name] >= _IMPORTS_TO_LEARN)
        if new:
            self._import_ahead(new)
        return bool(new)

    def _import_ahead(self, modules: tuple[str, ...]) -> None:
        """In a thread, so that running trials get their verdicts meanwhile."""
        self._imports.append((modules, self._thread.submit(self._server.ask, ImportAhead(modules))))

    def _can_fork(self) -> bool:
        """Waits for the imports. Trials import an unsafe batch, and all after it, themselves."""
        while (unsafe := self._first_unsafe_batch()) is not None:
            self._counts = None
            if unsafe == 0:
                return False
            del self._imports[unsafe:]
            self._replace_server()
        return True

    def _first_unsafe_batch(self) -> int | None:
        """One that starts CUDA, say, or crashes the server. A kill says nothing about a batch."""
        for index, (modules, answer) in enumerate(self._imports):
            is_safe = answer.result()
            if is_safe is None and (not modules or self._server.was_killed()):
                break  # `launch` finds the server gone
            if not is_safe:
                return index
        return None

    def _replace_server(self) -> None:
        self._retired.append(self._server)
        self._server = _Server(self._job)
        batches, self._imports = self._imports, []
        for modules, _ in batches:
            self._import_ahead(modules)

    def close(self) -> None:
        for server in self._retired:
            server.close()
        kept = _kept_servers.get()
        if kept is None or not self._job.is_survey:
            self._server.close()
        elif self._server not in kept:
            kept.append(self._server)
        self._thread.shutdown()


@contextmanager
def reusing_servers() -> Iterator[None]:
    """Within, a survey leaves its server to the sweep, which saves one import of Lightning."""
    with ExitStack() as undo:
        if _kept_servers.get() is None:
            kept: list[_Server] = []
            undo.callback(_kept_servers.reset, _kept_servers.set(kept))
            undo.callback(_close_all, kept)
        yield


def _close_all(servers: Sequence[_Server]) -> None:
    for server in servers:
        server.close()


class _Server:
    def __init__(self, job: Job) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._process = _python("server", {}, stdin=theirs)
            self._stream = ours.makefile("rwb")
        self._asking = threading.Lock()
        with suppress(OSError):  # its death shows at the first request
            self._send(job)

    def ask(self, request: Fork | Reap | ImportAhead | Job) -> Any:
        """None if the server is gone."""
        with self._asking, suppress(OSError, EOFError, ValueError):
            self._send(request)
            return pickle.load(self._stream)
        return None

    def was_killed(self) -> bool:
        """For a server that is gone."""
        return self._process.wait() == -signal.SIGKILL

    def _send(self, message: Any) -> None:
        pickle.dump(message, self._stream, protocol=5)  # which copies no large buffer
        self._stream.flush()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._stream.close()
