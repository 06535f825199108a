"""Which GPUs there are, and whether they work."""

from __future__ import annotations

import dataclasses
import os
from contextlib import suppress

import psutil
import pynvml
import torch

from lightning_hpo.compat.devices import is_in_bad_fork
from lightning_hpo.runtime.accelerators import driver
from lightning_hpo.runtime.placement import MB, FoundGpus, Gpu


def find_gpus(indices: tuple[int, ...] | None) -> FoundGpus:
    """Describe and test the GPUs of these indices, or all. Call it in a throw-away process."""
    if torch.backends.mps.is_available():
        return FoundGpus((_apple_gpu(),), (0,))
    if not torch.cuda.device_count():
        return FoundGpus()
    try:
        torch.cuda.init()
        gpus = [_describe(ordinal) for ordinal in range(torch.cuda.device_count())]
    except RuntimeError as error:
        return FoundGpus(problem=_first_line(error))
    gpus.sort(key=lambda gpu: gpu.index)
    wanted = [_test(gpu) for gpu in gpus if indices is None or gpu.index in indices]
    return FoundGpus(tuple(wanted), tuple(gpu.index for gpu in gpus))


def is_fork_unsafe() -> bool:
    """Whether this process has started a GPU's driver, which its forks could then not use."""
    if driver.is_started():
        return True
    # torch marks a fork as bad after calls that leave `is_initialized()` False.
    pid = os.fork()
    if pid == 0:
        status = 1
        try:
            status = int(is_in_bad_fork())
        finally:
            os._exit(status)
    return os.waitpid(pid, 0)[1] != 0


def _apple_gpu() -> Gpu:
    total_mb = torch.mps.recommended_max_memory() / MB
    free_mb = min(psutil.virtual_memory().available / MB, total_mb)
    return Gpu(0, "Apple MPS", total_mb, free_mb, kind="mps", is_unified=True)


def _inherited_names() -> list[str]:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if torch.version.hip:
        listed = os.environ.get("HIP_VISIBLE_DEVICES", listed)
    return [name.strip() for name in listed.split(",")] if listed else []


def _describe(ordinal: int) -> Gpu:
    properties = torch.cuda.get_device_properties(ordinal)
    inherited = _inherited_names()
    gpu = Gpu(
        index=ordinal,
        name=properties.name,
        total_mb=properties.total_memory / MB,
        free_mb=0.0,
        uuid=inherited[ordinal] if inherited else str(ordinal),
        ordinal=ordinal,
        is_unified=bool(properties.is_integrated),
    )
    # NVML does not know AMD's cards, or MIG instances by this name. They keep their numbers.
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        uuid = f"GPU-{properties.uuid}"
        handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        if not gpu.uuid.startswith("MIG-"):
            index = ordinal if inherited else pynvml.nvmlDeviceGetIndex(handle)
            gpu = dataclasses.replace(gpu, index=index, uuid=uuid)
        mode = pynvml.nvmlDeviceGetComputeMode(handle)
        gpu = dataclasses.replace(gpu, is_exclusive=mode != pynvml.NVML_COMPUTEMODE_DEFAULT)
    return gpu


def _test(gpu: Gpu) -> Gpu:
    """Run a kernel, since torch also lists cards that it was not built for."""
    try:
        torch.ones(1, device=torch.device("cuda", gpu.ordinal)).add_(1).cpu()
        torch.cuda.empty_cache()
        return dataclasses.replace(gpu, free_mb=free_mb(gpu, gpu.ordinal))
    except RuntimeError as error:
        return dataclasses.replace(gpu, problem=_first_line(error))


def free_mb(gpu: Gpu, ordinal: int) -> float:
    """What could still be allocated on the GPU that this process knows by `ordinal`."""
    if gpu.is_unified:  # the driver's figure leaves out the page cache, which would give way
        return min(psutil.virtual_memory().available / MB, gpu.total_mb)
    return torch.cuda.mem_get_info(ordinal)[0] / MB


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
