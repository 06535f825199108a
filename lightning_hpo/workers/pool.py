"""Joins the slots that a packer hands out to the workers in them."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from lightning_hpo.core.overrides import merged
from lightning_hpo.core.text import counted
from lightning_hpo.runtime.messages import Job, WarmUp
from lightning_hpo.workers.base import Handler, Workers, WorkersHere
from lightning_hpo.workers.packing import Packer, Packing, Slot


class Pool(ABC):
    def __init__(self, workers: Workers, packer: Packing, job: Job, ranks: int) -> None:
        self.workers, self.packer = workers, packer
        self.job, self.ranks = job, ranks
        self._slots: dict[int, Slot] = {}

    @abstractmethod
    def describe(self) -> str:
        """The first lines that a sweep prints."""

    @abstractmethod
    def warm_up(self) -> int:
        """Start the workers that there is room for, and return one of them."""

    @abstractmethod
    def worker_in(self, slot: Slot) -> int: ...

    @abstractmethod
    def release(self, slot: Slot) -> None:
        """The slot has no trial any more."""

    @abstractmethod
    def retire(self, worker: int) -> None:
        """End a worker, and give up its slot."""

    def dismiss_all(self) -> None:
        for worker in list(self._slots):
            self.retire(worker)

    def complete_config(self, values: dict[str, Any]) -> None:
        self.job = dataclasses.replace(self.job, config=merged(self.job.config, values))
        self.dismiss_all()

    def wait(self, handle: Handler, timeout: float) -> None:
        """Pass on the next message from a worker that has a slot."""
        self.workers.wait(handle, timeout)

    def tend(self, notify: Callable[[str], None]) -> bool:
        """Called between messages. Returns whether there are new slots."""
        return False

    def whereabouts(self, worker: int) -> dict[str, Any]:
        """What the journal should say about where a worker is."""
        return {}

    def collect_files(self) -> None:  # noqa: B027
        """The sweep ends while trials run. Whatever they have saved must be in its folder."""


def processes(job: Job, ranks: int) -> int:
    """How many a worker has. A script starts its further ranks itself."""
    return 1 if "command" in job.config else ranks


class LocalPool(Pool):
    """Keeps a warm worker in each slot."""

    workers: WorkersHere
    packer: Packer

    def describe(self) -> str:
        packer, ranks, counts = self.packer, self.ranks, self.packer.counts()
        workers = counted(sum(counts.values()), "worker")
        if packer.on_cpu:
            ddp = f"{ranks} processes of " if ranks > 1 else ""
            return f"Using the CPU: {workers}, each with {ddp}{counted(packer.threads, 'thread')}."
        lines = [f"Using {counted(len(counts) * ranks, 'GPU')}: {workers} to begin with."]
        for device in (*counts, *packer.too_full):
            gpus = (f"GPU {g.index} ({g.name}, {g.free_mb:.0f} MB free)" for g in device.gpus)
            use = counted(counts[device], "worker") if device in counts else "too full to use"
            lines.append(f"  {' + '.join(gpus)}: {use}")
        return "\n".join(lines)

    def warm_up(self) -> int:
        slots = list(iter(self.packer.take, None))
        workers = [self.worker_in(slot) for slot in slots]
        for slot in slots:
            self.packer.free(slot)
        return workers[0]

    def worker_in(self, slot: Slot) -> int:
        crowding = self.packer.in_the_way(slot.device)
        for worker, each in list(self._slots.items()):
            if each in crowding:
                self.retire(worker)
        for worker, each in self._slots.items():
            if each is slot:
                return worker
        gpus = tuple(gpu.index for gpu in slot.device.gpus)
        worker = self.workers.open(self.job, gpus, processes(self.job, self.ranks))
        self.workers.send(worker, WarmUp())
        self._slots[worker] = slot
        return worker

    def release(self, slot: Slot) -> None:
        if slot in self._slots.values():
            self.packer.free(slot)
        else:
            self.packer.remove(slot)

    def retire(self, worker: int) -> None:
        self.workers.kill(worker)
        if worker in self._slots:
            self.packer.remove(self._slots.pop(worker))
