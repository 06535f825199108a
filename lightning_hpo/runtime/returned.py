"""The number that a function returns as its score, where the sweep names no metric.

Early stopping may follow a logged metric only once that is seen to be the same quantity. Until
then a trial's `fit` is merely observed, and its curve is reported when the function has returned.
"""

from __future__ import annotations

import dataclasses
import math
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer

from lightning_hpo.callback.watcher import LateCallback
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.goal import implied_goal, loss_sign
from lightning_hpo.core.metrics import split_and_rest
from lightning_hpo.runtime import logged
from lightning_hpo.runtime.job import Job, Scoring
from lightning_hpo.runtime.messages import TRAINS_TWICE, Ended, Outcome, Report
from lightning_hpo.runtime.reporter import Reporter
from lightning_hpo.runtime.weights import BestWeights
from lightning_hpo.storage.checkpoints import TrialFiles

_TOLERANCE = 1e-6  # float32


def is_same(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=_TOLERANCE)


def scored_step(curve: Sequence[float], scoring: Scoring) -> int:
    """As `Trial.scored_step` has it."""
    if scoring.rule == "last":
        return len(curve)
    losses = [loss_sign(scoring.goal) * v if math.isfinite(v) else math.inf for v in curve]
    return [math.inf, *losses].index(min([math.inf, *losses]))


def same_quantity(curves: Mapping[str, list[float]], score: float, scoring: Scoring) -> str | None:
    """The logged metric whose last or best value the function has returned."""
    names = [
        name
        for name, curve in curves.items()
        if any(is_same(score, value) for value in (curve[-1], min(curve), max(curve)))
    ]
    names.sort(key=lambda name: split_and_rest(name)[0] != "validation")
    if names and not scoring.is_goal_stated and implied_goal(names[0]) == "maximize":
        raise ConfigError(
            f"The function returns {names[0]!r}, which the default would minimize. "
            "Add goal='maximize'."
        )
    return next(iter(names), None)


def require_fitting_default(name: str, scoring: Scoring) -> None:
    """For a function that turns out to return no score, so that its logged loss counts."""
    if scoring.goal == "maximize" and not scoring.is_metric_named:
        raise ConfigError(
            f"No metric is named, and the default would maximize {name!r}. Name the `metric`."
        )


