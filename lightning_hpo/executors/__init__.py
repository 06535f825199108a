"""Running a study's trials: one coordinator, and workers of several kinds."""

from lightning_hpo.executors.base import HyperoptExecutor
from lightning_hpo.executors.lightning import LightningExecutor, SerialExecutor

executor_registry: dict[str, type[HyperoptExecutor]] = {
    "lightning": LightningExecutor,
    "serial": SerialExecutor,
}

__all__ = ["HyperoptExecutor", "LightningExecutor", "SerialExecutor", "executor_registry"]
