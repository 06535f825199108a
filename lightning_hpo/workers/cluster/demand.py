"""What one trial asks of a cluster."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.workers.hardware import DeviceRequest

Resources = Mapping[str, float]  # of one node, by Ray's names


@dataclass(frozen=True)
class Demand:
    cpus: float
    gpus: float = 0.0
    ranks: int = 1
    needs_cuda: bool = False  # or else GPUs that Ray only counts will do

    @classmethod
    def read(
        cls, request: DeviceRequest, cpus: float | None, gpus: float | None, has_gpus: bool
    ) -> Demand:
        ranks = request.per_trial
        if ranks is None:
            problem = "is -1, but nodes may differ. Give the number of devices for each trial."
            raise ConfigError(problem, ("trainer", "devices"))
        on_gpus = request.needs_gpu or (has_gpus and request.indices is None)
        needs_cuda = request.needs_gpu in ("gpus", "trainer.accelerator")
        return cls(cpus or ranks, (gpus or ranks) if on_gpus else 0.0, ranks, needs_cuda)

    @property
    def threads(self) -> int:
        return max(int(self.cpus / self.ranks), 1)

    def fitting(self, node: Resources) -> int:
        """How many trials the node holds. A share of a GPU cannot span two."""
        most = _times(self.cpus, node.get("CPU", 0))
        if self.gpus >= 1:
            return min(most, _times(self.gpus, node.get("GPU", 0)))
        return min(most, int(node.get("GPU", 0)) * _times(self.gpus, 1)) if self.gpus else most

    def __str__(self) -> str:
        return describe({"CPU": self.cpus, "GPU": self.gpus})


def describe(node: Resources) -> str:
    amounts = {"CPU": node.get("CPU", 0), "GPU": node.get("GPU") or None}
    return " and ".join(
        f"{amount:g} {name}{'' if 0 < amount <= 1 else 's'}"
        for name, amount in amounts.items()
        if amount is not None
    )


def _times(part: float, whole: float) -> int:
    return math.floor(whole / part + 1e-6)
