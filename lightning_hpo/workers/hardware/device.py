"""One device's account of the trials on it, and of their memory."""

from __future__ import annotations

import math
from dataclasses import dataclass

from lightning_hpo.runtime.placement import Gpu, Usage
from lightning_hpo.workers.hardware.concurrency import Concurrency

CONTEXT_MB = 600.0  # a process's CUDA context, which torch's allocator does not count
LEAST_CLAIM_MB = 100.0
PEAK_MARGIN = 1.25  # the allocator's peak varies from epoch to epoch


@dataclass
class Resident:
    """A trial that has a process on a device."""

    claim_mb: float  # what is kept for it while it runs; infinite if it needs the device to itself
    threads: int
    placed_at: float
    is_waiting: bool = False
    usage: Usage | None = None
    cap_mb: float | None = None  # the latest that it was given
    is_alone: bool = False  # whether it was given the whole device
    refusals: int = 0  # of memory, which it would also have met alone

    @property
    def taken_mb(self) -> float:
        if not self.is_waiting:
            return CONTEXT_MB + self.claim_mb
        return CONTEXT_MB + (self.usage.held_mb if self.usage else self.claim_mb)


class Device:
    """The GPUs that one trial uses together, or none for the CPU."""

    def __init__(self, gpus: tuple[Gpu, ...]) -> None:
        self.gpus = gpus
        self.residents: dict[int, Resident] = {}
        self.concurrency = Concurrency()
        self.is_exclusive = any(gpu.is_exclusive for gpu in gpus)
        # What one trial could allocate if it were alone: at first, and as others now leave it.
        self.first_mb = min((gpu.free_mb for gpu in gpus), default=math.inf)
        self.capacity_mb = self.first_mb
        self.spares = 0
        self.measured_at = 0.0
        self.faults: list[int] = []  # the trials that it has failed since one last trained on it
        self.failed_at = -math.inf
        self.is_resting = False

    def __str__(self) -> str:
        return " + ".join(map(str, self.gpus))

    @property
    def running(self) -> dict[int, Resident]:
        return {key: each for key, each in self.residents.items() if not each.is_waiting}

    def room_mb(self, beside: list[Resident]) -> float:
        """What one more process could allocate beside these."""
        if not self.gpus:
            return math.inf
        if beside and self.is_exclusive:
            return -math.inf
        return self.capacity_mb - sum(each.taken_mb for each in beside)

    def fits(self, claim_mb: float, beside: list[Resident]) -> bool:
        """Any trial may try a device that it has to itself."""
        return not beside or claim_mb <= self.room_mb(beside)

    def holds(self, claim_mb: float) -> int:
        """How many trials of this size could run here at once."""
        if self.is_exclusive:
            return 1
        return max(int((self.capacity_mb + CONTEXT_MB) / (claim_mb + CONTEXT_MB)), 1)

    def measure(self, free_mb: float, now: float) -> None:
        """Follow other people's use of the device, as far as ours cannot explain what is free."""
        least = most = free_mb - CONTEXT_MB
        for each in self.residents.values():
            if each.usage is None or each.usage.free_mb is None:
                most = math.inf
            else:
                least += CONTEXT_MB + each.usage.held_mb
                most += max(each.taken_mb, CONTEXT_MB + each.usage.held_mb)
        most += self.spares * CONTEXT_MB
        total_mb = min(gpu.total_mb for gpu in self.gpus)
        self.capacity_mb = min(max(self.capacity_mb, least), most, total_mb)
        self.measured_at = now
