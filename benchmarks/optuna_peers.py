"""Optuna's samplers and pruners behind Study's interface, for `replay.py`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import optuna
from optuna.pruners import HyperbandPruner, MedianPruner, NopPruner, SuccessiveHalvingPruner
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import TrialState

optuna.logging.set_verbosity(optuna.logging.ERROR)


@dataclass
class OptunaTrial:
    id: int
    parameters: dict[str, float]
    handle: optuna.Trial
    values: list[float] = field(default_factory=list)


class OptunaStudy:
    """A trial's final value is its best one, as in a Study."""

    def __init__(
        self,
        sampler: Callable[..., Any],
        pruner: Callable[[], Any],
        parameters: Mapping[str, Mapping[str, Any]],
        goal: str,
        seed: int,
    ) -> None:
        self._space = {
            name: optuna.distributions.FloatDistribution(spec["low"], spec["high"])
            for name, spec in parameters.items()
        }
        self._best = max if goal == "maximize" else min
        # Hyperband deals trials into brackets by the study's name.
        self._study = optuna.create_study(
            study_name=f"replay-{seed}", direction=goal, sampler=sampler(seed=seed), pruner=pruner()
        )
        self._trials: list[OptunaTrial] = []

    def ask(self) -> OptunaTrial:
        handle = self._study.ask(self._space)
        self._trials.append(OptunaTrial(handle.number, handle.params, handle))
        return self._trials[-1]

    def revise(self, trial_id: int, parameters: Mapping[str, float]) -> None:
        """Optuna has no public call for this, and without it the comparison would be unfair."""
        key = self._trials[trial_id].handle._trial_id
        for name, value in parameters.items():
            self._study._storage.set_trial_param(key, name, value, self._space[name])

    def report(self, trial_id: int, value: float, horizon: int, **facts: Any) -> str:
        trial = self._trials[trial_id]
        trial.values.append(value)
        trial.handle.report(value, len(trial.values))
        if math.isnan(value) or (len(trial.values) < horizon and trial.handle.should_prune()):
            self._study.tell(trial.handle, state=TrialState.PRUNED)
            return "stop"
        return "continue"

    def finish(self, trial_id: int, error: str | None = None) -> None:
        trial = self._trials[trial_id]
        if error:
            self._study.tell(trial.handle, state=TrialState.FAIL)
        else:
            self._study.tell(trial.handle, self._best(trial.values))


PEERS = {
    "default": partial(OptunaStudy, TPESampler, MedianPruner),
    "asha": partial(OptunaStudy, TPESampler, partial(SuccessiveHalvingPruner, min_resource=1)),
    "hyperband": partial(OptunaStudy, TPESampler, HyperbandPruner),
    "stopping": partial(OptunaStudy, RandomSampler, MedianPruner),
    "random": partial(OptunaStudy, RandomSampler, NopPruner),
}
