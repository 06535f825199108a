"""GPUs, from inside a process that may start CUDA. The sweep's own process never does."""

from lightning_hpo.runtime.accelerators.accelerator import Accelerator
from lightning_hpo.runtime.accelerators.discovery import find_gpus, is_fork_unsafe
from lightning_hpo.runtime.accelerators.steps import after_each_step

__all__ = ["Accelerator", "after_each_step", "find_gpus", "is_fork_unsafe"]
