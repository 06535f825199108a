"""How many trials run at once, where, and with how much memory. Pure: no CUDA and no clock."""

from __future__ import annotations

import math
import statistics
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime.messages import Gpu, Usage
from lightning_hpo.workers.devices import Host

CONTEXT_MB = 600.0  # a process's CUDA context, which torch's cap does not count
HEADROOM = 0.05  # of a device, left for other people's processes to grow into
LEAST_SHARE_MB = 100.0
PEAK_MARGIN = 1.25  # the allocator's peak varies from epoch to epoch
BUSY_ENOUGH = 0.9
# A search learns little from trials that all start at once, so further cores become threads.
MOST_CPU_WORKERS = 8
_USAGES_REMEMBERED = 50


@dataclass(eq=False)
class Device:
    """The GPUs that one trial uses together; none for the CPU."""

    gpus: tuple[Gpu, ...] = ()
    usable_mb: float = math.inf  # for our trials and their contexts
    slots: list[Slot] = field(default_factory=list)

    @property
    def busy(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.claim_mb]

    @property
    def room_mb(self) -> float:
        """What one more trial could claim."""
        return self.usable_mb - sum(s.claim_mb + CONTEXT_MB for s in self.busy) - CONTEXT_MB

    @property
    def usable_at_first_mb(self) -> float:
        return min((gpu.free_mb - HEADROOM * gpu.total_mb for gpu in self.gpus), default=math.inf)


@dataclass(eq=False)
class Slot:
    """A worker's place on a device."""

    device: Device
    claim_mb: float = 0.0  # 0 while it is idle
    is_retry: bool = False
    is_warm: bool = False  # whether its worker has got as far as training
    usage: Usage | None = None  # the latest of its present trial


class Packing(Protocol):
    """What the coordinator asks about slots. `Packer` says what each method means."""

    @property
    def threads(self) -> int: ...
    def take(
        self, claim_mb: float | None = None, closed: Collection[Device] = ()
    ) -> Slot | None: ...
    def cap_mb(self, slot: Slot) -> float | None: ...
    def observe(self, slot: Slot, usage: Usage) -> None: ...
    def larger_claim(self, slot: Slot) -> float | None: ...
    def whole_device_mb(self) -> float: ...
    def was_crowded(self, slot: Slot, usage: Usage | None) -> bool: ...
    def roomiest(self) -> Device: ...
    def try_idle_devices_again(self) -> None: ...
    def shed_worker(self) -> None: ...


def _had_mb(usage: Usage | None) -> float:
    return usage.free_mb + usage.held_mb if usage else 0.0


def fell_short(usage: Usage | None, cap_mb: float | None) -> bool:
    """Whether a trial could not have reached its cap."""
    return _had_mb(usage) < 0.9 * (cap_mb or 0.0)


