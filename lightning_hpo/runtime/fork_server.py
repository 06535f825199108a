"""A process that imports torch and Lightning once, and forks workers that start in milliseconds.

It never initialises CUDA and imports no user code, since a fork could not use either safely.
Standard input is a socket. A request is one integer: 0, with a worker's two pipes attached, is
answered with the new worker's pid; a dead worker's pid is answered with its exit code.
"""

from __future__ import annotations

import gc
import importlib
import os
import socket
import struct
import traceback
from contextlib import suppress
from typing import NoReturn

from lightning_hpo.runtime import worker_process

NUMBER = struct.Struct("q")
FORK = 0
_PRELOADED = ("lightning_hpo.runtime.runner", "torch._dynamo", "threadpoolctl")


def main() -> NoReturn:
    gc.disable()  # imports make no garbage, and looking for it takes a fifth of their time
    for module in _PRELOADED:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    coordinator = socket.socket(fileno=os.dup(0))
    workers: set[int] = set()
    with suppress(ConnectionError):
        while True:
            request, pipes, _, _ = socket.recv_fds(coordinator, NUMBER.size, 2)
            if not request:
                break
            (pid,) = NUMBER.unpack(request)
            if pid == FORK:
                answer = _fork(coordinator, pipes)
                workers.add(answer)
            else:
                workers.discard(pid)
                answer = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            coordinator.sendall(NUMBER.pack(answer))
    # A worker that hangs with the GIL held cannot notice by itself that the coordinator is gone.
    for pid in workers:
        worker_process.kill_tree(pid)
    os._exit(0)


def _fork(coordinator: socket.socket, pipes: list[int]) -> int:
    pid = os.fork()
    if pid == 0:
        try:
            os.setsid()
            coordinator.close()
            for pipe in pipes:
                os.set_inheritable(pipe, False)
            worker_process.serve(*pipes)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    for pipe in pipes:
        os.close(pipe)
    return pid
