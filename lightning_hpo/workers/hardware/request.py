"""Which devices the user asked for, and how many of them each trial takes."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from lightning_hpo.core.checks import integer
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime.placement import FoundGpus, Gpu

Gpus = int | str | Iterable[int | str] | None
_GPU_ACCELERATORS = ("gpu", "cuda", "mps")
USE_THE_CPU = "To run on the CPU, give `--gpus -1` (in Python, `gpus=-1`)."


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
            if indices or accelerator in _GPU_ACCELERATORS:
                raise ConfigError(
                    "is 0, but `gpus` or the Trainer asks for GPUs.", ("gpus_per_trial",)
                )
            indices = ()
        # A share of a GPU is one device to the Trainer.
        stated = math.ceil(gpus_per_trial) if gpus_per_trial else None
        if accelerator not in ("auto", *_GPU_ACCELERATORS):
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
        """The sets of GPUs on which a trial can run; none for the CPU.

        Each GPU that failed its test comes last, in a set of its own, for the `Packer` to name.
        """
        if self.indices == ():
            return []
        self._check(found)
        working = [gpu for gpu in found.gpus if gpu.problem is None]
        size = self.per_trial or len(working) or 1
        if 0 < len(working) < size:
            raise ConfigError(f"Each trial needs {size} GPUs, but the sweep has {len(working)}.")
        if size > 1:  # alike with alike, since a trial has only as much room as its fullest GPU
            working.sort(key=lambda gpu: -gpu.free_mb)
        groups = [tuple(working[at : at + size]) for at in range(0, len(working) - size + 1, size)]
        return groups + [(gpu,) for gpu in found.gpus if gpu.problem is not None]

    def _check(self, found: FoundGpus) -> None:
        if found.problem is not None:
            raise ConfigError(f"CUDA does not start: {found.problem}\n{USE_THE_CPU}")
        missing = [index for index in self.indices or () if index not in found.indices]
        if not missing and (found.gpus or not self.needs_gpu):
            return
        wanted = f"GPU {missing[0]}" if missing else "a GPU"
        seen = "no GPU"
        if found.indices:
            seen = f"only GPU {', '.join(map(str, found.indices))}"
        if "CUDA_VISIBLE_DEVICES" in os.environ:
            seen += f" (CUDA_VISIBLE_DEVICES is {os.environ['CUDA_VISIBLE_DEVICES']!r})"
        raise ConfigError(
            f"asks for {wanted}, but torch sees {seen}. "
            f"GPUs are named by index, from 0. {USE_THE_CPU}",
            tuple(str(self.needs_gpu).split(".")),
        )
