"""Workers that are processes on this machine: one process each, or one for each DDP rank."""

from __future__ import annotations

import itertools
import os
import pickle
import queue
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from lightning_hpo.runtime.messages import Ended, Job, Outcome, Request, Seat, Verdict
from lightning_hpo.runtime.worker_process import kill_tree
from lightning_hpo.workers.base import Handler
from lightning_hpo.workers.devices import visible_devices_for
from lightning_hpo.workers.launchers import Forker, Process, Spawner

_GONE = object()
# Below this share of free memory the machine starts to thrash, and the kernel kills at random.
_LEAST_FREE_MEMORY = 0.03
_SECONDS_BETWEEN_MEMORY_CHECKS = 0.1


class LocalWorkers:
    def __init__(self, start_method: str, scratch: Path | None = None) -> None:
        self._scratch = scratch
        self._launcher = Forker() if start_method == "fork" else Spawner()
        self._numbers = itertools.count()
        self._workers: dict[int, list[Process]] = {}
        self._messages: queue.SimpleQueue[tuple[int, int, Any]] = queue.SimpleQueue()
        self._rendezvous: tempfile.TemporaryDirectory[str] | None = None
        self._memory_checked_at = 0.0

    def open(self, job: Job, gpus: tuple[int, ...] | None, ranks: int) -> int:
        worker = next(self._numbers)
        processes = self._workers[worker] = []
        rendezvous = None
        if ranks > 1:
            self._rendezvous = self._rendezvous or tempfile.TemporaryDirectory(dir=self._scratch)
            rendezvous = str(Path(self._rendezvous.name, str(worker)))
        visible = None
        if gpus is not None:
            visible = visible_devices_for(gpus, os.environ.get("CUDA_VISIBLE_DEVICES"))
        for rank in range(ranks):
            process = self._launcher.launch()
            processes.append(process)
            threading.Thread(target=self._listen, args=(worker, rank, process), daemon=True).start()
            devices, may_fork = tuple(range(len(gpus or ()))), isinstance(self._launcher, Forker)
            seat = Seat(devices, rank, ranks, rendezvous, visible, may_fork)
            _send(process, (job, seat))
        return worker

    def send(self, worker: int, request: Request | Verdict) -> None:
        """Rank 0 alone takes a verdict, which a handler that has none yet can send later."""
        for process in self._workers[worker][: 1 if isinstance(request, Verdict) else None]:
            _send(process, request)

    def wait(self, handle: Handler, timeout: float) -> None:
        self._guard_memory(handle)
        try:
            worker, rank, message = self._messages.get(timeout=timeout)
        except queue.Empty:
            return
        if worker not in self._workers:
            return
        if message is _GONE:
            handle(worker, Ended.by_exit(self._kill(worker)[rank]))
        elif rank == 0:
            reply = handle(worker, message)
            if reply is not None and worker in self._workers:
                self.send(worker, reply)
        elif isinstance(message, Ended) and message.error and message.worn_out:
            handle(worker, message)  # rank 0 may be waiting for this rank for ever

    def kill(self, worker: int) -> None:
        self._kill(worker)

    def close(self) -> None:
        for worker in list(self._workers):
            self._kill(worker)
        self._launcher.close()
        if self._rendezvous is not None:
            self._rendezvous.cleanup()

    def _kill(self, worker: int) -> list[int | None]:
        processes = self._workers.pop(worker, [])
        for process in processes:
            kill_tree(process.pid)
            with suppress(OSError):
                process.inbox.close()
        return [process.reap() for process in processes]

    def _listen(self, worker: int, rank: int, process: Process) -> None:
        with process.outbox, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                self._messages.put((worker, rank, pickle.load(process.outbox)))
        self._messages.put((worker, rank, _GONE))

    def _guard_memory(self, handle: Handler) -> None:
        """When memory is about to run out, end the largest worker, and so spare the others."""
        if time.monotonic() - self._memory_checked_at < _SECONDS_BETWEEN_MEMORY_CHECKS:
            return
        self._memory_checked_at = time.monotonic()
        memory = psutil.virtual_memory()
        if memory.available > _LEAST_FREE_MEMORY * memory.total or not self._workers:
            return
        sizes = {worker: _resident_bytes(each) for worker, each in self._workers.items()}
        worker = max(sizes, key=lambda each: sizes[each])
        size = sizes.pop(worker)
        if size < _LEAST_FREE_MEMORY * memory.total:  # somebody else is to blame
            return
        self._kill(worker)
        is_to_blame = size > 2 * max(sizes.values(), default=0)
        error = f"The machine ran out of memory while this trial held {size / 2**30:.1f} GB."
        outcome = Outcome.FAILED if is_to_blame else Outcome.CROWDED_OUT
        handle(worker, Ended(outcome, error, worn_out=True))


def _send(process: Process, message: Any) -> None:
    with suppress(OSError):  # its death arrives as a message
        process.inbox.write(pickle.dumps(message))
        process.inbox.flush()


def _resident_bytes(processes: list[Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            # Forked DataLoader workers share most of their parent's pages.
            total += max(each.memory_info().rss for each in (parent, *parent.children()))
    return total
