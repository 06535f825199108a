"""The executor interface, as Ludwig has it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from lightning_hpo.goal import loss_sign
from lightning_hpo.samplers import HyperoptSampler


class HyperoptExecutor(ABC):
    """Trains and scores what a sampler proposes. A subclass supplies `execute`."""

    def __init__(
        self, hyperopt_sampler: HyperoptSampler, output_feature: str, metric: str, split: str
    ) -> None:
        self.hyperopt_sampler = hyperopt_sampler
        self.output_feature = output_feature
        self.metric = metric
        self.split = split

    @abstractmethod
    def execute(self, config: Mapping[str, Any], **kwargs: Any) -> list[dict[str, Any]]:
        """One dict for each trial, best first, with its `parameters` and `metric_score`."""

    def sort_hyperopt_results(self, results: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        """Best first, with ties in the given order and missing scores last."""
        sign = loss_sign(self.hyperopt_sampler.goal)

        def loss(result: dict[str, Any]) -> float:
            score = result["metric_score"]
            return math.inf if score is None or not math.isfinite(score) else sign * score

        return sorted(results, key=loss)
