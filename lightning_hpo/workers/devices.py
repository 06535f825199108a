"""Which devices the user asked for, and how many of them each trial takes."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from lightning_hpo.core.checks import integer
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime.messages import FoundGpus, Gpu

Gpus = int | str | Iterable[int | str] | None


def parse_gpus(gpus: Gpus) -> tuple[int, ...] | None:
    """Indices as in Ludwig: none for -1, which is the CPU, and None for all that are visible."""
    if gpus is None:
        return None
    if isinstance(gpus, str):
        gpus = [part for part in gpus.split(",") if part.strip()]
    items = list(gpus) if isinstance(gpus, Iterable) else [gpus]
    indices = tuple(dict.fromkeys(integer(item, "gpus", least=-1) for item in items))
    if -1 in indices and len(indices) > 1:
        raise ConfigError("-1 means the CPU alone, and cannot go with GPU indices.", ("gpus",))
    return () if indices == (-1,) else indices


def visible_devices_for(indices: Iterable[int], inherited: str | None) -> str:
    """A child's CUDA_VISIBLE_DEVICES replaces its parent's, so it needs the parent's own tokens."""
    if inherited is None:
        return ",".join(map(str, indices))
    tokens = inherited.split(",")
    return ",".join(tokens[index].strip() for index in indices)


@dataclass(frozen=True)
class DeviceRequest:
    indices: tuple[int, ...] | None
    per_trial: int | None  # None for all of them
    needs_gpu: str | None  # the key that rules out the CPU

    @classmethod
    def read(
        cls, gpus: Gpus, gpus_per_trial: float | None, trainer: Mapping[str, Any]
    ) -> DeviceRequest:
        indices = parse_gpus(gpus)
        accelerator = trainer.get("accelerator") or "auto"
        if gpus_per_trial == 0:
            if indices or accelerator in ("gpu", "cuda"):
                raise ConfigError(
                    "is 0, but `gpus` or the Trainer asks for GPUs.", ("gpus_per_trial",)
                )
            indices = ()
        # A share of a GPU is one device to the Trainer.
        stated = math.ceil(gpus_per_trial) if gpus_per_trial else None
        if accelerator not in ("auto", "gpu", "cuda"):
            if indices:
                problem = f"is {accelerator!r}, but `gpus` asks for GPUs. Remove one of them."
                raise ConfigError(problem, ("trainer", "accelerator"))
            indices = ()
        devices = trainer.get("devices")
        per_trial: int | None = stated or 1
        if devices in (-1, "-1"):
            per_trial = None
        elif isinstance(devices, list) or "," in str(devices):
            listed = parse_gpus(devices)
            indices, per_trial = listed if indices is None else indices, len(listed or ())
        elif devices not in (None, "auto"):
            per_trial = integer(devices, "trainer.devices", least=1)
        if stated not in (None, per_trial):
            problem = f"is {devices!r}, but gpus_per_trial is {gpus_per_trial}. Keep one of them."
            raise ConfigError(problem, ("trainer", "devices"))
        needs_gpu = None
        if indices:
            needs_gpu = "gpus"
        elif indices is None and accelerator != "auto":
            needs_gpu = "trainer.accelerator"
        elif indices is None and gpus_per_trial:
            needs_gpu = "gpus_per_trial"
        return cls(indices, per_trial, needs_gpu)

    def groups(self, found: FoundGpus) -> list[tuple[Gpu, ...]]:
        """The sets of GPUs on which a trial can run; none for the CPU."""
        missing = [index for index in self.indices or () if index >= found.count]
        if missing or (self.needs_gpu and not found.gpus):
            wanted = f"GPU {missing[0]}" if missing else "a GPU"
            seen = f"only GPUs 0 to {found.count - 1}" if found.count else "no CUDA device"
            seen = "only GPU 0" if found.count == 1 else seen
            if "CUDA_VISIBLE_DEVICES" in os.environ:
                seen += f" (CUDA_VISIBLE_DEVICES is {os.environ['CUDA_VISIBLE_DEVICES']!r})"
            raise ConfigError(
                f"asks for {wanted}, but torch sees {seen}. "
                "GPUs are named by index, from 0; `gpus` -1 runs on the CPU.",
                tuple(str(self.needs_gpu).split(".")),
            )
        size = self.per_trial or len(found.gpus) or 1
        if 0 < len(found.gpus) < size:
            raise ConfigError(f"Each trial needs {size} GPUs, but the sweep has {len(found.gpus)}.")
        # Alike with alike, since a trial has only as much room as its fullest GPU.
        gpus = found.gpus if size == 1 else sorted(found.gpus, key=lambda gpu: -gpu.free_mb)
        return [tuple(gpus[at : at + size]) for at in range(0, len(gpus) - size + 1, size)]


@dataclass(frozen=True)
class Host:
    cores: int
    free_ram_mb: float
    most_threads: float = math.inf  # for each process

    @classmethod
    def here(cls) -> Host:
        """What SLURM or a container leaves us, which may be less than the machine has."""
        process = psutil.Process()
        cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
        with suppress(OSError, ValueError):  # "max" where there is no quota
            quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
            cores = min(cores or 1, math.ceil(int(quota) / int(period)))
        threads = os.environ.get("OMP_NUM_THREADS", "")
        most_threads = (threads.isdecimal() and int(threads)) or math.inf
        return cls(cores or 1, psutil.virtual_memory().available / 2**20, most_threads)
