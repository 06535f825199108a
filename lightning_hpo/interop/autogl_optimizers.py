"""The built-in optimisers: each drives one of our samplers over AutoGL's trainer protocol."""

from __future__ import annotations

import math
import operator
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from lightning_hpo.core.checks import accepted_options, integer
from lightning_hpo.core.errors import ConfigError, SweepError
from lightning_hpo.core.trial import Trial
from lightning_hpo.interop.autogl import (
    BaseHPOptimizer,
    TimeTooLimitedError,
    register_hpo,
    space_of,
)
from lightning_hpo.interop.autogl_encoding import Encoding
from lightning_hpo.samplers import sampler_registry
from lightning_hpo.space import Float, Parameters, read_space
from lightning_hpo.study import Study
from lightning_hpo.sweep.endings import FAILURES_TO_GIVE_UP

_FEWEST_ROWS = 20  # a shorter list is more likely a few graphs or splits than a set of examples
Train = Callable[[Any, float], Any]  # trains a copy on a fraction, and returns the data it used


class SamplerOptimizer(BaseHPOptimizer):
    """Options of the sampler may be given as keywords. Any others are ignored, as in AutoGL."""

    name: str

    def __init__(self, *args: Any, max_evals: int = 100, seed: int = 0, **options: Any) -> None:
        self.max_evals, self.seed = integer(max_evals, "max_evals", least=1), seed
        self.options = options
        self.trials: list[Trial] = []  # of the latest `optimize`, with scores where lower is better

    def optimize(
        self, trainer: Any, dataset: Any, time_limit: float | None = None, memory_limit: Any = None
    ) -> tuple[Any, dict[str, Any]]:
        deadline = time.monotonic() + (math.inf if time_limit is None else time_limit)
        encoding = Encoding(parameters := space_of(trainer))
        sampler, train = self._prepare(parameters, trainer, dataset)
        study = Study(parameters, seed=self.seed, sampler=sampler, num_samples=self.max_evals)
        self.trials, best, failure = study.trials, None, None
        while time.monotonic() < deadline and (trial := study.ask()) is not None:
            try:
                copy = trainer.duplicate_from_hyper_parameter(encoding.grouped(trial.parameters))
                score, is_higher_better = copy.get_valid_score(train(copy, trial.fraction))
                study.report(trial.id, -float(score) if is_higher_better else float(score))
            except Exception as error:
                study.finish(trial.id, error=repr(failure := error))
                has_never_worked = not any(each.values for each in study.trials)
                if has_never_worked and (
                    isinstance(error, ConfigError) or trial.id + 1 == FAILURES_TO_GIVE_UP
                ):
                    raise
                warnings.warn(f"Trial {trial.id} failed: {error!r}", stacklevel=2)
                continue
            study.finish(trial.id)
            best = copy if trial is study.leader else best
        if study.leader is not None:
            return best, encoding.grouped(study.leader.parameters)
        if not any(trial.fraction == 1 for trial in study.trials):
            raise TimeTooLimitedError(f"No trial could be run within {time_limit} seconds.")
        raise failure or SweepError("No trial had a finite score.")

    def _prepare(self, parameters: Parameters, trainer: Any, dataset: Any) -> tuple[Any, Train]:
        def train(copy: Any, fraction: float) -> Any:
            copy.train(dataset)
            return dataset

        return self._sampler(self.name, parameters), train

    def _sampler(self, name: str, parameters: Parameters, **own: Any) -> Any:
        kind: Any = sampler_registry[name]
        options = self.options | own | {"num_samples": None}
        accepted = {key: options[key] for key in accepted_options(kind, skip=2) if key in options}
        return kind("minimize", parameters, **accepted)


@register_hpo("random")
class RandomOptimizer(SamplerOptimizer):
    name = "random"


@register_hpo("quasi")
class QuasiOptimizer(SamplerOptimizer):
    name = "quasi"


