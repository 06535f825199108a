"""What the workers on this machine share, whether trials get processes of their own or not."""

from __future__ import annotations

import dataclasses
import time
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

from lightning_hpo.core.errors import ConfigError, SweepError
from lightning_hpo.runtime.messages import (
    Check,
    Checked,
    Ended,
    FindGpus,
    Outcome,
    Verdict,
    Waiting,
)
from lightning_hpo.runtime.placement import FoundGpus, Placement, Usage
from lightning_hpo.workers.base import Handler, Location, Workers
from lightning_hpo.workers.hardware import DeviceRequest, Host, Packer


class MachineWorkers(Workers):
    """Places trials through a packer, which hears all that they say."""

    def __init__(
        self,
        request: DeviceRequest,
        num_workers: int | None,
        memory_limit_mb: float | None,
        host: Host | None = None,
    ) -> None:
        self._request, self._num_workers, self._limit_mb = request, num_workers, memory_limit_mb
        self._host = host or Host.here()
        self._placements: dict[int, Placement] = {}

    @abstractmethod
    def _ask(self, request: FindGpus | Check) -> Any: ...

    @cached_property
    def _packer(self) -> Packer:
        """Made late, so that the sweep can do other things while torch is being imported."""
        request = self._request
        found = FoundGpus() if request.indices == () else self._ask(FindGpus(request.indices))
        if isinstance(found, ConfigError):
            raise found
        if isinstance(found, Ended):
            raise SweepError(f"Looking for GPUs failed. {found.error}")
        groups = request.groups(found)
        self.ranks = len(groups[0]) if groups else request.per_trial or 1
        return Packer(groups, self._host, self.ranks, self._num_workers, self._limit_mb)

    def describe(self) -> str:
        return self._packer.describe()

    def check(self, request: Check) -> Checked | ConfigError | Ended:
        self._packer.tick(time.monotonic())
        answer: Checked | ConfigError | Ended = self._ask(request)
        return answer

    def has_room(self) -> bool:
        return self._packer.has_room()

    def reserve(self, trial_id: int) -> Location | None:
        placement = self._packer.place(trial_id)
        if placement is None:
            return None
        self._placements[trial_id] = placement
        return Location(tuple(gpu.index for gpu in placement.gpus))

    def tend(self, notify: Callable[[str], None]) -> bool:
        has_news = self._packer.tick(time.monotonic())
        for text in self._packer.take_notices():
            notify(text)
        return has_news

    def _pass_on(self, handle: Handler, trial_id: int, message: Any) -> Verdict | None:
        packer = self._packer
        if isinstance(message, Usage):
            packer.observe(trial_id, message, time.monotonic())
            return None
        if isinstance(message, Waiting):
            packer.pause(trial_id, message.usage)
        elif isinstance(message, Ended):
            fault = message.device_fault
            if fault is not None and packer.retry(trial_id, fault, message.usage):
                message = dataclasses.replace(message, outcome=Outcome.DISPLACED)
            packer.remove(trial_id)
            del self._placements[trial_id]
        verdict = handle(trial_id, message)
        return verdict and dataclasses.replace(verdict, memory_mb=packer.cap_mb(trial_id))
