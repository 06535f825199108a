"""NVIDIA's driver, called directly, so that torch does not count CUDA as started."""

from __future__ import annotations

import ctypes
import os
import sys

import torch

_NOT_INITIALIZED = 3  # CUDA_ERROR_NOT_INITIALIZED


def _load() -> ctypes.CDLL | None:
    if torch.version.cuda is None:
        return None
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def create_context(ordinal: int) -> None:
    """Make the context that torch will use. If that fails, torch meets the error and raises it."""
    # Older releases of torch set this as they start CUDA, or every kernel is loaded into the GPU.
    os.environ.setdefault("CUDA_MODULE_LOADING", "LAZY")
    driver = _load()
    device, context = ctypes.c_int(), ctypes.c_void_p()
    if driver and driver.cuInit(0) == 0 and driver.cuDeviceGet(ctypes.byref(device), ordinal) == 0:
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)


def is_started() -> bool:
    """Whether any library has initialised the driver in this process. Asking does not."""
    driver = _load()
    if driver is None:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _NOT_INITIALIZED)