class Packer:
    def __init__(
        self,
        groups: Sequence[tuple[Gpu, ...]],
        host: Host,
        ranks: int = 1,
        num_workers: int | None = None,
        memory_limit_mb: float | None = None,
    ) -> None:
        self._host, self._ranks = host, ranks
        self._num_workers, self._limit_mb = num_workers, memory_limit_mb or math.inf
        self._usages: deque[Usage] = deque(maxlen=_USAGES_REMEMBERED)
        self._loads: deque[float] = deque(maxlen=_USAGES_REMEMBERED)  # one trial's utilisation
        self._shed = 0
        devices = [Device(group) for group in groups or [()]]
        for device in devices:
            device.usable_mb = device.usable_at_first_mb
        self.devices = [device for device in devices if device.room_mb >= LEAST_SHARE_MB]
        self.too_full = [device for device in devices if device not in self.devices]
        if not self.devices:
            free = max(gpu.free_mb for group in groups for gpu in group)
            raise ConfigError(
                f"no GPU has room for a trial; at most {free:.0f} MB is free.", ("gpus",)
            )
        if num_workers and sum(self.counts().values()) < num_workers:
            problem = f"the GPUs' free memory holds at most {sum(self.counts().values())} workers."
            raise ConfigError(problem, ("num_workers",))

    @property
    def on_cpu(self) -> bool:
        return not self.devices[0].gpus

    @property
    def threads(self) -> int:
        workers = sum(self.counts().values()) + self._shed
        share = self._host.cores // (max(workers, 1) * self._ranks)
        return max(int(min(share, self._host.most_threads)), 1)

    def counts(self) -> dict[Device, int]:
        """How many trials each device should run."""
        most = {device: self._most_on(device) for device in self.devices}
        counts = dict.fromkeys(self.devices, 0)
        for _ in range(max((self._num_workers or self._most_on_host()) - self._shed, 1)):
            open_devices = [device for device in self.devices if counts[device] < most[device]]
            if not open_devices:
                break
            # Every device gets one before any gets two; then the roomiest gets the next.
            counts[
                max(open_devices, key=lambda d: (not counts[d], d.usable_mb / (counts[d] + 1)))
            ] += 1
        return counts

    def _most_on_host(self) -> int:
        cores = self._host.cores / self._ranks
        if self.on_cpu:
            return min(int(cores), MOST_CPU_WORKERS)
        most = cores
        if self._usages:
            by_ram = self._host.free_ram_mb / (self._ranks * max(u.ram_mb for u in self._usages))
            most = min(cores / statistics.median(u.cores for u in self._usages), by_ram)
        return max(int(most), len(self.devices))

    def _most_on(self, device: Device) -> float:
        def fitting(need_mb: float) -> int:
            return int(device.usable_mb // (max(need_mb, LEAST_SHARE_MB) + CONTEXT_MB))

        if self.on_cpu:
            return math.inf
        if self._num_workers or not fitting(0):
            return fitting(0)
        if self._limit_mb < math.inf:
            return max(fitting(self._limit_mb), 1)
        if not self._usages:
            return 1
        # The largest quarter of trials may need a retry; they should not keep a GPU empty.
        peaks = sorted(usage.peak_mb for usage in self._usages)
        most = fitting(PEAK_MARGIN * peaks[len(peaks) * 3 // 4])
        if self._loads:
            most = min(most, math.ceil(BUSY_ENOUGH / max(statistics.mean(self._loads), 0.01)))
        return max(most, 1)

    def _share_mb(self, device: Device, count: int) -> float:
        return min(device.usable_mb / max(count, 1) - CONTEXT_MB, self._limit_mb)

    def cap_mb(self, slot: Slot) -> float | None:
        """What the slot's trial may allocate."""
        return None if self.on_cpu else min(slot.claim_mb, self._limit_mb)

    def take(self, claim_mb: float | None = None, closed: Collection[Device] = ()) -> Slot | None:
        """A slot with the usual share or, for a retry, this much. None if all is full."""
        counts = self.counts()
        if sum(len(device.busy) for device in self.devices) >= sum(counts.values()):
            return None
        for device in sorted(self.devices, key=lambda each: (len(each.busy), -each.usable_mb)):
            if device in closed or (len(device.busy) >= counts[device] and not claim_mb):
                continue
            wanted = claim_mb or self._share_mb(device, counts[device])
            # Free memory is measured anew all the time, so a near fit has to do.
            if self.on_cpu or device.room_mb >= 0.9 * wanted:
                slot = next((slot for slot in device.slots if not slot.claim_mb), None)
                if slot is None:
                    device.slots.append(slot := Slot(device))
                slot.claim_mb = wanted if self.on_cpu else min(wanted, device.room_mb)
                slot.is_retry = claim_mb is not None
                return slot
        return None

    def free(self, slot: Slot) -> None:
        slot.claim_mb, slot.usage = 0.0, None

    def remove(self, slot: Slot) -> None:
        slot.device.slots.remove(slot)

    def in_the_way(self, device: Device) -> list[Slot]:
        """Idle slots whose contexts take memory that has been promised to a trial."""
        idle = [slot for slot in device.slots if not slot.claim_mb]
        return [] if self.on_cpu else idle[max(int(device.room_mb / CONTEXT_MB + 1.001), 0) :]

    def roomiest(self) -> Device:
        """The device to keep free for a retry that fits nowhere yet."""
        return max(self.devices, key=lambda device: (device.usable_at_first_mb, device.room_mb))

    def observe(self, slot: Slot, usage: Usage) -> None:
        """Learn from a running trial, and trim its claim to what the new count allows."""
        device, slot.usage, slot.is_warm = slot.device, usage, True
        self._usages.append(usage)
        busy = device.busy
        if usage.utilization is not None:
            self._loads.append(usage.utilization / sum(each.is_warm for each in busy))
        if all(each.usage for each in busy):
            ours = sum(e.usage.held_mb for e in busy if e.usage) + CONTEXT_MB * len(device.slots)
            total = min(gpu.total_mb for gpu in device.gpus)
            device.usable_mb = min(usage.free_mb + ours, total) - HEADROOM * total
        if not slot.is_retry:
            share = self._share_mb(device, self.counts()[device])
            slot.claim_mb = min(slot.claim_mb, max(share, PEAK_MARGIN * usage.peak_mb, 1.0))

    def larger_claim(self, slot: Slot) -> float | None:
        """For a trial that hit its cap; None if it already had all that it may have."""
        most = min(self.whole_device_mb(), self._limit_mb)
        return min(2 * slot.claim_mb, most) if slot.claim_mb < 0.9 * most else None

    def whole_device_mb(self) -> float:
        return self.roomiest().usable_at_first_mb - CONTEXT_MB

    def was_crowded(self, slot: Slot, usage: Usage | None) -> bool:
        """Whether it ran out of memory below its cap, because others had taken its share."""
        crowded = fell_short(usage, self.cap_mb(slot))
        if crowded and len(slot.device.busy) == 1:
            slot.device.usable_mb = _had_mb(usage) + CONTEXT_MB
        return crowded

    def try_idle_devices_again(self) -> None:
        """Only a trial can tell that other people have left a device."""
        for device in self.devices:
            if not device.busy:
                device.usable_mb = max(device.usable_mb, device.usable_at_first_mb)

    def shed_worker(self) -> None:
        self._shed += 1
