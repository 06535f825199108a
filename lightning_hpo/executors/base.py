"""The executor interface, as Ludwig has it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lightning_hpo.core.checks import suggest
from lightning_hpo.core.goal import loss_sign
from lightning_hpo.core.metrics import logged_names, parse_split, split_and_rest
from lightning_hpo.samplers import HyperoptSampler

Metric = str | Sequence[str]  # a list names several, each with its goal
Stats = Mapping[str, Any]


class HyperoptExecutor(ABC):
    """Trains and scores what a sampler proposes. A subclass supplies `execute`.

    Args:
        hyperopt_sampler: Proposes the configurations. Our own executors take None for the
            default search.
        output_feature: Ludwig's; "combined" for a model with one output.
        metric: The name under which the model logs the score.
        split: "validation", "train" or "test".
    """

    def __init__(
        self, hyperopt_sampler: HyperoptSampler, output_feature: str, metric: str, split: str
    ) -> None:
        self.hyperopt_sampler = hyperopt_sampler
        self.output_feature = output_feature
        self.metric = metric
        self.split = split

    @abstractmethod
    def execute(self, config: Mapping[str, Any], *args: Any, **kwargs: Any) -> list[dict[str, Any]]:
        """Run the sweep on `config`, which has `model`, `trainer` and so on.

        Returns one dict for each trial, best first, with its `parameters` and `metric_score`.
        """

    def get_metric_score(self, train_stats: Stats | None, eval_stats: Stats | None = None) -> float:
        """The split's value at the best validation epoch or, without such curves, in `eval_stats`.

        `train_stats` and `eval_stats` are as `run_experiment` returns them.
        Raises ValueError if neither has the metric.
        """
        split, named = parse_split(self.split), split_and_rest(self.metric)[0]
        guiding = named if named and split == "validation" else "validation"
        split = guiding if split == "validation" else split  # as with `metric: train_loss`
        curves = {parse_split(name): each for name, each in (train_stats or {}).items()}
        own = self._find(curves.get(split), split)
        guide = self._find(curves.get(guiding), guiding) or own
        if own and guide:
            return float(
                own[min(range(min(len(own), len(guide))), key=lambda i: self._loss(guide[i]))]
            )
        score = self._find(eval_stats, split)
        if score is None:
            known = [name for each in (eval_stats or {}).values() for name in each]
            place = f"the {split} statistics of {self.output_feature!r}"
            raise ValueError(f"{self.metric!r} is not in {place}. {suggest(self.metric, known)}")
        return float(score)

    def sort_hyperopt_results(self, results: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        """Best first, with ties in the given order and missing scores last."""
        return sorted(results, key=lambda result: self._loss(result["metric_score"]))

    def _loss(self, score: float | None) -> float:
        is_missing = score is None or not math.isfinite(score)
        return math.inf if is_missing else loss_sign(self._goal) * score  # type: ignore[operator]

    @property
    def _goal(self) -> str:
        return self.hyperopt_sampler.goal

    def _find(self, by_feature: Stats | None, split: str) -> Any:
        """Under Ludwig's keys, or else under a name that a Lightning model would log."""
        found: Any = (by_feature or {}).get(self.output_feature, {})
        for part in [self.metric] if self.metric in found else self.metric.split("."):
            found = found.get(part) if isinstance(found, Mapping) else None
        if found is not None:
            return found
        logged = (by_feature or {}).get("combined", {})
        names = logged_names(self.metric, self.output_feature, split)
        return next((logged[name] for name in names if name in logged), None)
