"""The slots on a cluster. Ray has placed them, so each has a fixed share of its GPU."""

from __future__ import annotations

import math
from collections.abc import Collection

from lightning_hpo.runtime.messages import Gpu, Usage
from lightning_hpo.workers.cluster.demand import Demand
from lightning_hpo.workers.packing import CONTEXT_MB, LEAST_SHARE_MB, Device, Slot, fell_short


class ClusterPacker:
    def __init__(self, demand: Demand, memory_limit_mb: float | None) -> None:
        self._demand, self._limit_mb = demand, memory_limit_mb or math.inf
        self.threads = demand.threads
        self.idle: dict[Slot, None] = {}  # in the order in which they fell idle
        self.shed = 0

    def add(self, gpus: tuple[Gpu, ...]) -> Slot:
        share = min(self._demand.gpus, 1.0)
        sizes = (max(share * gpu.total_mb - CONTEXT_MB, LEAST_SHARE_MB) for gpu in gpus)
        slot = Slot(Device(gpus, min(sizes, default=math.inf)))
        self.idle[slot] = None
        return slot

    def take(self, claim_mb: float | None = None, closed: Collection[Device] = ()) -> Slot | None:
        """The one that was last in use, so that any surplus stays idle and can be given back."""
        return self.idle.popitem()[0] if self.idle else None

    def cap_mb(self, slot: Slot) -> float | None:
        return min(slot.device.usable_mb, self._limit_mb) if slot.device.gpus else None

    def was_crowded(self, slot: Slot, usage: Usage | None) -> bool:
        return fell_short(usage, self.cap_mb(slot))

    def shed_worker(self) -> None:
        self.shed += 1

    # Shares do not grow or shrink here, so there is nothing to learn or to keep free.

    def observe(self, slot: Slot, usage: Usage) -> None:
        pass

    def larger_claim(self, slot: Slot) -> float | None:
        return None

    def whole_device_mb(self) -> float:
        return math.inf

    def roomiest(self) -> Device:
        return Device()

    def try_idle_devices_again(self) -> None:
        pass
