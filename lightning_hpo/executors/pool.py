"""Keeps a warm worker in each slot that the packer hands out."""

from __future__ import annotations

import dataclasses
from typing import Any

from lightning_hpo.executors.packing import Packer, Slot
from lightning_hpo.executors.workers import Workers
from lightning_hpo.overrides import merged
from lightning_hpo.training.messages import Job, WarmUp


class Pool:
    def __init__(self, workers: Workers, packer: Packer, job: Job, ranks: int) -> None:
        self.workers, self.packer = workers, packer
        self.job, self._ranks = job, ranks
        self._slots: dict[int, Slot] = {}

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
        worker = self.workers.open(self.job, tuple(g.index for g in slot.device.gpus), self._ranks)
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
