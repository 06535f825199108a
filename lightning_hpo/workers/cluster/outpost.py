"""What runs on a node: an actor that holds one trial's resources, and an ordinary worker."""

from __future__ import annotations

import dataclasses
import math
import os
import shutil
import socket
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from lightning_hpo.core.errors import SweepError
from lightning_hpo.core.text import counted
from lightning_hpo.runtime.messages import (
    CODE_COPY_VARIABLE,
    Ended,
    Gpu,
    Job,
    Outcome,
    Request,
    Train,
    Verdict,
    WarmUp,
)
from lightning_hpo.storage.checkpoints import TrialFiles
from lightning_hpo.storage.folder import trial_files
from lightning_hpo.workers import preflight
from lightning_hpo.workers.cluster.code import Code, moved
from lightning_hpo.workers.cluster.demand import Demand
from lightning_hpo.workers.cluster.transfer import Piece, Receiver, Roots, Sender, is_full
from lightning_hpo.workers.local import LocalWorkers
from lightning_hpo.workers.pool import processes

_SECONDS_BETWEEN_LOGS = 5.0
_TICK_SECONDS = 0.1


@dataclass(frozen=True)
class Place:
    node: str
    gpus: tuple[Gpu, ...] = ()
    works_in_a_copy: bool = False  # of the user's code, and not in the folder itself


class Outpost:
    """Ray calls it from several threads: one for messages, one for files, and `outlast`."""

    def __init__(self) -> None:
        self._leases: dict[str, Path] = {}
        self._is_halted = False
        self._has_ended = threading.Event()
        self._batches: Iterator[list[Piece]] = iter(())

    def outlast(self) -> None:
        """Never returns, so the caller hears of this actor's death even while it is idle."""
        threading.Event().wait()

    def expect_weights(self, code: Code, name: str) -> None:
        """The file of `model_load_path` comes next."""
        self._weights = self._lease(f"{code.name}-{os.getpid()}") / name
        self._receiver = Receiver(Roots(self._weights.parent))

    def open(self, job: Job, code: Code, demand: Demand, hash_seed: str) -> Place:
        """Start a worker on the devices that Ray has made visible."""
        if job.options.model_load_path is not None:
            options = dataclasses.replace(job.options, model_load_path=str(self._weights))
            job = dataclasses.replace(job, options=options)
        root = Path("/") if code.is_here() else self._unpack(code)
        self._copy = None if root == Path("/") else moved(code.working_directory, root)
        os.chdir(self._copy or code.working_directory)
        os.environ["PYTHONHASHSEED"] = hash_seed
        if self._copy is not None:
            os.environ[CODE_COPY_VARIABLE] = str(root)
        self._job = code.adapt(job, root)
        sys.path[:0] = self._job.import_paths  # which the worker and its scripts inherit
        scratch = self._lease(code.name) if demand.ranks > 1 else None
        self._workers = LocalWorkers("fork" if sys.platform == "linux" else "spawn", scratch)
        indices = tuple(range(math.ceil(demand.gpus)))
        found = preflight.find_gpus(self._workers, self._job, indices).gpus
        if len(found) < len(indices) and (found or demand.needs_cuda):
            raise SweepError(f"torch sees {counted(len(found), 'GPU')} on {socket.gethostname()}.")
        self._gpus, self._ranks = tuple(gpu.index for gpu in found), demand.ranks
        self._start_worker()
        return Place(socket.gethostname(), tuple(map(_as_on_the_node, found)), bool(self._copy))

    def prepare(self, task: Train) -> None:
        """Make room for a trial. Its files come next, if it has any."""
        folder = self._lease(task.sweep_id)
        directory = trial_files(folder, task.trial_id).directory
        self._task = dataclasses.replace(task, sweep_directory=folder, directory=directory)
        self._roots = Roots.of(self._task, self._copy)
        self._clear()
        directory.mkdir(parents=True)
        self._receiver, self._sender = Receiver(self._roots), Sender(self._roots)
        self._has_ended.clear()
        self._sent_at, self._sent_step = time.monotonic(), task.resume_step
        self._is_last_round = False

    def receive(self, batch: list[Piece]) -> None:
        self._receiver.take(batch)

    def train(self, task: Train | None) -> Any:
        """Start this task, or the one that was prepared, and return the worker's first message."""
        if task is None:
            self._sender.assume_sent()
        else:
            self.prepare(task)
        return self.exchange(self._task)

    def exchange(self, message: Request | Verdict | None) -> Any:
        """Pass on any message, and return the worker's next."""
        if message is not None and not self._is_halted:
            self._workers.send(self._worker, message)
        answers: list[Any] = []
        while not (answers or self._is_halted):
            self._workers.wait(lambda _, answer: answers.append(answer), _TICK_SECONDS)
        answer = answers[0] if answers else Ended(Outcome.LOST, "The sweep ended.")
        if isinstance(answer, Ended):
            answer = self._recover(answer)
            self._has_ended.set()
        return answer

    def halt(self) -> None:
        """End the trial where it is."""
        self._is_halted = True

    def changes(self) -> tuple[list[Piece], bool]:
        """The next batch of files to take home, and whether it is the trial's last.

        While the trial runs, this waits for a new checkpoint, or until its logs are due.
        """
        while not (batch := next(self._batches, [])) and not self._is_last_round:
            self._is_last_round = self._wait_for_files()
            self._batches = self._sender.batches()
        if is_last := self._is_last_round and not is_full(batch):
            self._batches = iter(())
            self._clear()
        return batch, is_last

    def _clear(self) -> None:
        for folder in self._roots.folders():
            shutil.rmtree(folder, ignore_errors=True)

    def _wait_for_files(self) -> bool:
        """Returns whether the trial ended first."""
        while not self._has_ended.wait(5 * _TICK_SECONDS):
            step = TrialFiles(self._roots.directory).resume_step(at_most=sys.maxsize)
            if step != self._sent_step or time.monotonic() > self._sent_at + _SECONDS_BETWEEN_LOGS:
                self._sent_at, self._sent_step = time.monotonic(), step
                return False
        return True

    def _recover(self, ended: Ended) -> Ended:
        """A new worker is a fork away here, where a new actor would import torch again."""
        if ended.worn_out or self._is_halted:
            self._workers.kill(self._worker)
        if ended.outcome is Outcome.DISK_TROUBLE:
            return dataclasses.replace(ended, error=f"{ended.error}, on {socket.gethostname()}")
        if self._is_halted or not ended.worn_out or ended.outcome is Outcome.CROWDED_OUT:
            return ended
        self._start_worker()
        return dataclasses.replace(ended, worn_out=False)

    def _start_worker(self) -> None:
        self._worker = self._workers.open(self._job, self._gpus, processes(self._job, self._ranks))
        self._workers.send(self._worker, WarmUp())

    def _unpack(self, code: Code) -> Path:
        folder = self._lease(code.name)
        with FileLock(folder / "lock"):
            if not (folder / "whole").exists():
                shutil.rmtree(folder / "code", ignore_errors=True)
                code.unpack(folder / "code")
                (folder / "whole").touch()
        return folder / "code"

    def _lease(self, name: str) -> Path:
        from lightning_hpo.workers.cluster.scratch import lease  # which Windows cannot import

        if name not in self._leases:
            self._leases[name] = lease(name)
        return self._leases[name]


def _as_on_the_node(gpu: Gpu) -> Gpu:
    token = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[gpu.index :][:1]
    return dataclasses.replace(gpu, index=int(token[0])) if "".join(token).isdecimal() else gpu
