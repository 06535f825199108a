"""What the trials so far have needed, and so what the next will."""

from __future__ import annotations

import math
from statistics import median

from lightning_hpo.runtime.placement import Usage
from lightning_hpo.workers.hardware.device import LEAST_CLAIM_MB, PEAK_MARGIN

_TRIALS_REMEMBERED = 32


class Needs:
    """Device memory, host memory and cores, learnt from recent trials.

    Args:
        limit_mb: The most device memory that the user allows a trial.
    """

    def __init__(self, limit_mb: float) -> None:
        self.limit_mb = limit_mb
        self._peaks: dict[int, float] = {}
        self._usages: dict[int, Usage] = {}
        self._retry_claims: dict[int | None, float] = {}

    def observe(self, trial_id: int, usage: Usage) -> None:
        self._usages[trial_id] = usage
        if len(self._usages) > _TRIALS_REMEMBERED:
            del self._usages[next(iter(self._usages))]
        self._peaks[trial_id] = max(self._peaks.get(trial_id, 0.0), usage.peak_mb)

    def ran_short(self, trial_id: int, needs_mb: float, claim_mb: float) -> None:
        """The trial needs at least `needs_mb`, and is to have `claim_mb` from now on."""
        self._peaks[trial_id] = max(self._peaks.get(trial_id, 0.0), needs_mb)
        self._retry_claims[trial_id] = claim_mb

    def forget(self, trial_id: int) -> None:
        """A trial that fits nowhere says nothing about those that do."""
        self._peaks.pop(trial_id, None)

    def least_mb(self, trial_id: int | None) -> float:
        """A device with less is of no use to this trial, or to most new trials."""
        if trial_id in self._peaks:
            return self._peaks[trial_id]
        return median(self._recent_peaks() or [0.0])

    def claim_mb(self, trial_id: int | None) -> float | None:
        """The device memory to keep for a trial. None while no trial has been measured."""
        if self.limit_mb < math.inf:
            return max(self.limit_mb, self._retry_claims.get(trial_id, 0.0))
        if trial_id in self._peaks:
            peak_mb = self._peaks[trial_id]
            return max(PEAK_MARGIN * peak_mb, self._retry_claims.get(trial_id, LEAST_CLAIM_MB))
        # The largest quarter of trials may need a retry. They should not keep a GPU empty.
        peaks = sorted(self._recent_peaks())
        return max(PEAK_MARGIN * peaks[len(peaks) * 3 // 4], LEAST_CLAIM_MB) if peaks else None

    @property
    def cores(self) -> float:
        return median([usage.cores for usage in self._usages.values()] or [1.0])

    @property
    def ram_mb(self) -> float:
        return max((usage.ram_mb for usage in self._usages.values()), default=0.0)

    def _recent_peaks(self) -> list[float]:
        return list(self._peaks.values())[-_TRIALS_REMEMBERED:]
