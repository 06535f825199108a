"""Which errors are a device's doing."""

import pytest
from workstation import described

from lightning_hpo.runtime.accelerators import Accelerator
from lightning_hpo.runtime.placement import DeviceFault

MESSAGES = {
    DeviceFault.OUT_OF_MEMORY: [
        "CUDA error: out of memory",
        "CUDA driver error: out of memory",
        "CUDA_ERROR_OUT_OF_MEMORY",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "cuFFT error: CUFFT_ALLOC_FAILED",
        "Triton Error [CUDA]: out of memory",
        "NCCL error: unhandled cuda error\nLast error:\nCuda failure 2 'out of memory'",
        "ncclUnhandledCudaError: Call to CUDA function failed.\nFailed to CUDA calloc 512 bytes",
        "HIP error: out of memory",
        "miopenStatusAllocFailed",
        "MPS backend out of memory (MPS allocated: 17.9 GB)",
    ],
    DeviceFault.UNUSABLE: [
        "CUDA error: CUDA-capable device(s) is/are busy or unavailable",
        "CUDA error: uncorrectable ECC error encountered",
        "CUDA error: no kernel image is available for execution on the device",
    ],
    None: [
        "CUDA error: device-side assert triggered",
        "CUDA error: an illegal memory access was encountered",
        "CUDA error: initialization error",  # in a process that made its own context
        "out of resource: shared memory, Required: 131072, Hardware limit: 101376",
        "DefaultCPUAllocator: can't allocate memory",
        "Expected all tensors to be on the same device, but found cuda:0 and cpu",
    ],
}


@pytest.mark.parametrize(
    ("message", "fault"), [(each, fault) for fault in MESSAGES for each in MESSAGES[fault]]
)
def test_errors_are_told_apart_also_when_wrapped(message, fault):
    wrapped = ValueError("The model could not be built.")
    wrapped.__cause__ = RuntimeError(message)
    assert Accelerator(described(9000)).diagnose(wrapped) is fault
    assert Accelerator(()).diagnose(wrapped) is None


def test_a_gpu_named_by_its_number_gets_a_hint():
    notices = []
    accelerator = Accelerator(described(9000), notify=notices.append)
    assert accelerator.diagnose(RuntimeError("CUDA error: invalid device ordinal")) is None
    assert notices[0].startswith("A trial sees only its own 1 GPU, numbered from 0.")
