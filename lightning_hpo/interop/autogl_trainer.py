"""AutoGL's trainer protocol, for a Lightning model."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from lightning_hpo.core.errors import SweepError
from lightning_hpo.core.goal import default_goals, parse_goals
from lightning_hpo.core.metrics import curve_names
from lightning_hpo.interop.ludwig import substitute_parameters, train
from lightning_hpo.space import Parameters


class LightningTrainer:
    """Trains a config in this process. After `train`, `model` has the best epoch's weights.

    Args:
        config: `model`, `trainer` and so on, as in a sweep file.
        hyper_parameter_space: AutoGL's list with dotted names, or such lists by config section.
        metric: The name under which the model logs the score.
        goal: "minimize" (the default) or "maximize".
        options: For `run_experiment`, such as `gpus` and `output_directory`.
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        hyper_parameter_space: Parameters,
        metric: str = "loss",
        goal: str | None = None,
        **options: Any,
    ) -> None:
        self.config, self.hyper_parameter_space = config, hyper_parameter_space
        self.metric, self.options = metric, options
        self.goal = default_goals(parse_goals(goal) if goal else (), [metric])[0]
        self.model: Any = None
        self._logged: dict[str, float] | None = None

    def combined_hyper_parameter_space(self) -> Parameters:
        """The space that it was given."""
        return self.hyper_parameter_space

    def duplicate_from_hyper_parameter(self, parameters: Mapping[str, Any]) -> LightningTrainer:
        """An untrained copy, with `parameters` in its config."""
        if isinstance(self.hyper_parameter_space, Mapping):
            parameters = {
                f"{group}.{name}": value
                for group, values in parameters.items()
                for name, value in values.items()
            }
        duplicate = copy.copy(self)
        duplicate.config = substitute_parameters(self.config, parameters)
        duplicate.model = duplicate._logged = None
        return duplicate

    def train(self, dataset: Any = None, keep_valid_result: bool = True) -> None:
        """`dataset` is a DataModule, a pair of loaders, or None for the config's own data."""
        self.train_on_fraction(dataset, 1.0)

    def train_on_fraction(self, dataset: Any, fraction: float) -> None:
        """As `train`, with each epoch cut to `fraction` of its batches."""
        data = (None, *dataset) if isinstance(dataset, (tuple, list)) else (dataset,)
        experiment = train(
            self.config,
            *data,
            fraction=fraction,
            metric=self.metric,
            goal=self.goal,
            **self.options,
        )
        self.model, best = experiment.model, experiment.at_best
        self._logged = best.get("training", {}) | best.get("validation", {})

    def get_valid_score(self, dataset: Any = None) -> tuple[float, bool]:
        """The best epoch's score, and whether higher is better. `dataset` is unused."""
        from lightning_hpo.runtime.logged import require

        if self._logged is None:
            raise SweepError("There is no score yet; call `train` first.")
        names = curve_names(self.metric, "combined", "validation")
        score = require(self._logged, names, "by the model") if self._logged else float("nan")
        return score, self.is_higher_better()

    def get_feval(self, return_major: bool = True) -> Any:
        """The trainer stands for its own metric."""
        return self if return_major else [self]

    def get_eval_name(self) -> str:
        """The metric's name."""
        return self.metric

    def is_higher_better(self) -> bool:
        """Whether the goal is "maximize"."""
        return self.goal == "maximize"
