"""The sweep's end of the actors. A thread of its own makes the calls and moves the files."""

from __future__ import annotations

import asyncio
import itertools
import os
import queue
import secrets
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError

from lightning_hpo.core.text import root_cause
from lightning_hpo.runtime.job import Job
from lightning_hpo.runtime.messages import Check, Ended, Outcome, Task, Told
from lightning_hpo.runtime.view import Project, View
from lightning_hpo.workers.cluster import nodes
from lightning_hpo.workers.cluster.actor import SlotActor
from lightning_hpo.workers.cluster.demand import Demand
from lightning_hpo.workers.cluster.protocol import Answer, Broken, FromSlot, Ready, ToSlot
from lightning_hpo.workers.cluster.transfer import Piece, Receiver, Sender, files_in
from lightning_hpo.workers.supervisor import WRITTEN_TWICE

_SECONDS_BETWEEN_COUNTS = 2.0
_CALLS_AT_ONCE = 4  # `obey`, `events`, `delivery` and one to spare


@dataclass(frozen=True)
class _Shipment:
    """A project, and Ray's reference to the files of its copy, which are stored only once."""

    project: Project
    code: Any


class Actors:
    """A slot's first event is `Ready`, once Ray has found it a place, or else `Broken`."""

    def __init__(self, job: Job, demand: Demand, memory_limit_mb: float | None) -> None:
        self.address: str = ray.get_runtime_context().gcs_address
        self.nodes = nodes.alive()
        self._kind: Any = ray.remote(SlotActor).options(
            num_cpus=demand.cpus,
            num_gpus=demand.gpus,
            max_concurrency=_CALLS_AT_ONCE,
            enable_task_events=False,
        )
        self._name = secrets.token_hex(6)
        self._weights = job.options.model_load_path
        hash_seed = os.environ.get("PYTHONHASHSEED", "0")
        self._arguments = (ray.put(job), demand, memory_limit_mb, hash_seed)
        self._shipment: _Shipment | None = None
        self._numbers = itertools.count()
        self._clients: dict[int, tuple[_Client, Future[None]]] = {}
        self._events: queue.SimpleQueue[tuple[int, FromSlot]] = queue.SimpleQueue()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._count_nodes())

    def open(self) -> int:
        slot = next(self._numbers)
        client = _Client(self._kind.remote(self._name), lambda e: self._events.put((slot, e)))
        self._clients[slot] = client, self._run(client.live(self._arguments, self._weights))
        return slot

    def send(self, slot: int, command: ToSlot) -> None:
        body, shipment = command.body, None
        if isinstance(body, (Task, Check)):
            shipment = self._shipment_of(body.project)
        self._loop.call_soon_threadsafe(
            self._clients[slot][0].inbox.put_nowait, (command, shipment)
        )

    def receive(self, timeout: float) -> tuple[int, FromSlot] | None:
        with suppress(queue.Empty):
            slot, event = self._events.get(timeout=timeout)
            if slot in self._clients:
                return slot, event
        return None

    def kill(self, slot: int) -> None:
        client, life = self._clients.pop(slot)
        life.cancel()
        client.stop_writing()
        ray.kill(client.actor)

    def close(self) -> None:
        for slot in list(self._clients):
            self.kill(slot)
        if self._thread.is_alive():
            self._run(_cancel_all()).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _shipment_of(self, project: Project) -> _Shipment:
        if self._shipment is None or self._shipment.project != project:
            batches = Sender(partial(files_in, project.copy)).batches()
            sources = [piece for batch in batches for piece in batch if piece.name[-4:] != ".pyc"]
            self._shipment = _Shipment(project, ray.put(sources))
        return self._shipment

    def _run(self, work: Coroutine[Any, Any, None]) -> Future[None]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _count_nodes(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_COUNTS)
            with suppress(RayError):
                self.nodes = await asyncio.to_thread(nodes.alive)


async def _cancel_all() -> None:
    tasks = [task for task in asyncio.all_tasks() if task is not asyncio.current_task()]
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


class _Client:
    def __init__(self, actor: Any, tell: Callable[[FromSlot], None]) -> None:
        self.actor, self._tell = actor, tell
        self.inbox: asyncio.Queue[tuple[ToSlot, _Shipment | None]] = asyncio.Queue()
        self._node = "its node"
        self._shipment: _Shipment | None = None
        self._trials: dict[int, tuple[Receiver, View]] = {}

    def stop_writing(self) -> None:
        for receiver, _ in list(self._trials.values()):
            receiver.close()

    async def live(self, arguments: tuple[Any, ...], weights: str | None) -> None:
        loops: list[asyncio.Task[None]] = []
        try:
            if weights is not None:
                batches = Sender(lambda: {Path(weights).name: weights}).batches()
                await _send(batches, self.actor.take_weights.remote)
            location = await self.actor.open.remote(*arguments)
            self._node = location.node
            self._tell(FromSlot(None, Ready(location)))
            loops += map(asyncio.create_task, (self._command(), self._listen(), self._fetch()))
            await asyncio.gather(*loops)
        except Exception as error:
            self.stop_writing()
            self._tell(FromSlot(None, self._explain(error)))
        finally:
            for loop in loops:
                loop.cancel()

    async def _command(self) -> None:
        while True:
            command, shipment = await self.inbox.get()
            if shipment is not None and shipment is not self._shipment:
                await self.actor.take_code.remote(shipment.project, shipment.code)
                self._shipment = shipment
            if isinstance(command.body, Check):
                self._tell(FromSlot(None, Answer(await self.actor.check.remote(command.body))))
                continue
            if isinstance(task := command.body, Task):
                view = View(task.project, task.directory)
                self._trials[task.trial_id] = Receiver(task.directory), view
                take_files = partial(self.actor.take_files.remote, task.trial_id)
                await _send(Sender(view.files).batches(), take_files)
            await self.actor.obey.remote(command)

    async def _listen(self) -> None:
        while True:
            for event in await self.actor.events.remote():
                self._tell(event)

    async def _fetch(self) -> None:
        while True:
            trial_id, pieces, message = await self.actor.delivery.remote()
            receiver, view = self._trials[trial_id]
            await asyncio.to_thread(receiver.take, pieces)
            if isinstance(message, Ended):
                del self._trials[trial_id]
                for name in (await asyncio.to_thread(view.close))[:1]:
                    self._tell(FromSlot(None, Told(WRITTEN_TWICE.format(name))))
            if message is not None:
                self._tell(FromSlot(trial_id, message))

    def _explain(self, error: Exception) -> Broken:
        is_lost = isinstance(error, RayError) and not isinstance(error, RayTaskError)
        text = root_cause(str(error)) if is_lost else str(getattr(error, "cause", error))
        if isinstance(error, OutOfMemoryError):  # for which the trial may be to blame
            ended = Ended(Outcome.KILLED, f"Ray ran out of memory on {self._node}.")
        elif isinstance(error, OSError):
            where = f", on {self._node}" if isinstance(error, RayTaskError) else ""
            ended = Ended(Outcome.DISK_TROUBLE, text + where)
        else:
            fate = "was lost" if is_lost else f"failed: {text}"
            ended = Ended(Outcome.DISPLACED, f"Its worker on {self._node} {fate}.")
        return Broken(text or repr(error), is_lost, ended)


async def _send(batches: Iterator[list[Piece]], call: Callable[[list[Piece]], Any]) -> None:
    while batch := await asyncio.to_thread(next, batches, None):
        await call(batch)
