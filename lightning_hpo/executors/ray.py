"""The executor whose workers are on a Ray cluster."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator
from contextlib import closing, contextmanager

from lightning_hpo.assessors import Assessor
from lightning_hpo.core.checks import number
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.executors.base import Metric
from lightning_hpo.executors.coordinated import CoordinatedExecutor
from lightning_hpo.samplers import HyperoptSampler
from lightning_hpo.sweep.spec import SweepSpec
from lightning_hpo.workers.base import Workers
from lightning_hpo.workers.cluster.demand import Demand
from lightning_hpo.workers.cluster.pool import SlotPool
from lightning_hpo.workers.cluster.workers import RayWorkers

_LEAST_SHARE = 0.001


class RayExecutor(CoordinatedExecutor):
    """Trains on the nodes of a Ray cluster, which need share no file system.

    The first four arguments are those of `HyperoptExecutor`.

    Args:
        assessor: Stops or pauses trials. With a sampler and no assessor, all train to their end.
        address: The head's HOST:PORT, or "auto". Without one, a private Ray is started here.
        num_workers: Trials at a time, in all. By default, as many as the nodes hold.
        cpus_per_trial: By default one for each of a trial's processes.
        gpus_per_trial: A share of one GPU, or a whole number. By default 1 if there are any.
        trial_timeout: Seconds, or text such as "2h", after which a trial fails.
        disk_limit: MB for checkpoints. By default a quarter of the free space.
    """

    kind = "ray"

    def __init__(
        self,
        hyperopt_sampler: HyperoptSampler | None,
        output_feature: str,
        metric: Metric,
        split: str,
        assessor: Assessor | str | None = None,
        address: str | None = None,
        num_workers: int | None = None,
        cpus_per_trial: float | None = None,
        gpus_per_trial: float | None = None,
        trial_timeout: float | str | None = None,
        disk_limit: float | None = None,
    ) -> None:
        super().__init__(hyperopt_sampler, output_feature, metric, split, assessor, disk_limit)
        if not isinstance(address, str | None):
            raise ConfigError(f"expected HOST:PORT or auto, got {address!r}.", ("address",))
        self.address, self.cpus_per_trial = address, None
        self._take_worker_options(num_workers, trial_timeout)
        if cpus_per_trial is not None:
            self.cpus_per_trial = resource_amount(cpus_per_trial, "cpus_per_trial", _LEAST_SHARE)
        if gpus_per_trial is not None:
            self.gpus_per_trial = resource_amount(gpus_per_trial, "gpus_per_trial")

    @contextmanager
    def _open_workers(self, spec: SweepSpec) -> Iterator[Workers]:
        if importlib.util.find_spec("ray") is None:
            problem = f'{self.kind} needs Ray, which is an extra: pip install ".[ray]"'
            raise ConfigError(problem, ("hyperopt", "executor"))
        from lightning_hpo.workers.cluster import client, connection, nodes

        with connection.connected(self.address, spec.devices.indices) as is_ours:
            has_gpus = any(node.get("GPU") for node in nodes.alive())
            demand = Demand.read(spec.devices, self.cpus_per_trial, self.gpus_per_trial, has_gpus)
            nodes.require_room(demand, is_fixed=is_ours)
            actors = client.Actors(spec.job, demand, spec.gpu_memory_limit)
            pool = SlotPool(actors, demand, self.num_workers)
            with closing(RayWorkers(pool, demand.ranks)) as workers:
                yield workers


def resource_amount(value: float, key: str, least: float = 0) -> float:
    """Ray takes a share of one, or a whole number."""
    amount = number(value, key, least)
    if 0 < amount < _LEAST_SHARE or (amount > 1 and not amount.is_integer()):
        problem = f"must be a share from {_LEAST_SHARE} to 1, or a whole number, got {value!r}."
        raise ConfigError(problem, (key,))
    return int(amount) if amount.is_integer() else amount
