"""The executors whose workers are on this machine."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager, closing

from lightning_hpo.assessors import Assessor
from lightning_hpo.core.checks import integer, keyword
from lightning_hpo.executors.base import Metric
from lightning_hpo.executors.coordinated import CoordinatedExecutor
from lightning_hpo.samplers import HyperoptSampler
from lightning_hpo.sweep.spec import SweepSpec
from lightning_hpo.workers.base import Workers
from lightning_hpo.workers.local import LocalWorkers
from lightning_hpo.workers.serial import SerialWorkers


class SerialExecutor(CoordinatedExecutor):
    """Trains one trial at a time in this process, with its output on the terminal. None pauses.

    The first four arguments are those of `HyperoptExecutor`.

    Args:
        assessor: Stops trials. With a sampler and no assessor, all train to their end.
        disk_limit: MB for checkpoints. By default a quarter of the free space.
    """

    kind = "serial"
    num_workers = 1

    def _open_workers(self, spec: SweepSpec) -> AbstractContextManager[Workers]:
        return closing(SerialWorkers(spec.job, spec.devices, spec.gpu_memory_limit))


class LightningExecutor(CoordinatedExecutor):
    """Trains several trials at a time, each in a fresh process on this machine.

    The first four arguments are those of `HyperoptExecutor`.

    Args:
        assessor: Stops or pauses trials. With a sampler and no assessor, all train to their end.
        num_workers: Trials at a time, in all. By default, as many as the machine can keep busy.
        gpus_per_trial: Above 1, each trial runs DDP.
        trial_timeout: Seconds, or text such as "2h", after which a trial fails.
        disk_limit: MB for checkpoints. By default a quarter of the free space.
        start_method: "fork" (the default on Linux) or "spawn".
    """

    kind = "lightning"

    def __init__(
        self,
        hyperopt_sampler: HyperoptSampler | None,
        output_feature: str,
        metric: Metric,
        split: str,
        assessor: Assessor | str | None = None,
        num_workers: int | None = None,
        gpus_per_trial: int | None = None,
        trial_timeout: float | str | None = None,
        disk_limit: float | None = None,
        start_method: str | None = None,
    ) -> None:
        super().__init__(hyperopt_sampler, output_feature, metric, split, assessor, disk_limit)
        self._take_worker_options(num_workers, trial_timeout)
        if gpus_per_trial is not None:
            self.gpus_per_trial = integer(gpus_per_trial, "gpus_per_trial", least=1)
        methods = ("fork", "spawn") if sys.platform == "linux" else ("spawn",)
        self.start_method = keyword(start_method or methods[0], methods, "start_method")

    def _open_workers(self, spec: SweepSpec) -> AbstractContextManager[Workers]:
        limits = (self.num_workers, spec.gpu_memory_limit)
        return closing(LocalWorkers(spec.job, self.start_method, spec.devices, *limits))
