"""Ludwig's names for the local and the cluster executor, with Ludwig's options."""

from __future__ import annotations

from contextlib import AbstractContextManager

from lightning_hpo.assessors import Assessor
from lightning_hpo.core.checks import number
from lightning_hpo.core.text import say
from lightning_hpo.executors.base import Metric
from lightning_hpo.executors.lightning import LightningExecutor
from lightning_hpo.executors.ray import RayExecutor, resource_amount
from lightning_hpo.samplers import HyperoptSampler
from lightning_hpo.sweep.spec import SweepSpec
from lightning_hpo.workers.base import Workers


class ParallelExecutor(LightningExecutor):
    """`LightningExecutor` under Ludwig's name, with the same arguments but for these.

    Args:
        num_workers: Trials at a time.
        epsilon: Changes nothing, since packing keeps its own headroom.
    """

    kind = "parallel"

    def __init__(
        self,
        hyperopt_sampler: HyperoptSampler | None,
        output_feature: str,
        metric: Metric,
        split: str,
        num_workers: int = 2,
        epsilon: float = 0.01,
        assessor: Assessor | str | None = None,
        gpus_per_trial: int | None = None,
        trial_timeout: float | str | None = None,
        disk_limit: float | None = None,
    ) -> None:
        arguments = (hyperopt_sampler, output_feature, metric, split, assessor)
        super().__init__(*arguments, num_workers, gpus_per_trial, trial_timeout, disk_limit)
        self.epsilon = number(epsilon, "epsilon", least=0, most=1)


class FiberExecutor(RayExecutor):
    """`RayExecutor` under Ludwig's name, since Fiber is no longer maintained.

    Args:
        num_workers: Trials at a time.
        num_cpus_per_worker: `cpus_per_trial`, or -1 for its default.
        num_gpus_per_worker: `gpus_per_trial`, or -1 for its default.
        fiber_backend: Any but "local" joins the cluster that this machine is in.
        address: The head's HOST:PORT, or "auto".
    """

    kind = "fiber"

    def __init__(
        self,
        hyperopt_sampler: HyperoptSampler | None,
        output_feature: str,
        metric: Metric,
        split: str,
        num_workers: int = 2,
        num_cpus_per_worker: float = -1,
        num_gpus_per_worker: float = -1,
        fiber_backend: str = "local",
        assessor: Assessor | str | None = None,
        address: str | None = None,
    ) -> None:
        cpus, gpus = (
            None if value == -1 else resource_amount(value, f"num_{name}_per_worker")
            for name, value in (("cpus", num_cpus_per_worker), ("gpus", num_gpus_per_worker))
        )
        if address is None and fiber_backend != "local":
            address = "auto"
        arguments = (hyperopt_sampler, output_feature, metric, split, assessor)
        super().__init__(*arguments, address, num_workers, cpus or None, gpus)
        self.num_cpus_per_worker = num_cpus_per_worker
        self.num_gpus_per_worker = num_gpus_per_worker
        self.fiber_backend = fiber_backend

    def _open_workers(self, spec: SweepSpec) -> AbstractContextManager[Workers]:  # type: ignore[override]
        say("Fiber is no longer maintained, so the fiber executor runs on Ray.")
        return super()._open_workers(spec)
