"""Measuring and capping what one process uses. Nothing here starts a device."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from typing import NamedTuple

import psutil
import torch

from lightning_hpo.compat.devices import when_cuda_starts
from lightning_hpo.runtime.accelerators.discovery import free_mb
from lightning_hpo.runtime.placement import MB, Gpu, host_memory_mb

_HOST_METER_SHARE = 0.01  # of the trial's time, at most


class Memory(NamedTuple):
    peak_mb: float = 0.0
    held_mb: float = 0.0
    in_use_mb: float = 0.0  # what is held, less the allocator's cache
    free_mb: float | None = None
    refusals: int = 0


class DeviceMemory:
    """The memory of a trial's device. This base stands for the CPU, which has none of its own."""

    def read(self) -> Memory:
        return Memory()

    def cap(self, memory_mb: float | None) -> None:
        pass

    def free_caches(self) -> None:
        pass


class CudaMemory(DeviceMemory):
    def __init__(self, gpu: Gpu, ordinal: int) -> None:
        self._gpu, self._ordinal = gpu, ordinal
        self._wanted = 1.0  # as a fraction of the device

    def read(self) -> Memory:
        if not torch.cuda.is_initialized():
            return Memory()
        stats = torch.cuda.memory_stats_as_nested_dict(self._ordinal)
        reserved, allocated = stats["reserved_bytes"]["all"], stats["allocated_bytes"]["all"]
        free = None
        with suppress(RuntimeError):  # after some errors, every call to the device fails
            free = free_mb(self._gpu, self._ordinal) if reserved["peak"] else None
        sizes = reserved["peak"] / MB, reserved["current"] / MB, allocated["current"] / MB
        return Memory(*sizes, free, stats["num_ooms"])

    def cap(self, memory_mb: float | None) -> None:
        wanted = min((memory_mb or math.inf) / self._gpu.total_mb, 1.0)
        if wanted != self._wanted:
            self._wanted = wanted
            when_cuda_starts(self._apply_cap)

    def _apply_cap(self) -> None:
        torch.cuda.set_per_process_memory_fraction(self._wanted, self._ordinal)

    def free_caches(self) -> None:
        torch.cuda.empty_cache()


class MpsMemory(DeviceMemory):
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._peak_mb = 0.0  # torch keeps none for MPS
        self._cap_mb: float | None = None

    def read(self) -> Memory:
        held_mb = torch.mps.driver_allocated_memory() / MB
        self._peak_mb = max(self._peak_mb, held_mb)
        in_use_mb = torch.mps.current_allocated_memory() / MB
        return Memory(self._peak_mb, held_mb, in_use_mb, free_mb(self._gpu, 0))

    def cap(self, memory_mb: float | None) -> None:
        if memory_mb != self._cap_mb:
            self._cap_mb = memory_mb
            # Left alone, torch allows 1.7 times the recommended size.
            fraction = min((memory_mb or math.inf) / self._gpu.total_mb, 1.7)
            torch.mps.set_per_process_memory_fraction(fraction)

    def free_caches(self) -> None:
        torch.mps.empty_cache()


class HostMeter:
    """The memory and the cores of this process and its loaders' workers."""

    def __init__(self, seconds_to_first: float = 0.0) -> None:
        self._process = psutil.Process()
        self._began = time.monotonic()
        self._next_reading = self._began + seconds_to_first
        self._reading = (0.0, 1.0)

    def read(self) -> tuple[float, float]:
        """MB and cores. A reading takes milliseconds, so the last one serves for a while."""
        now = time.monotonic()
        if now >= self._next_reading:
            children = self._process.children(recursive=True)
            cores = 1 + self._loader_seconds(children) / max(now - self._began, 1.0)
            self._reading = (host_memory_mb([self._process, *children]), cores)
            self._next_reading = now + (time.monotonic() - now) / _HOST_METER_SHARE
        return self._reading

    def _loader_seconds(self, children: list[psutil.Process]) -> float:
        ended = self._process.cpu_times()
        seconds = ended.children_user + ended.children_system
        for child in children:
            with suppress(psutil.Error):
                times = child.cpu_times()
                seconds += times.user + times.system
        return seconds
