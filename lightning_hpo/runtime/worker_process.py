"""The life of a worker process. Messages are pickles, on a pipe in each direction."""

from __future__ import annotations

import dataclasses
import faulthandler
import gc
import os
import pickle
import queue
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import psutil

from lightning_hpo.runtime.messages import Ended, Report, Train
from lightning_hpo.storage.checkpoints import TrialFiles

OUTPUT_LIMIT = 20 * 2**20
_OUTPUT_KEPT = 2**20  # from each end
# Growth since the first trial, which may have filled a cache, that counts as a leak.
_LEAK_BYTES = 500 * 2**20
_GPU_LEAK_MB = 100
_MANY_MODULES = 100


def serve_on_standard_streams() -> NoReturn:
    serve(os.dup(0), os.dup(1))


def serve(read_fd: int, write_fd: int) -> NoReturn:
    """Take a job and then requests, until the coordinator closes the pipe or dies."""
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    outbox = os.fdopen(write_fd, "wb")
    _detach(read_fd, write_fd)
    threading.Thread(target=_listen, args=(os.fdopen(read_fd, "rb"), inbox), daemon=True).start()
    output = _Output()

    def tell(message: Any) -> Any:
        outbox.write(pickle.dumps(message))
        outbox.flush()
        return inbox.get() if isinstance(message, Report) else None

    from threadpoolctl import threadpool_limits

    from lightning_hpo.runtime.runner import Runner

    job, seat = inbox.get()
    runner = Runner(job, seat, tell)
    gc.freeze()
    leaks = _LeakCheck()
    threads, modules = 1, len(sys.modules)
    while True:
        request = inbox.get()
        if isinstance(request, Train):
            output.send_to(TrialFiles(request.directory).output)
            if request.threads != threads:
                threadpool_limits(threads := request.threads)
        answer = runner.serve(request)
        if isinstance(answer, Ended):
            output.finish(answer.error)
            gc.collect()
            if not answer.worn_out and leaks.found(runner.meter.held_mb() if runner.meter else 0.0):
                answer = dataclasses.replace(answer, worn_out=True)
        # What the imports made stays, so no collection need look at it. A trial may import too.
        if not isinstance(answer, Ended) or len(sys.modules) > modules + _MANY_MODULES:
            gc.freeze()
            modules = len(sys.modules)
        if answer is not None:
            tell(answer)


def _detach(*pipes: int) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    faulthandler.enable()
    if hasattr(os, "register_at_fork"):
        # A DataLoader worker that held our pipes open would hide our death.
        os.register_at_fork(after_in_child=lambda: [os.dup2(nowhere, pipe) for pipe in pipes])
    with suppress(OSError):  # if memory runs out, Linux takes a worker rather than the coordinator
        Path("/proc/self/oom_score_adj").write_text("500")


def _listen(pipe: BinaryIO, inbox: queue.SimpleQueue[Any]) -> None:
    try:
        while True:
            inbox.put(pickle.load(pipe))
    finally:
        kill_tree(os.getpid())


def kill_tree(pid: int) -> None:
    """Kill a worker and all that it started. On POSIX, each leads a process group."""
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    if hasattr(os, "killpg"):
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    with suppress(psutil.Error):
        psutil.Process(pid).kill()


class _Output:
    """Sends all that the process prints to the trial's file, and keeps a flood off the disk."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._lock = threading.Lock()
        threading.Thread(target=self._watch, daemon=True).start()

    def send_to(self, path: Path) -> None:
        with suppress(OSError), path.open("ab") as file:  # a full disk shows when saving
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
            self._path = path

    def finish(self, error: str | None) -> None:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            print(error or "", end="", file=sys.stderr, flush=True)
        self._trim()

    def _watch(self) -> None:
        while True:
            time.sleep(0.2)
            self._trim()

    def _trim(self) -> None:
        with self._lock, suppress(OSError):
            if self._path is not None and self._path.stat().st_size > OUTPUT_LIMIT:
                with self._path.open("a+b") as file:
                    file.seek(-_OUTPUT_KEPT, os.SEEK_END)
                    tail = file.read(_OUTPUT_KEPT)
                    file.truncate(_OUTPUT_KEPT)
                    file.write(b"\n[... too much output; some is left out ...]\n" + tail)


class _LeakCheck:
    def __init__(self) -> None:
        self._after_first_trial: tuple[int, float] | None = None

    def found(self, gpu_mb: float) -> bool:
        ram = psutil.Process().memory_info().rss
        self._after_first_trial = self._after_first_trial or (ram, gpu_mb)
        first_ram, first_gpu_mb = self._after_first_trial
        return ram - first_ram > _LEAK_BYTES or gpu_mb - first_gpu_mb > _GPU_LEAK_MB
