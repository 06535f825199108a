"""Whether a trial that a device has failed gets another try, and with how much memory."""

from __future__ import annotations

import math
from collections import Counter

from lightning_hpo.core.errors import SweepError
from lightning_hpo.runtime.placement import Usage
from lightning_hpo.workers.hardware.device import CONTEXT_MB, LEAST_CLAIM_MB, Device
from lightning_hpo.workers.hardware.needs import Needs
from lightning_hpo.workers.hardware.request import USE_THE_CPU

_MOST_TRIES = 4  # for one trial, where more memory is not the cure
_FAULTS_OF_A_BROKEN_DEVICE = 3
_REST_SECONDS = 2.0  # after a device's first fault; it doubles with each further one
_REMEASURE_SECONDS = 20.0


class Retries:
    """Judges faults. It takes broken devices out of `devices`, and says so in `notices`."""

    def __init__(self, devices: list[Device], needs: Needs, notices: list[str]) -> None:
        self._devices, self._needs, self._notices = devices, needs, notices
        self._tries: Counter[int] = Counter()

    def after_running_short(self, trial_id: int, device: Device, usage: Usage | None) -> bool:
        """False only if the trial is too large for the user's limit, or for any device alone."""
        resident, limit_mb = device.residents[trial_id], self._needs.limit_mb
        largest_mb = max(max(each.first_mb, each.capacity_mb) for each in self._devices)
        if usage is None:  # the process could not be measured
            usage = Usage(free_mb=device.first_mb if resident.is_alone else 0.0)
        had_mb = 0.0 if usage.free_mb is None else usage.held_mb + usage.free_mb
        had_mb = min(had_mb, resident.cap_mb or math.inf)
        was_alone = resident.is_alone
        if usage.peak_mb > min(largest_mb, limit_mb) or had_mb >= min(largest_mb, limit_mb):
            is_too_large = True
        elif was_alone and had_mb < device.first_mb - CONTEXT_MB:  # other people have moved in
            device.capacity_mb = had_mb
            is_too_large = not self._may_try_again(trial_id)
        else:
            is_too_large = was_alone and device.first_mb >= largest_mb - CONTEXT_MB
        if is_too_large:
            self._needs.forget(trial_id)
            return False
        needs_mb = max(usage.peak_mb, had_mb + 1)
        if was_alone and had_mb >= device.first_mb - CONTEXT_MB:
            needs_mb = max(needs_mb, device.first_mb + 1)
        claim_mb = max(1.5 * needs_mb, 2 * resident.claim_mb, LEAST_CLAIM_MB)
        self._needs.ran_short(trial_id, needs_mb, claim_mb if claim_mb < largest_mb else math.inf)
        return True

    def after_device_fault(self, trial_id: int, device: Device, now: float) -> bool:
        """The device rests for a while, and is given up if it fails again and again."""
        # Trials that were there together share one fault.
        if device.residents[trial_id].placed_at > device.failed_at:
            device.faults.append(trial_id)
            device.failed_at, device.is_resting = now, True
        if len(device.faults) >= _FAULTS_OF_A_BROKEN_DEVICE and device in self._devices:
            self._devices.remove(device)
            problem = f"{device} has failed {len(device.faults)} times in a row"
            if not self._devices:
                raise SweepError(
                    f"{problem}, and there is no other. The output of trial {trial_id} has the "
                    f"error. Resume the sweep once the GPU works. {USE_THE_CPU}"
                )
            self._notices.append(f"{problem}, and is left out from now on.")
            return True
        # Only a device that trains other trials in between can point to this one.
        return len(device.faults) > 1 or self._may_try_again(trial_id)

    def tick(self, now: float) -> None:
        for device in self._devices:
            if now >= device.failed_at + _REST_SECONDS * 2 ** (len(device.faults) - 1):
                device.is_resting = False
            # Only a trial can tell that other people have left.
            if not device.running and now >= device.measured_at + _REMEASURE_SECONDS:
                device.capacity_mb = max(device.capacity_mb, device.first_mb)

    def _may_try_again(self, trial_id: int) -> bool:
        self._tries[trial_id] += 1
        return self._tries[trial_id] < _MOST_TRIES