class ReturnedScore:
    def __init__(
        self, job: Job, reporter: Reporter, weights: BestWeights, files: TrialFiles
    ) -> None:
        self.trainer: Trainer | None = None  # that trained last; or else the plain loop's module
        self.module: torch.nn.Module | None = None
        self._scoring, self._reporter, self._files = job.scoring, reporter, files
        self._weights, self._saves_weights = weights, not job.options.skip_save_model
        self._observers: list[Observer] = []

    @property
    def has_observed(self) -> bool:
        return bool(self._observers)

    def observe(self, trainer: Trainer, fit_from: Callable[[None], None]) -> None:
        """A function that is only observed may fit several times, as for cross-validation."""
        self.trainer = trainer
        self._observers.append(
            Observer(self._scoring, self._weights if self._saves_weights else None)
        )
        trainer.callbacks.append(self._observers[-1])  # type: ignore[attr-defined]
        self._weights.watch(trainer)
        fit_from(None)
        trainer.callbacks.remove(self._observers[-1])  # type: ignore[attr-defined]

    def settle_observed(self, result: Any) -> Ended:
        observer, *later = self._observers
        score = _as_score(result)
        if score is not None:
            guide = None if later else same_quantity(observer.curves, score, self._scoring)
        elif later:
            raise ConfigError(TRAINS_TWICE)
        elif (guide := observer.loss_name) is None:
            logs = ", ".join(observer.curves) or "nothing"
            raise ConfigError(
                f"The function returns no number and logs no loss. Name a `metric`: it logs {logs}."
            )
        else:
            require_fitting_default(guide, self._scoring)
        curve = observer.curves[guide] if guide else [float(score or 0)]
        for step, value in enumerate(curve, 1):
            report = Report((value,), step, len(curve), earliest=len(curve), can_pause=False)
            so_far = {name: each[:step][-1] for name, each in observer.curves.items()}
            metrics = so_far if guide else {n: each[-1] for n, each in observer.curves.items()}
            self._reporter.send(dataclasses.replace(report, metrics=metrics), work_done=step)
            if self._reporter.is_stopped:  # at a value that is not finite
                return Ended(Outcome.FINISHED)
        ended = self.settle_followed(result, curve, Ended(Outcome.FINISHED, guide=guide))
        if later:  # the score is no one model's
            self._drop_weights()
        return ended

    def settle_followed(self, result: Any, curve: list[float], ended: Ended) -> Ended:
        score = _as_score(result)
        if score is None or ended.outcome is not Outcome.FINISHED:
            return ended
        if not math.isfinite(score):
            return Ended(Outcome.FAILED, f"The function returned {score}.")
        step = scored_step(curve, self._scoring)
        if self._saves_weights and step:
            self._keep_scored_weights(score, curve, step)
        return dataclasses.replace(ended, score=score)

    def _keep_scored_weights(self, score: float, curve: list[float], step: int) -> None:
        """Under the name of `step`, by which the sweep looks for them."""
        is_earlier = not is_same(score, curve[-1]) and any(is_same(score, v) for v in curve)
        if not is_earlier and self.trainer is not None:
            self._weights.keep(self.trainer, step, as_validated=is_same(score, curve[-1]))
        elif not is_earlier and self.module is not None:
            self._weights.keep_module(self.module, step)
        elif not (self._has_kept_by(curve) and is_same(score, curve[step - 1])):
            self._drop_weights()
            for callback in self.trainer.checkpoint_callbacks if self.trainer else ():
                theirs = getattr(callback, "best_model_score", None)
                if theirs is not None and is_same(score, float(theirs)):
                    path = self._files.checkpoint("best", step)
                    shutil.copyfile(callback.best_model_path, path)  # type: ignore[attr-defined]

    def _has_kept_by(self, curve: list[float]) -> bool:
        return all(each.curves.get(str(each.likeliest_name)) == curve for each in self._observers)

    def _drop_weights(self) -> None:
        self._weights.flush()
        self._files.remove("best")


def _as_score(result: Any) -> float | None:
    """A function may as well return its model, or its Trainer."""
    if hasattr(result, "__float__"):
        with suppress(ConfigError):
            return logged.one_for_each_metric(result, [["score"]])[0]
    return None


class Observer(LateCallback):
    """Keeps the curves of all that a `fit` logs, and the weights that are likeliest to count."""

    monitor = mode = None

    def __init__(self, scoring: Scoring, weights: BestWeights | None) -> None:
        self.curves: dict[str, list[float]] = {}
        self._scoring, self._weights = scoring, weights
        self._seen: dict[str, Any] = {}

    @property
    def loss_name(self) -> str | None:
        return next((name for name in self._scoring.curve_names if name in self.curves), None)

    @property
    def likeliest_name(self) -> str | None:
        """Of the metric that the function will return."""
        if self._scoring.goal == "minimize":
            return self.loss_name
        names = (name for name in self.curves if split_and_rest(name)[0] == "validation")
        return next((name for name in names if implied_goal(name) == "maximize"), None)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._read(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._read(trainer)

    def _read(self, trainer: Trainer) -> None:
        # Lightning keeps an old value's tensor until the name is logged again.
        tensors = trainer.callback_metrics
        fresh = {
            name: value
            for name, value in logged.numbers(trainer).items()
            if tensors.get(name) is not self._seen.get(name)
        }
        self._seen = dict(tensors)
        for name, value in trainer.strategy.broadcast(fresh).items():
            self.curves.setdefault(name, []).append(value)
        if self._weights is not None and self.likeliest_name in fresh:
            curve = self.curves[str(self.likeliest_name)]
            if scored_step(curve, self._scoring) == len(curve):
                self._weights.keep(trainer, len(curve))
                self._weights.prune([len(curve)])
