"""The coordinator's end of the outposts. A thread of its own makes calls and moves files."""

from __future__ import annotations

import asyncio
import itertools
import os
import queue
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError

from lightning_hpo.core.text import last_line
from lightning_hpo.runtime.messages import (
    Began,
    Ended,
    Job,
    Outcome,
    Report,
    Request,
    Train,
    Verdict,
)
from lightning_hpo.workers.base import Handler
from lightning_hpo.workers.cluster import nodes
from lightning_hpo.workers.cluster.code import Code
from lightning_hpo.workers.cluster.demand import Demand
from lightning_hpo.workers.cluster.outpost import Outpost, Place
from lightning_hpo.workers.cluster.pool import Unfit
from lightning_hpo.workers.cluster.transfer import Piece, Receiver, Roots, Sender

_SECONDS_BETWEEN_COUNTS = 2.0
_CALLS_AT_ONCE = 5  # `outlast`, `exchange`, `changes`, `halt` and one to spare


class RayWorkers:
    """A worker's first message is its `Place`, once Ray has found it one, or else `Unfit`."""

    def __init__(self, demand: Demand, code: Code) -> None:
        self._demand, self._code = demand, ray.put(code)
        self._working_directory = code.working_directory
        self._kind: Any = ray.remote(Outpost).options(
            num_cpus=demand.cpus,
            num_gpus=demand.gpus,
            max_concurrency=_CALLS_AT_ONCE,
            enable_task_events=False,
        )
        self._numbers = itertools.count()
        self._links: dict[int, tuple[_Link, Future[None]]] = {}
        self._messages: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        self._job: tuple[Job, Any] | None = None
        self.address: str = ray.get_runtime_context().gcs_address
        self.nodes = nodes.alive()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._count_nodes())

    def open(self, job: Job) -> int:
        if self._job is None or self._job[0] is not job:
            self._job = job, ray.put(job)  # once, since it may hold a data set
        worker = next(self._numbers)
        link = _Link(
            self._kind.remote(),
            self._working_directory,
            lambda message: self._messages.put((worker, message)),
        )
        life = link.live(self._job[1], self._code, self._demand, job.options.model_load_path)
        self._links[worker] = link, self._run(life)
        return worker

    def send(self, worker: int, request: Request | Verdict) -> None:
        self._loop.call_soon_threadsafe(self._links[worker][0].inbox.put_nowait, request)

    def wait(self, handle: Handler, timeout: float) -> None:
        try:
            worker, message = self._messages.get(timeout=timeout)
        except queue.Empty:
            return
        if worker in self._links:
            reply = handle(worker, message)
            if reply is not None and worker in self._links:
                self.send(worker, reply)

    def halt(self, worker: int) -> None:
        """Its trial ends at once, and `Ended` follows its files."""
        self._links[worker][0].actor.halt.remote()

    def kill(self, worker: int) -> None:
        if worker in self._links:
            link, life = self._links.pop(worker)
            life.cancel()
            link.stop_writing()
            ray.kill(link.actor)

    def close(self) -> None:
        for worker in list(self._links):
            self.kill(worker)
        if self._thread.is_alive():
            self._run(_cancel_all()).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _run(self, work: Coroutine[Any, Any, None]) -> Future[None]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _count_nodes(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_COUNTS)
            with suppress(RayError):
                self.nodes = await asyncio.to_thread(nodes.alive)


async def _cancel_all() -> None:
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in filter(None, tasks):
        task.cancel()
    await asyncio.gather(*filter(None, tasks), return_exceptions=True)


async def _until_one_fails(*works: Any) -> list[Any]:
    tasks = list(map(asyncio.ensure_future, works))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


class _Link:
    def __init__(self, actor: Any, working_directory: Path, tell: Callable[[Any], None]) -> None:
        self.actor, self._working_directory, self._tell = actor, working_directory, tell
        self.inbox: asyncio.Queue[Any] = asyncio.Queue()
        self._place: Place | None = None
        self._receiver: Receiver | None = None
        self._is_writing = True

    def stop_writing(self) -> None:
        self._is_writing = False
        if self._receiver is not None:
            self._receiver.close()

    async def live(self, job: Any, code: Any, demand: Demand, weights: str | None) -> None:
        try:
            if weights is not None:
                await self._send_weights(code, Path(weights))
            hash_seed = os.environ.get("PYTHONHASHSEED", "0")
            self._place = await self.actor.open.remote(job, code, demand, hash_seed)
            self._tell(self._place)
            await _until_one_fails(self.actor.outlast.remote(), self._serve())
        except Exception as error:
            self.stop_writing()
            self._tell(self._explain(error))

    def _explain(self, error: Exception) -> Ended | Unfit:
        is_lost = isinstance(error, RayError) and not isinstance(error, RayTaskError)
        text = last_line(str(error).strip()) if is_lost else str(getattr(error, "cause", error))
        if self._place is None:
            return Unfit(text or repr(error), is_lost)
        node = self._place.node
        if isinstance(error, OutOfMemoryError):  # for which the trial may be to blame
            return Ended(Outcome.KILLED, f"Ray ran out of memory on {node}.", worn_out=True)
        if is_lost:
            return Ended(Outcome.LOST, f"Its worker on {node} was lost.", worn_out=True)
        if isinstance(error, OSError):
            where = f", on {node}" if isinstance(error, RayTaskError) else ""
            return Ended(Outcome.DISK_TROUBLE, text + where, worn_out=True)
        return Ended(Outcome.KILLED, f"Its worker on {node} failed: {error}", worn_out=True)

    async def _serve(self) -> None:
        while True:
            request = await self.inbox.get()
            if isinstance(request, Train):
                self._tell(await self._train(request))
            else:
                self._tell(await self.actor.exchange.remote(request))

    async def _train(self, task: Train) -> Ended:
        assert self._place is not None
        home = Roots.of(task, self._working_directory if self._place.works_in_a_copy else None)
        self._receiver = Receiver(home)
        if not self._is_writing:  # the coordinator's thread has just let go of this worker
            self._receiver.close()
        if has_files := any(task.directory.iterdir()):
            await self.actor.prepare.remote(task)
            await self._send_files(Sender(home).batches())
        message = await self.actor.train.remote(None if has_files else task)
        ended, _ = await _until_one_fails(self._talk(message), self._fetch_files(self._receiver))
        return cast(Ended, ended)

    async def _talk(self, message: Began | Report | Ended) -> Ended:
        while not isinstance(message, Ended):
            self._tell(message)
            verdict = await self.inbox.get() if isinstance(message, Report) else None
            message = await self.actor.exchange.remote(verdict)
        return message

    async def _send_weights(self, code: Any, path: Path) -> None:
        await self.actor.expect_weights.remote(code, path.name)
        await self._send_files(Sender(Roots(path.parent, only=path.name)).batches())

    async def _send_files(self, batches: Iterator[list[Piece]]) -> None:
        while batch := await asyncio.to_thread(next, batches, None):
            await self.actor.receive.remote(batch)

    async def _fetch_files(self, receiver: Receiver) -> None:
        is_last = False
        while not is_last:
            batch, is_last = await self.actor.changes.remote()
            await asyncio.to_thread(receiver.take, batch)
