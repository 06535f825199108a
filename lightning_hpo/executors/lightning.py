"""The executors whose workers are on this machine."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

from lightning_hpo.assessors import Assessor
from lightning_hpo.core.checks import integer, keyword
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.executors.base import Metric
from lightning_hpo.executors.coordinated import CoordinatedExecutor
from lightning_hpo.runtime.messages import Job
from lightning_hpo.samplers import HyperoptSampler
from lightning_hpo.workers import preflight
from lightning_hpo.workers.base import InlineWorkers, WorkersHere
from lightning_hpo.workers.devices import DeviceRequest, Host
from lightning_hpo.workers.local import LocalWorkers
from lightning_hpo.workers.packing import Packer
from lightning_hpo.workers.pool import LocalPool, Pool


def _local_pool(
    workers: WorkersHere,
    job: Job,
    request: DeviceRequest,
    count: int | None,
    limit_mb: float | None,
) -> Pool:
    groups = request.groups(preflight.find_gpus(workers, job, request.indices))
    ranks = len(groups[0]) if groups else request.per_trial or 1
    return LocalPool(workers, Packer(groups, Host.here(), ranks, count, limit_mb), job, ranks)


class SerialExecutor(CoordinatedExecutor):
    """Trains one trial at a time in this process, with its output on the terminal."""

    kind = "serial"
    num_workers = 1

    @contextmanager
    def _open_pool(
        self, job: Job, request: DeviceRequest, gpu_memory_limit: float | None
    ) -> Iterator[Pool]:
        if "command" in job.config:
            problem = "a command needs a process of its own. Use {type: lightning, num_workers: 1}."
            raise ConfigError(problem, ("hyperopt", "executor"))
        with closing(InlineWorkers()) as workers:
            pool = _local_pool(workers, job, request, 1, gpu_memory_limit)
            if pool.ranks > 1:
                problem = "the serial executor trains on one device. Use the lightning executor."
                raise ConfigError(problem, ("trainer", "devices"))
            yield pool


class LightningExecutor(CoordinatedExecutor):
    """Trains several trials at a time, in warm worker processes on this machine.

    Args:
        assessor: Stops or pauses trials. With a sampler and no assessor, all train to their end.
        num_workers: Trials at a time, in all. By default, as many as the machine can keep busy.
        gpus_per_trial: Above 1, each trial runs DDP.
        trial_timeout: Seconds, or text such as "2h", after which a trial fails.
        disk_limit: MB for paused trials' checkpoints. By default a quarter of the free space.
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

    @contextmanager
    def _open_pool(
        self, job: Job, request: DeviceRequest, gpu_memory_limit: float | None
    ) -> Iterator[Pool]:
        with closing(LocalWorkers(self.start_method)) as workers:
            yield _local_pool(workers, job, request, self.num_workers, gpu_memory_limit)
