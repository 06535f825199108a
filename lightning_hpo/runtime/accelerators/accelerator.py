"""A trial's devices, as its own process sees them."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from lightning_hpo.compat.devices import choosing_devices
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.text import counted
from lightning_hpo.runtime.accelerators import driver, faults
from lightning_hpo.runtime.accelerators.meters import (
    CudaMemory,
    DeviceMemory,
    HostMeter,
    MpsMemory,
)
from lightning_hpo.runtime.pinning import pinned
from lightning_hpo.runtime.placement import DeviceFault, Gpu, Usage, device_variables

_GPU_ACCELERATORS = ("auto", "gpu", "cuda", "mps")


class Accelerator:
    """Puts one process of a trial on its devices, and measures it there.

    Args:
        gpus: The trial's GPUs, one for each rank. None of them means the CPU.
        rank: This process's place among the trial's `ranks` processes.
        notify: Takes a sentence for the user. It is given each sentence only once.
        in_caller: Whether this is the user's own process, whose environment must stay as it is.
    """

    def __init__(
        self,
        gpus: Sequence[Gpu],
        rank: int = 0,
        ranks: int = 1,
        notify: Callable[[str], None] = print,
        in_caller: bool = False,
    ) -> None:
        self._gpus, self._rank, self._ranks = tuple(gpus), rank, ranks
        self._notify, self._in_caller = notify, in_caller
        self._notified: set[str] = set()
        self._ordinals = [gpu.ordinal for gpu in gpus] if in_caller else list(range(len(gpus)))
        self._kind = gpus[0].kind if gpus else "cpu"
        self._host = HostMeter(0.0 if gpus else 1.0)  # only packing a GPU needs it at once
        self._asked_mb = 0.0
        self._is_warm = False
        self._memory = DeviceMemory()
        if self._kind == "cuda":
            self._memory = CudaMemory(gpus[rank], self._ordinals[rank])
        elif self._kind == "mps":
            self._memory = MpsMemory(gpus[rank])

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Within this, the user's code gets the trial's devices, whichever it asks for."""
        with ExitStack() as stack:
            if self._in_caller:
                stack.callback(self.cap, None)
            else:
                stack.enter_context(pinned(device_variables(self._gpus), self._notify_once))
            stack.enter_context(choosing_devices(self._choose))
            yield

    def warm_up(self) -> None:
        """Make the CUDA context ahead. torch still reads its settings when the trial starts it."""
        if self._kind == "cuda" and not self._in_caller:
            with pinned(device_variables(self._gpus), self._notify_once):
                driver.create_context(self._rank)
            self._is_warm = True

    def cap(self, memory_mb: float | None) -> None:
        """Limit torch's allocator, from when the trial starts to use the device."""
        self._memory.cap(memory_mb)

    def trainer_options(self, trainer: Mapping[str, Any]) -> dict[str, Any]:
        """The `accelerator` and `devices` to put into a config's `trainer` section."""
        if self._gpus:
            return {"accelerator": self._kind, "devices": self._ordinals}
        accelerator = trainer.get("accelerator") or "auto"
        if accelerator in _GPU_ACCELERATORS:
            accelerator = "cpu"
        return {"accelerator": accelerator, "devices": self._ranks}

    def usage(self, work_done: float) -> Usage:
        """What this process takes now that it has trained on `work_done` batches."""
        seconds = time.monotonic()
        memory = self._memory.read()
        ram_mb, cores = self._host.read()
        return Usage(
            work_done=work_done,
            seconds=seconds,
            peak_mb=max(memory.peak_mb, self._asked_mb),
            held_mb=memory.held_mb,
            free_mb=memory.free_mb,
            ram_mb=ram_mb,
            cores=cores,
            refusals=memory.refusals,
        )

    def free_caches(self) -> None:
        """Give back the device memory that holds no tensor."""
        self._memory.free_caches()

    def diagnose(self, error: BaseException) -> DeviceFault | None:
        """What the device had to do with this error. Call it before the last `usage`."""
        if not self._gpus:
            return None
        fault = faults.classify(error)
        if fault is DeviceFault.OUT_OF_MEMORY:
            self._asked_mb = self._memory.read().in_use_mb + faults.refused_mb(error)
        elif fault is DeviceFault.FORKED and not self._is_warm:
            return None
        elif faults.names_missing_gpu(error):
            self._notify_once(
                f"A trial sees only its own {counted(len(self._gpus), 'GPU')}, numbered from 0. "
                'Let your code use "cuda", and choose the GPUs with `gpus`.'
            )
        return fault

    def _choose(self, accelerator: str, devices: Any) -> tuple[str, Any]:
        """What a Trainer or a Fabric gets in place of the arguments that the user gave it."""
        if accelerator not in _GPU_ACCELERATORS:
            return accelerator, devices
        count = _device_count(devices)
        if not self._gpus and accelerator == "auto":
            return "cpu", count or self._ranks  # no variable hides a Mac's GPU
        if not self._gpus:
            return accelerator, devices
        if count is None:
            return accelerator, self._ordinals if self._in_caller else devices
        if count > len(self._gpus):
            raise ConfigError(
                f"The trial's code asks for devices={devices!r}, but the sweep gives each trial "
                f"{counted(len(self._gpus), 'GPU')}. Set `gpus_per_trial` to {count}."
            )
        chosen = self._ordinals[:count]
        if not self._in_caller and devices in (count, str(count), chosen):
            return accelerator, devices
        if not isinstance(devices, int) and devices != chosen:
            self._notify_once(
                f"The trial's code asks for devices={devices!r}, and gets the GPUs that the sweep "
                "gives each trial. Choose among them with `gpus`."
            )
        # A count where it will do, since Lightning takes no list if it has to use the CPU.
        return accelerator, chosen if self._in_caller else count

    def _notify_once(self, text: str) -> None:
        if text not in self._notified:
            self._notified.add(text)
            self._notify(text)


def _device_count(devices: Any) -> int | None:
    """How many devices Lightning's `devices` asks for. None for as many as there are."""
    if isinstance(devices, str) and "," in devices:
        return len([part for part in devices.split(",") if part.strip()])
    if isinstance(devices, int | str):
        return int(devices) if str(devices).strip().isdecimal() else None
    return None if devices is None else len(devices)
