"""The Ray actor that holds one slot's resources on a node, and the files of its trials."""

from __future__ import annotations

import dataclasses
import os
import queue
import shutil
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime.job import Job
from lightning_hpo.runtime.messages import Check, Checked, Ended, Outcome, Task, Waiting
from lightning_hpo.runtime.view import Project, View
from lightning_hpo.storage.checkpoints import TrialFiles
from lightning_hpo.storage.folder import trial_files
from lightning_hpo.workers.base import Location
from lightning_hpo.workers.cluster.demand import Demand
from lightning_hpo.workers.cluster.protocol import Delivery, FromSlot, ToSlot
from lightning_hpo.workers.cluster.slot import Slot, SlotWorkers
from lightning_hpo.workers.cluster.transfer import Piece, Receiver, Sender

_SECONDS_BETWEEN_LOGS = 5.0
_SECONDS_BETWEEN_LOOKS = 0.5


class SlotActor:
    """Ray calls it from several threads: for commands, for events and for files."""

    def __init__(self, sweep_name: str) -> None:
        from lightning_hpo.workers.cluster.scratch import lease  # which Windows cannot import

        self._sweep = lease(sweep_name)  # stands for the sweep's folder, for all slots of the node
        self._weights = Receiver(self._sweep / f"weights-{os.getpid()}")
        self._project: Project | None = None
        self._incoming: dict[int, Receiver] = {}
        self._senders: dict[int, Sender] = {}
        self._events: queue.SimpleQueue[FromSlot | Exception] = queue.SimpleQueue()
        self._after_files: queue.SimpleQueue[tuple[int, Waiting | Ended]] = queue.SimpleQueue()
        self._deliveries = self._deliver()
        self._slot: Slot | None = None

    def take_weights(self, pieces: list[Piece]) -> None:
        """The file of `model_load_path`."""
        self._weights.take(pieces)

    def open(self, job: Job, demand: Demand, limit_mb: float | None, hash_seed: str) -> Location:
        """Start workers on the devices that Ray has made visible."""
        if job.options.model_load_path is not None:
            path = self._weights.folder / Path(job.options.model_load_path).name
            options = dataclasses.replace(job.options, model_load_path=str(path))
            job = dataclasses.replace(job, options=options)
        os.environ["PYTHONHASHSEED"] = hash_seed
        self._workers = SlotWorkers(job, demand, limit_mb)
        self._workers.describe()  # which looks for the GPUs
        return Location(self._workers.gpus, socket.gethostname())

    def take_code(self, project: Project, pieces: list[Piece]) -> None:
        """The project keeps its paths, and has whatever else this node has there."""
        copy = self._sweep / f"code-{os.getpid()}"
        shutil.rmtree(copy, ignore_errors=True)
        self._project = dataclasses.replace(project, copy=copy)
        for index in range(len(project.roots)):
            Path(self._project.store_of(index)).mkdir(parents=True)
        Receiver(copy).take(pieces)
        with suppress(OSError):  # a view can do without
            Path(project.working_directory).mkdir(parents=True, exist_ok=True)

    def check(self, request: Check) -> Checked | ConfigError | Ended:
        assert self._project is not None
        directory = self._sweep / f"check-{os.getpid()}"
        directory.mkdir()
        answer = self._workers.check(
            Check(request.probes, self._project, directory, request.config)
        )
        View(self._project, directory).close()
        shutil.rmtree(directory)
        return answer

    def take_files(self, trial_id: int, pieces: list[Piece]) -> None:
        """Those that a trial already has, before it starts."""
        self._receiver_of(trial_id).take(pieces)

    def obey(self, command: ToSlot) -> None:
        if self._slot is None:
            self._slot = Slot(self._workers, self._tell)
            threading.Thread(target=self._serve, args=[self._slot], daemon=True).start()
        if isinstance(command.body, Task):
            command = ToSlot(command.trial_id, self._on_this_node(command.body))
        self._slot.commands.put(command)

    def events(self) -> list[FromSlot]:
        """Waits for the next, so the caller also hears of this actor's death while it is idle."""
        events: list[FromSlot] = []
        while not events or not self._events.empty():
            event = self._events.get()
            if isinstance(event, Exception):
                raise event
            events.append(event)
        return events

    def delivery(self) -> Delivery:
        """Waits until a trial has saved a checkpoint, paused or ended, or its logs are due."""
        return next(self._deliveries)

    def _serve(self, slot: Slot) -> None:
        try:
            slot.serve()
        except Exception as error:
            self._events.put(error)
            self._workers.close()

    def _folder_of(self, trial_id: int) -> Path:
        return trial_files(self._sweep, trial_id).directory

    def _receiver_of(self, trial_id: int) -> Receiver:
        if trial_id not in self._incoming:
            folder = self._folder_of(trial_id)
            shutil.rmtree(folder, ignore_errors=True)  # a slot that was lost may have left it
            folder.mkdir(parents=True, exist_ok=True)
            self._incoming[trial_id] = Receiver(folder)
        return self._incoming[trial_id]

    def _on_this_node(self, task: Task) -> Task:
        assert self._project is not None
        directory = self._receiver_of(task.trial_id).folder
        del self._incoming[task.trial_id]
        sender = Sender(View(self._project, directory).files)
        sender.assume_sent()
        self._senders[task.trial_id] = sender
        return dataclasses.replace(
            task, sweep_directory=self._sweep, directory=directory, project=self._project
        )

    def _tell(self, event: FromSlot) -> None:
        trial_id, message = event
        if trial_id is None or not isinstance(message, (Waiting, Ended)):
            self._events.put(event)
            return
        if isinstance(message, Ended) and message.outcome is Outcome.DISK_TROUBLE:
            message = Ended(message.outcome, f"{message.error}, on {socket.gethostname()}")
        self._after_files.put((trial_id, message))

    def _deliver(self) -> Iterator[Delivery]:
        sent_at, sent_step = time.monotonic(), None
        while True:
            with suppress(queue.Empty):
                yield from self._files_and(*self._after_files.get(timeout=_SECONDS_BETWEEN_LOOKS))
                sent_at = time.monotonic()
            trial_id = self._slot.running if self._slot else None
            if trial_id is not None and trial_id in self._senders:
                step = TrialFiles(self._folder_of(trial_id)).resume_step(at_most=sys.maxsize)
                is_new = step is not None and (trial_id, step) != sent_step
                if is_new or time.monotonic() > sent_at + _SECONDS_BETWEEN_LOGS:
                    for pieces in self._senders[trial_id].batches(is_in_use=True):
                        yield Delivery(trial_id, pieces)
                    sent_at, sent_step = time.monotonic(), (trial_id, step)

    def _files_and(self, trial_id: int, message: Waiting | Ended) -> Iterator[Delivery]:
        last: list[Piece] = []
        for pieces in self._senders[trial_id].batches(is_in_use=isinstance(message, Waiting)):
            if last:
                yield Delivery(trial_id, last)
            last = pieces
        if isinstance(message, Ended):
            del self._senders[trial_id]
            shutil.rmtree(self._folder_of(trial_id), ignore_errors=True)
        yield Delivery(trial_id, last, message)
