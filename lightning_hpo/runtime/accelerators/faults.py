"""Tells a device's errors from a trial's own. The libraries differ only in their messages."""

from __future__ import annotations

import re
from collections.abc import Iterator

import torch

from lightning_hpo.runtime.placement import DeviceFault

_SIGNS = {
    DeviceFault.OUT_OF_MEMORY: re.compile(
        r"(cuda|hip|mps|nccl|triton)[^\n]*out.?of.?memory"
        r"|cudaErrorMemoryAllocation"
        r"|\b(cu|hip|roc|miopen)\w+(_ALLOC_FAILED|_ALLOCATION_FAILED|AllocFailed)"
        r"|Failed to CUDA (c|m)alloc"  # NCCL
        r"|Out of memory allocating [\d,]+ bytes",  # CuPy
        re.IGNORECASE,
    ),
    # Not failed assertions or illegal accesses, which are the doing of the trial's own kernels.
    DeviceFault.UNUSABLE: re.compile(
        r"busy or unavailable|no kernel image is available|uncorrectable (ECC|NVLink) error"
        r"|no (CUDA|ROCm)-capable device is detected|No (CUDA|HIP) GPUs are available"
        r"|CUDA (error: )?unknown error|GPU is lost"
        r"|the launch timed out and was terminated"
    ),
    DeviceFault.FORKED: re.compile("error: initialization error|driver initialization failed"),
}
_REFUSED = re.compile(r"Tried to allocate ([\d.]+) ([KMG])i?B")
_UNIT_MB = {"K": 1 / 1024, "M": 1, "G": 1024}


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error and its stated causes. One that was merely being handled is not a cause."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def classify(error: BaseException) -> DeviceFault | None:
    for each in _chain(error):
        if isinstance(each, torch.OutOfMemoryError):
            return DeviceFault.OUT_OF_MEMORY
        for fault, signs in _SIGNS.items():
            if signs.search(str(each)):
                return fault
    return None


def names_missing_gpu(error: BaseException) -> bool:
    return any("invalid device ordinal" in str(each) for each in _chain(error))


def refused_mb(error: BaseException) -> float:
    """The size of the allocation that failed, or 0 if the error does not say."""
    for each in _chain(error):
        match = _REFUSED.search(str(each))
        if match:
            return float(match[1]) * _UNIT_MB[match[2]]
    return 0.0