@register_hpo("anneal")
class AnnealOptimizer(SamplerOptimizer):
    name = "anneal"


@register_hpo("tpe")
class TpeOptimizer(SamplerOptimizer):
    name = "tpe"


@register_hpo("bayes")
class BayesOptimizer(SamplerOptimizer):
    name = "bayes"


@register_hpo("cmaes")
class CmaesOptimizer(SamplerOptimizer):
    name = "cmaes"


@register_hpo("mocmaes")
class MocmaesOptimizer(SamplerOptimizer):
    name = "mocmaes"


@register_hpo("grid")
class GridOptimizer(SamplerOptimizer):
    name = "grid"

    def _sampler(self, name: str, parameters: Parameters, **own: Any) -> Any:
        for key, each in read_space(parameters).dimensions.items():
            if isinstance(each, Float) and each.size is None and each.steps is None:
                raise ConfigError("a grid cannot try a whole range. Add `steps`.", (key,))
        return super()._sampler(name, parameters)


@register_hpo("autone")
class AutoNE(SamplerOptimizer):
    """Tunes on small samples of the data first (Tu et al. 2019).

    Args:
        subgraphs: How many samples to draw.
        subsample: `subsample(dataset, fraction, seed)` gives a sample. By default, a
            LightningTrainer shortens its epochs, and a list, array or Dataset gives random rows.
        describe: `describe(dataset)` gives a vector. By default, a sample is known by its fraction.
    """

    name = "autone"

    def __init__(
        self,
        *args: Any,
        subgraphs: int | None = None,
        subsample: Callable[[Any, float, int], Any] | None = None,
        describe: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None:
        if subgraphs is not None:
            fractions = np.geomspace(0.1, 0.3, integer(subgraphs, "subgraphs", least=1))
            options.setdefault("fractions", fractions.tolist())
        super().__init__(*args, **options)
        self.subsample, self.describe = subsample, describe

    def _prepare(self, parameters: Parameters, trainer: Any, dataset: Any) -> tuple[Any, Train]:
        shortens = self.subsample is None and hasattr(trainer, "train_on_fraction")
        subsample = self.subsample or (_random_rows if _has_rows(dataset) else None)
        if not (shortens or subsample):
            warnings.warn(
                f"AutoNE cannot sample a {type(dataset).__name__}, so it trains on all of it. "
                "Pass `subsample`.",
                stacklevel=3,
            )
            sampler = self._sampler("bayes", parameters)
            return sampler, super()._prepare(parameters, trainer, dataset)[1]
        samples = {1.0: dataset}

        def sample(fraction: float) -> Any:
            if fraction not in samples and subsample and not shortens:
                samples[fraction] = subsample(dataset, fraction, self.seed + len(samples))
            return samples.get(fraction, dataset)

        def train(copy: Any, fraction: float) -> Any:
            copy.train_on_fraction(dataset, fraction) if shortens else copy.train(sample(fraction))
            return sample(fraction)

        describe = None if shortens else self.describe
        own = {"descriptor": lambda fraction: describe(sample(fraction))} if describe else {}
        return self._sampler(self.name, parameters, **own), train


def _has_rows(dataset: Any) -> bool:
    torch = sys.modules.get("torch")
    kinds = (list, np.ndarray, *((torch.Tensor, torch.utils.data.Dataset) if torch else ()))
    return isinstance(dataset, kinds) and operator.length_hint(dataset) >= _FEWEST_ROWS


def _random_rows(dataset: Any, fraction: float, seed: int) -> Any:
    count = max(round(fraction * len(dataset)), 1)
    rows = np.sort(np.random.default_rng(seed).choice(len(dataset), count, replace=False)).tolist()
    if isinstance(dataset, list):
        return [dataset[row] for row in rows]
    is_array = hasattr(dataset, "ndim")
    return dataset[rows] if is_array else sys.modules["torch"].utils.data.Subset(dataset, rows)
