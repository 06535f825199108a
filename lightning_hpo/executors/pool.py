"""Keeps a warm worker in each slot that the packer hands out."""

from __future__ import annotations

import dataclasses
from typing import Any

from lightning_hpo.executors.packing import Packer, Slot
from lightning_hpo.executors.workers import Workers
from lightning_hpo.overrides import merged
from lightning_hpo.text import counted
from lightning_hpo.training.messages import Job, WarmUp


class Pool:
    def __init__(self, workers: Workers, packer: Packer, job: Job, ranks: int) -> None:
        self.workers, self.packer = workers, packer
        self.job, self.ranks = job, ranks
        self._slots: dict[int, Slot] = {}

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
        """Start all the workers that there is room for, and return one of them."""
        slots = list(iter(self.packer.take, None))
        workers = [self.worker_in(slot) for slot in slots]
        for slot in slots:
            self.packer.free(slot)
        return workers[0]

    def complete_config(self, values: dict[str, Any]) -> None:
        self.job = dataclasses.replace(self.job, config=merged(self.job.config, values))
        for worker in list(self._slots):
            self.retire(worker)

    def worker_in(self, slot: Slot) -> int:
        crowding = self.packer.in_the_way(slot.device)
        for worker, each in list(self._slots.items()):
            if each in crowding:
                self.retire(worker)
        for worker, each in self._slots.items():
            if each is slot:
                return worker
        processes = 1 if "command" in self.job.config else self.ranks  # a script starts its own
        worker = self.workers.open(self.job, tuple(g.index for g in slot.device.gpus), processes)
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
