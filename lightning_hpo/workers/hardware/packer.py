"""How many trials run at once, where, and with how much memory. Pure: no CUDA and no clock."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lightning_hpo.core.text import counted
from lightning_hpo.runtime.placement import DeviceFault, Gpu, Placement, Usage
from lightning_hpo.workers.hardware.device import CONTEXT_MB, LEAST_CLAIM_MB, Device, Resident
from lightning_hpo.workers.hardware.host import Host
from lightning_hpo.workers.hardware.needs import Needs
from lightning_hpo.workers.hardware.retries import Retries
from lightning_hpo.workers.hardware.slots import Slots

_UNMEASURED_SHARE = 0.9  # of a device, kept for a trial while no trial's need is known


class Packer:
    """Gives each trial a device, and keeps the memory that it needs there.

    A trial claims what trials like it have needed, and may grow into whatever nobody has claimed.
    Trials that wait keep what they hold until a running or starting trial needs it.

    Args:
        groups: The sets of GPUs that a trial can have, from `DeviceRequest.groups`.
        ranks: The processes of each trial.
        num_workers: How many trials run at once. If None, that is found by measuring.
        memory_limit_mb: The most that a trial may allocate on a GPU.
    """

    def __init__(
        self,
        groups: Sequence[tuple[Gpu, ...]],
        host: Host,
        ranks: int = 1,
        num_workers: int | None = None,
        memory_limit_mb: float | None = None,
    ) -> None:
        self._needs = Needs(memory_limit_mb or math.inf)
        self._slots = Slots(groups, host, ranks, num_workers, self._needs)
        self._devices = self._slots.devices
        self._notices: list[str] = []
        self._retries = Retries(self._devices, self._needs, self._notices)
        self._homes: dict[int, Device] = {}
        self._queue: dict[int, Device] = {}  # in order, each with the device that is kept for it
        self._allows_spares = True
        self._now = 0.0
        self._openings: object = None

    def describe(self) -> str:
        """The first lines that a sweep prints."""
        return self._slots.describe()

    def roomiest_gpus(self) -> tuple[Gpu, ...]:
        return max(self._devices, key=lambda device: device.first_mb).gpus

    def has_room(self) -> bool:
        """Whether a new trial could start, at once or when some waiting trials have gone."""
        if len(self._queue) >= self._slots.free():
            return False
        return any(
            self._has_slot(None, device)
            and device.fits(self._claim_mb(None, device), list(device.running.values()))
            for device in self._candidates(None)
            if device not in self._queue.values()
        )

    def place(self, trial_id: int) -> Placement | None:
        """Start a trial, or let a waiting one go on. If None, room is kept for it: ask again."""
        device = self._open_device(trial_id)
        if device is not None:
            return self._admit(trial_id, device)
        candidates = self._candidates(trial_id)
        if self._queue.get(trial_id) not in candidates:
            self._queue[trial_id] = min(
                candidates, key=lambda device: list(self._queue.values()).count(device)
            )
        return None

    def observe(self, trial_id: int, usage: Usage, now: float) -> None:
        """Learn from a running trial."""
        self._now = now
        device = self._homes.get(trial_id)
        if device is None:
            return
        self._record(trial_id, device, usage)
        if usage.work_done:
            device.faults.clear()
        if self._slots.is_measured:
            device.concurrency.observe(trial_id, usage, now, self._slots.most_on(device))

    def cap_mb(self, trial_id: int) -> float | None:
        """What the trial may allocate now: all that is not kept for others."""
        device = self._homes[trial_id]
        resident, others = device.residents[trial_id], self._others(trial_id, device)
        cap_mb = max(device.room_mb(others), resident.claim_mb) if others else math.inf
        cap_mb = min(cap_mb, self._needs.limit_mb)
        resident.cap_mb = cap_mb if device.gpus and cap_mb < math.inf else None
        return resident.cap_mb

    def pause(self, trial_id: int, usage: Usage | None) -> None:
        """The trial waits. It frees its slot, and keeps the memory that `usage` shows."""
        device = self._homes[trial_id]
        if usage is not None:
            self._record(trial_id, device, usage)
        device.residents[trial_id].is_waiting = True
        device.concurrency.stop(trial_id, self._now, self._slots.most_on(device))

    def remove(self, trial_id: int) -> None:
        """The trial's process has gone, or it no longer wants one."""
        self._queue.pop(trial_id, None)
        device = self._homes.pop(trial_id, None)
        if device is not None:
            del device.residents[trial_id]
            device.concurrency.stop(trial_id, self._now, self._slots.most_on(device))

    def to_let_go(self, waiting: Sequence[int]) -> list[int]:
        """Which of these waiting trials, given likeliest first, must give up their memory."""
        leaving: list[int] = []
        for trial_id in reversed(waiting):
            device = self._homes.get(trial_id)
            if device and trial_id not in self._queue and self._is_crowded(device, leaving):
                leaving.append(trial_id)
        return leaving

    def spares(self) -> list[tuple[Gpu, ...]]:
        """The GPUs of each spare process that should be ready now. Others should be ended."""
        for device in self._devices:
            device.spares = int(min(self._slots.spares_for(device), self._room_for_spares(device)))
        return [device.gpus for device in self._devices for _ in range(device.spares)]

    def retry(self, trial_id: int, fault: DeviceFault, usage: Usage | None) -> bool:
        """Whether to try the trial again. Call it before `remove`.

        Raises:
            SweepError: If no device works any more.
        """
        device = self._homes[trial_id]
        if fault is DeviceFault.FORKED:
            self._allows_spares = False
            return True
        if fault is DeviceFault.UNUSABLE:
            return self._retries.after_device_fault(trial_id, device, self._now)
        device.measured_at = self._now
        return self._retries.after_running_short(trial_id, device, usage)

    def must_start_again(self, trial_id: int, usage: Usage) -> bool:
        """Whether the trial has been refused memory that it would have had alone.

        Code that catches that error, as a batch size finder does, computes something else.
        Ask this before `observe`.
        """
        device = self._homes[trial_id]
        resident = device.residents[trial_id]
        if resident.is_alone or resident.cap_mb == self._needs.limit_mb:
            resident.refusals = usage.refusals
        if usage.refusals == resident.refusals:
            return False
        self._needs.ran_short(trial_id, usage.peak_mb, claim_mb=math.inf)
        return True

    def shed_worker(self) -> None:
        """The host has run out of memory, so run one trial fewer from now on."""
        if self._slots.shed():
            most = counted(self._slots.most(), "trial")
            self._notices.append(f"Memory is short, so at most {most} will run at once.")

    def tick(self, now: float) -> bool:
        """Call it often. Returns whether trials may now start that could not at the last call."""
        self._now = now
        self._retries.tick(now)
        before, self._openings = self._openings, self.has_room() and self._slots.counts()
        is_roomier = bool(self._openings) and self._openings != before
        return is_roomier or any(map(self._open_device, self._queue))

    def take_notices(self) -> list[str]:
        """What the user should be told, since the last call."""
        notices = self._notices[:]
        self._notices.clear()
        return notices

    def _room_for_spares(self, device: Device) -> float:
        """A spare's context must take nothing that a trial could want."""
        if not device.gpus:
            return math.inf
        if device.is_exclusive or device.is_resting or not self._allows_spares:
            return 0
        room_mb = device.room_mb(list(device.residents.values()))
        first = self._first_in_queue(device)
        if first is not None or not device.running:  # one spare will become that trial
            room_mb += CONTEXT_MB - self._claim_mb(first, device)
        return max(room_mb, 0.0) // CONTEXT_MB

    def _record(self, trial_id: int, device: Device, usage: Usage) -> None:
        resident = device.residents[trial_id]
        resident.usage = usage
        if usage.work_done:  # before its first step, a trial has not shown what it needs
            self._needs.observe(trial_id, usage)
            resident.claim_mb = self._claim_mb(trial_id, device)
            resident.is_alone &= resident.claim_mb == math.inf
        if device.gpus and usage.free_mb is not None:
            device.measure(usage.free_mb, self._now)

    def _claim_mb(self, trial_id: int | None, device: Device) -> float:
        if not device.gpus:
            return 0.0
        claim_mb = self._needs.claim_mb(trial_id)
        if claim_mb is None:
            count = max(self._slots.counts().get(device, 1), 1)
            share_mb = (device.capacity_mb + CONTEXT_MB) / count - CONTEXT_MB
            return max(_UNMEASURED_SHARE * share_mb, LEAST_CLAIM_MB)
        return claim_mb if claim_mb < device.first_mb else math.inf

    def _candidates(self, trial_id: int | None) -> list[Device]:
        """The devices on which the trial could ever run, best first."""
        if trial_id in self._homes:
            return [self._homes[trial_id]]
        largest_mb = max(device.first_mb for device in self._devices)
        least_mb = min(self._needs.least_mb(trial_id), largest_mb)
        large = [d for d in self._devices if max(d.first_mb, d.capacity_mb) >= least_mb]
        return sorted(large, key=lambda d: (len(d.running), len(d.residents), -d.capacity_mb))

    def _others(self, trial_id: int | None, device: Device) -> list[Resident]:
        return [each for key, each in device.residents.items() if key != trial_id]

    def _first_in_queue(self, device: Device) -> int | None:
        """Trials that wait on the device come first, since they cannot make way."""
        queued = [key for key, kept in self._queue.items() if kept is device]
        return min(queued, key=lambda key: key not in device.residents, default=None)

    def _has_slot(self, trial_id: int | None, device: Device) -> bool:
        if trial_id in device.residents:
            return len(device.running) < max(self._slots.counts().get(device, 1), 1)
        # Other people may have taken memory that was free at first.
        least_mb = min(max(self._needs.least_mb(trial_id), LEAST_CLAIM_MB), device.first_mb)
        is_usable = not device.is_resting and device.capacity_mb >= least_mb
        return is_usable and len(device.running) < max(self._slots.counts()[device], 1)

    def _open_device(self, trial_id: int) -> Device | None:
        devices = self._candidates(trial_id)
        return next((device for device in devices if self._can_run(trial_id, device)), None)

    def _can_run(self, trial_id: int, device: Device) -> bool:
        if self._first_in_queue(device) not in (None, trial_id):
            return False
        if not self._slots.free() or not self._has_slot(trial_id, device):
            return False
        others = self._others(trial_id, device)
        if device.fits(self._claim_mb(trial_id, device), others):
            return True
        # If all that are in its way are themselves in the queue, nothing would ever move.
        return not device.running and device.residents.keys() <= self._queue.keys()

    def _admit(self, trial_id: int, device: Device) -> Placement:
        self._queue.pop(trial_id, None)
        claim_mb = self._claim_mb(trial_id, device)
        new = Resident(claim_mb, self._slots.threads(), self._now)
        resident = device.residents.setdefault(trial_id, new)
        resident.is_waiting, resident.claim_mb = False, claim_mb
        resident.is_alone = claim_mb == math.inf and len(device.residents) == 1
        self._homes[trial_id] = device
        device.concurrency.start(trial_id, self._now)
        return Placement(device.gpus, resident.threads, self.cap_mb(trial_id), resident.is_alone)

    def _is_crowded(self, device: Device, leaving: list[int]) -> bool:
        """Whether waiting trials hold memory that the running ones, or the next, will need."""
        staying = {key: each for key, each in device.residents.items() if key not in leaving}
        first = self._first_in_queue(device)
        if first is not None and self._slots.free() and self._has_slot(first, device):
            claim_mb = self._claim_mb(first, device)
            if device.fits(claim_mb, list(device.running.values())):
                staying.pop(first, None)
                return not device.fits(claim_mb, list(staying.values()))
        return bool(device.running) and device.room_mb(list(staying.values())) < -CONTEXT_MB
