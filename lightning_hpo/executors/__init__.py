"""Running a study's trials: one coordinator, and workers of several kinds."""

from lightning_hpo.executors.base import HyperoptExecutor
from lightning_hpo.executors.lightning import LightningExecutor, SerialExecutor
from lightning_hpo.executors.ludwig_names import FiberExecutor, ParallelExecutor
from lightning_hpo.executors.ray import RayExecutor

executor_registry: dict[str, type[HyperoptExecutor]] = {
    "fiber": FiberExecutor,
    "lightning": LightningExecutor,
    "parallel": ParallelExecutor,
    "ray": RayExecutor,
    "serial": SerialExecutor,
}

__all__ = [
    "FiberExecutor",
    "HyperoptExecutor",
    "LightningExecutor",
    "ParallelExecutor",
    "RayExecutor",
    "SerialExecutor",
    "executor_registry",
]
