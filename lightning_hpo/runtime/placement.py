"""Where a trial runs, and what it uses there. This module does not import torch."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

import psutil

MB = 2**20
DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
USAGE_SECONDS = 0.2  # how often a training trial should send its `Usage`


@dataclass(frozen=True)
class Gpu:
    """One GPU, as it was when the sweep began.

    Attributes:
        index: As nvidia-smi numbers it, or its position in an inherited CUDA_VISIBLE_DEVICES.
        free_mb: What one process could allocate, besides its context.
        uuid: Its name in CUDA_VISIBLE_DEVICES. A number where the driver gives no UUID.
        ordinal: Its number in torch, for a process with the sweep's own environment.
        is_exclusive: Whether its compute mode allows only one process at a time.
        is_unified: Whether its memory is the host's.
        problem: Why it cannot be used, if it cannot.
    """

    index: int
    name: str
    total_mb: float
    free_mb: float
    uuid: str = ""
    ordinal: int = 0
    kind: Literal["cuda", "mps"] = "cuda"
    is_exclusive: bool = False
    is_unified: bool = False
    problem: str | None = None

    def __str__(self) -> str:
        return f"GPU {self.index} ({self.name})"


@dataclass(frozen=True)
class FoundGpus:
    """The GPUs that were asked for, the indices of all, and why the driver failed, if it did."""

    gpus: tuple[Gpu, ...] = ()
    indices: tuple[int, ...] = ()
    problem: str | None = None


@dataclass(frozen=True)
class Placement:
    """Where a trial runs.

    Attributes:
        gpus: None of them means the CPU.
        threads: For each rank.
        memory_mb: Its cap on each GPU.
        is_alone: Whether it needs all of its GPUs, so that no spare may hold a context there.
    """

    gpus: tuple[Gpu, ...] = ()
    threads: int = 1
    memory_mb: float | None = None
    is_alone: bool = False


@dataclass(frozen=True)
class Usage:
    """What one process of a trial has done, and what it takes.

    Attributes:
        work_done: Batches so far, or any other count that grows evenly with training.
        seconds: When that was, on a clock of the process's own.
        peak_mb: The most device memory that it has held, or has asked for in vain.
        held_mb: The device memory that it holds now, besides its context.
        free_mb: What is free on its device. None until it has used the device.
        ram_mb: Its host memory, with that of its loaders' workers.
        cores: One for itself, and what its loaders' workers keep busy.
        refusals: How often torch has refused it device memory. Its code may have caught that.
    """

    work_done: float = 0.0
    seconds: float = 0.0
    peak_mb: float = 0.0
    held_mb: float = 0.0
    free_mb: float | None = None
    ram_mb: float = 0.0
    cores: float = 1.0
    refusals: int = 0


class DeviceFault(Enum):
    """An error for which a trial deserves another try."""

    OUT_OF_MEMORY = auto()
    UNUSABLE = auto()  # the device is busy, broken or gone
    FORKED = auto()  # its code forked, and the fork could not use the context that we made ahead


def device_variables(gpus: Sequence[Gpu]) -> dict[str, str]:
    """The environment in which a process sees these GPUs and no others."""
    names = ",".join(gpu.uuid for gpu in gpus if gpu.kind == "cuda")
    return dict.fromkeys(DEVICE_VARIABLES, names)


def host_memory_mb(processes: Sequence[psutil.Process]) -> float:
    """Their memory in all. On Linux, pages that forks share are counted only once."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
    return total / MB
