"""What the coordinator needs of workers, and the kind that trains in the calling process."""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

from lightning_hpo.runtime.messages import Job, Request, Seat

# Takes a worker's number and its message. For a `Report`, it returns the `Verdict`.
Handler = Callable[[int, Any], Any]


class Workers(Protocol):
    def send(self, worker: int, request: Request) -> None: ...

    def wait(self, handle: Handler, timeout: float) -> None:
        """Pass on the next message. A worker that dies sends `Ended`."""

    def kill(self, worker: int) -> None:
        """No more is heard from it."""

    def close(self) -> None: ...


class WorkersHere(Workers, Protocol):
    def open(self, job: Job, gpus: tuple[int, ...] | None, ranks: int) -> int:
        """Start a worker on these devices, and return its number. With None it sees them all."""


class InlineWorkers:
    """Serves each request inside `wait`, where a debugger can follow it."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._runners: dict[int, Any] = {}
        self._requests: deque[tuple[int, Request]] = deque()
        self._handle: Handler

    def open(self, job: Job, gpus: tuple[int, ...] | None, ranks: int) -> int:
        from lightning_hpo.runtime.runner import Runner

        worker = next(self._numbers)
        self._runners[worker] = Runner(job, Seat(gpus or ()), lambda m: self._handle(worker, m))
        return worker

    def send(self, worker: int, request: Request) -> None:
        self._requests.append((worker, request))

    def wait(self, handle: Handler, timeout: float) -> None:
        if not self._requests:
            time.sleep(timeout)
            return
        worker, request = self._requests.popleft()
        self._handle = handle
        answer = self._runners[worker].serve(request)
        if answer is not None:
            handle(worker, answer)

    def kill(self, worker: int) -> None:
        self._runners.pop(worker, None)
        self._requests = deque(each for each in self._requests if each[0] != worker)

    def close(self) -> None:
        self._runners.clear()
