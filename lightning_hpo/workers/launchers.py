"""Starting worker processes: forked from a warm server, or spawned where there is no safe fork."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Any

from lightning_hpo.core.errors import SweepError
from lightning_hpo.runtime.fork_server import FORK, NUMBER

# With any of these, Lightning would take a trial for one rank of somebody else's job.
_CLUSTER_VARIABLES = (
    *("RANK", "LOCAL_RANK", "GROUP_RANK", "NODE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    *("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"),
    *("SLURM_NTASKS", "SLURM_NTASKS_PER_NODE", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"),
    *("JSM_NAMESPACE_RANK", "JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_SIZE"),
)
# Pools are sized on import, for the whole machine. Each trial raises them to its own share.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass
class Process:
    pid: int
    inbox: IO[bytes]
    outbox: IO[bytes]
    reap: Callable[[], int | None]  # waits for its end; the exit code, if that can be known


def _python(module: str, function: str, **streams: Any) -> subprocess.Popen[bytes]:
    environment = {k: v for k, v in os.environ.items() if k not in _CLUSTER_VARIABLES}
    environment |= dict.fromkeys(_THREAD_VARIABLES, "1")
    environment["PYTHONPATH"] = os.pathsep.join(path for path in sys.path if path)
    environment["PYTHONIOENCODING"] = "utf-8:backslashreplace"
    # The order of a set must survive a resume: classes and vocabularies are often numbered by it.
    environment.setdefault("PYTHONHASHSEED", "0")
    # Threads that spin for long while they wait make a busy machine several times slower.
    environment.setdefault("GOMP_SPINCOUNT", "10000")
    code = f"import lightning_hpo.runtime.{module} as _entry; _entry.{function}()"
    # In a session of its own, so that Ctrl-C reaches the coordinator alone.
    return subprocess.Popen(
        [sys.executable, "-c", code],
        env=environment,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        **streams,
    )


class Spawner:
    def launch(self) -> Process:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        child = _python("worker_process", "serve_on_standard_streams", **pipes)
        assert child.stdin and child.stdout
        return Process(child.pid, child.stdin, child.stdout, child.wait)

    def close(self) -> None:
        pass


class Forker:
    def __init__(self) -> None:
        self._start_server()

    def _start_server(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._server = _python("fork_server", "main", stdin=theirs, stdout=subprocess.DEVNULL)

    def launch(self) -> Process:
        process = self._fork()
        if process is None:  # something killed the server
            self.close()
            self._start_server()
            process = self._fork()
        if process is None:
            raise SweepError("No worker could be started: importing torch and Lightning failed.")
        return process

    def _fork(self) -> Process | None:
        their_inbox, inbox = os.pipe()
        outbox, their_outbox = os.pipe()
        server = self._socket
        pid = _ask(server, FORK, [their_inbox, their_outbox])
        for pipe in (their_inbox, their_outbox, *((inbox, outbox) if pid is None else ())):
            os.close(pipe)
        if pid is None:
            return None
        return Process(
            pid, os.fdopen(inbox, "wb"), os.fdopen(outbox, "rb"), lambda: _ask(server, pid)
        )

    def close(self) -> None:
        self._socket.close()
        self._server.kill()
        self._server.wait()


def _ask(server: socket.socket, number: int, pipes: Sequence[int] = ()) -> int | None:
    """None if the server is gone."""
    try:
        socket.send_fds(server, [NUMBER.pack(number)], pipes)
        answer = server.recv(NUMBER.size)
    except OSError:
        return None
    return int(NUMBER.unpack(answer)[0]) if answer else None
