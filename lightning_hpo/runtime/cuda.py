"""Finding, capping and measuring GPUs. Only workers call this, since it initialises CUDA."""

from __future__ import annotations

import time
from contextlib import suppress

import psutil
import torch

from lightning_hpo.runtime.messages import FoundGpus, Gpu, Usage

MB = 2**20


def find_gpus(indices: tuple[int, ...] | None) -> FoundGpus:
    count = torch.cuda.device_count()
    wanted = range(count) if indices is None else [index for index in indices if index < count]
    return FoundGpus(count, [_describe(index) for index in wanted])


def _describe(index: int) -> Gpu:
    properties = torch.cuda.get_device_properties(index)
    try:
        free, _ = torch.cuda.mem_get_info(index)
    except RuntimeError:  # too full for a context, or held exclusively by someone else
        free = 0
    return Gpu(index, properties.name, properties.total_memory / MB, free / MB)


def is_out_of_memory(error: BaseException) -> bool:
    # cuBLAS, cuDNN and the driver allocate outside torch's allocator, and raise plain errors.
    signs = ("CUDA error: out of memory", "_STATUS_ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or any(s in str(error) for s in signs)


class Meter:
    """Caps and measures one process's use of one device."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._process = psutil.Process()
        self._began = time.monotonic()

    def begin(self, memory_mb: float | None) -> None:
        torch.cuda.set_device(self._device)
        torch.cuda.reset_peak_memory_stats(self._device)
        self.cap(memory_mb)
        self._began, self._loader_seconds_before = time.monotonic(), self._loader_seconds()

    def cap(self, memory_mb: float | None) -> None:
        total_mb = torch.cuda.get_device_properties(self._device).total_memory / MB
        fraction = 1.0 if memory_mb is None else min(memory_mb / total_mb, 1.0)
        torch.cuda.set_per_process_memory_fraction(fraction, self._device)

    def release(self) -> None:
        torch.cuda.empty_cache()

    def held_mb(self) -> float:
        return torch.cuda.memory_allocated(self._device) / MB

    def read(self) -> Usage:
        loading = self._loader_seconds() - self._loader_seconds_before
        return Usage(
            peak_mb=torch.cuda.max_memory_reserved(self._device) / MB,
            held_mb=torch.cuda.memory_reserved(self._device) / MB,
            free_mb=torch.cuda.mem_get_info(self._device)[0] / MB,
            utilization=self._utilization(),
            cores=1 + max(loading, 0.0) / (time.monotonic() - self._began),
            ram_mb=self._process.memory_info().rss / MB,
        )

    def _utilization(self) -> float | None:
        try:
            return torch.cuda.utilization(self._device) / 100
        except Exception:  # NVML has no figure for MIG devices, and its errors share no base here
            return None

    def _loader_seconds(self) -> float:
        """The CPU time of DataLoader workers, ended or running."""
        times = self._process.cpu_times()
        seconds = times.children_user + times.children_system
        for child in self._process.children():
            with suppress(psutil.Error):
                seconds += sum(child.cpu_times()[:2])
        return seconds
