"""How many trials each device should run, within the host's cores and memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.text import counted
from lightning_hpo.runtime.placement import Gpu
from lightning_hpo.workers.hardware.device import LEAST_CLAIM_MB, Device
from lightning_hpo.workers.hardware.host import Host
from lightning_hpo.workers.hardware.needs import Needs
from lightning_hpo.workers.hardware.request import USE_THE_CPU

# A search learns little from trials that all start at once, so further cores become threads.
MOST_CPU_WORKERS = 8
_MOST_GPU_THREADS = 4  # more trials may join later, and a trial keeps its threads


class Slots:
    """The usable devices, and the number of trials for each. See `Packer` for the arguments."""

    def __init__(
        self,
        groups: Sequence[tuple[Gpu, ...]],
        host: Host,
        ranks: int,
        num_workers: int | None,
        needs: Needs,
    ) -> None:
        self._host, self._ranks, self._num_workers, self._needs = host, ranks, num_workers, needs
        self._on_cpu = not groups
        self._ram_mb = host.available_mb()
        self._most_after_shedding = math.inf
        self._left_out: list[str] = []
        self.is_measured = not self._on_cpu and num_workers is None
        self.devices: list[Device] = []
        for device in map(Device, groups or [()]):
            problem = next((gpu.problem for gpu in device.gpus if gpu.problem), None)
            if problem is None and device.first_mb < LEAST_CLAIM_MB:
                problem = f"only {device.first_mb:.0f} MB is free"
            if problem is None:
                self.devices.append(device)
            else:
                self._left_out.append(f"  {device} is left out: {problem}")
        if not self.devices:
            raise ConfigError("\n".join(["No GPU can be used.", *self._left_out, USE_THE_CPU]))
        self._all = list(self.devices)  # with those that break later, where trials may still run

    def describe(self) -> str:
        counts = self.counts()
        workers = counted(sum(counts.values()), "worker")
        if self._on_cpu:
            ddp = f"{self._ranks} processes of " if self._ranks > 1 else ""
            return f"Using the CPU: {workers}, each with {ddp}{counted(self.threads(), 'thread')}."
        gpus = counted(sum(len(device.gpus) for device in self.devices), "GPU")
        lines = [f"Using {gpus}: {workers}{' to begin with' if self.is_measured else ''}."]
        for device, count in counts.items():
            mode = ", in exclusive mode" if device.is_exclusive else ""
            free = f"{device.first_mb:.0f} MB free{mode}"
            lines.append(f"  {device}, {free}: {counted(count, 'worker')}")
        if sum(counts.values()) < (self._num_workers or 0):
            lines.append(f"  There is no room for {self._num_workers} workers.")
        return "\n".join(lines + self._left_out)

    def most(self) -> int:
        """How many trials the host can bear."""
        most: float = self._num_workers or self._most_by_cores()
        if self._num_workers is None and self._needs.ram_mb:
            most = min(most, self._ram_mb // (self._ranks * self._needs.ram_mb))
        return max(int(min(most, self._most_after_shedding)), 1)

    def free(self) -> int:
        """How many more trials could run, if memory on the devices allows."""
        return max(sum(self.counts().values()) - self._running(), 0)

    def most_on(self, device: Device) -> int:
        """The most that measuring may try on this device."""
        if self._on_cpu:
            return 1
        fair_share = math.ceil(self.most() / max(len(self.devices), 1))
        return min(fair_share, device.holds(self._needs.claim_mb(None) or math.inf))

    def counts(self) -> dict[Device, int]:
        if self._on_cpu:
            return {self.devices[0]: self.most()}
        wanted = {device: self._wanted_on(device) for device in self.devices}
        counts = dict.fromkeys(self.devices, 0)
        for _ in range(min(self.most(), sum(wanted.values()))):
            # Every device gets one before any gets two. Then the roomiest gets the next.
            roomiest = max(
                (device for device in self.devices if counts[device] < wanted[device]),
                key=lambda device: (not counts[device], device.first_mb / (counts[device] + 1)),
            )
            counts[roomiest] += 1
        return counts

    def threads(self) -> int:
        """For each process of a new trial. On the CPU it never changes, as results depend on it."""
        if self._on_cpu:
            workers, most = self._num_workers or self._most_by_cores(), math.inf
        else:
            workers, most = sum(self.counts().values()), _MOST_GPU_THREADS
        share = self._host.cores // (workers * self._ranks)
        return max(int(min(share, most, self._host.most_threads)), 1)

    def spares_for(self, device: Device) -> int:
        """Enough to fill it at first. Then some for the trials that will end or be added next."""
        count = self.counts()[device]
        ahead = math.ceil(count / 4)
        if self.is_measured and device.concurrency.is_rising:
            ahead = max(ahead, min(count, self.most_on(device) - count))
        return ahead if device.residents else max(count, ahead)

    def shed(self) -> bool:
        """Run one trial fewer than now. False if there is only one."""
        at_once = min(self.most(), sum(self.counts().values()))
        self._most_after_shedding = max(at_once - 1, 1)
        return at_once > 1

    def _running(self) -> int:
        return sum(len(device.running) for device in self._all)

    def _most_by_cores(self) -> int:
        cores = self._host.cores // self._ranks
        if self._on_cpu:
            return max(min(cores, MOST_CPU_WORKERS), 1)
        return max(round(cores / self._needs.cores), len(self.devices))

    def _wanted_on(self, device: Device) -> int:
        if self.is_measured:
            return device.concurrency.target
        return device.holds(LEAST_CLAIM_MB)
