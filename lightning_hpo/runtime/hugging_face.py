"""Follows Hugging Face's Trainer, by turning each of its evaluations into a `report`."""

from __future__ import annotations

import math
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.findings import Findings
from lightning_hpo.runtime import logged, survey
from lightning_hpo.runtime.messages import TRAINS_TWICE
from lightning_hpo.runtime.options.patching import Patch

if TYPE_CHECKING:
    from lightning_hpo.runtime.following import Follower

_TIMINGS = ("_runtime", "_per_second", "_preparation_time")


def adapt(module: ModuleType, follower: Follower) -> list[Patch]:
    """`module` is transformers.trainer."""
    session = follower.session

    def train(original: Any, trainer: Any, resume_from_checkpoint: Any = None, **more: Any) -> Any:
        with follower.step():
            if resume_from_checkpoint:
                raise ConfigError(
                    "The Trainer is told to resume from a checkpoint, so every trial would go on "
                    "with that run's weights and learning rate. Give it an empty output_dir."
                )
            trainer.args.output_dir = str(follower.own_folder(Path(trainer.args.output_dir)))
            if session.job.program.follows_fit and not session.job.scoring.may_be_returned:
                if follower.is_reported_for:
                    raise ConfigError(TRAINS_TWICE)
                session.before_training()
                role = _Scouting if session.is_scout else _Reporting
                kind = type("SweepCallback", (role, module.TrainerCallback), {})
                if session.is_scout:
                    _remove_loggers(trainer)
                trainer.add_callback(kind(follower))
        return original(trainer, **more)

    return [Patch(module.Trainer, "train", train)]


class _Reporting:
    """It comes after the user's callbacks, and keeps quiet if one of those calls `report`."""

    def __init__(self, follower: Follower) -> None:
        self._follower, self._session = follower, follower.session
        self._values: dict[str, float] = {}  # of this step, from one or several data sets
        self._reports = self._reported_step = 0
        self._is_over = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._session.reporter.begin_training()

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        names = self._session.job.scoring.curve_names
        if self._values and self._session.is_silent and names[0].startswith("eval_"):
            with self._follower.step():
                logged.require(self._values, names, "in the evaluation")
        self._values = {}

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._is_over = True

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any, **parts: Any) -> None:
        session, scoring = self._session, self._session.job.scoring
        is_users = not session.is_silent and not self._reports
        # What follows a followed training is a test, or a repeat.
        if (
            is_users
            or state.global_step == self._reported_step
            or (self._is_over and self._reports)
        ):
            return
        if session.job.is_survey:
            with self._follower.step():
                session.end_survey(_findings(args, state, metrics, parts["optimizer"]))
        self._values |= _under_all_names(metrics)
        wanted = (scoring.curve_names, *scoring.other_metrics)
        if all(logged.find(self._values, names) is not None for names in wanted):
            self._reports, self._reported_step = self._reports + 1, state.global_step
            horizon = self._reports + (0 if self._is_over else _evaluations_left(args, state))
            self._follower.report_for_code(self._values, horizon, parts["model"])


class _Scouting:
    def __init__(self, follower: Follower) -> None:
        self._follower, self._session = follower, follower.session
        self._is_looking = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._session.reporter.begin_training()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._is_looking:
            raise ConfigError("The scout's evaluation did not give the metric.")
        self._is_looking = state.global_step >= self._session.task.scout_share * state.max_steps
        control.should_evaluate, control.should_save = self._is_looking, False

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any, **_: Any) -> None:
        value = logged.find(_under_all_names(metrics), self._session.job.scoring.curve_names)
        if self._is_looking and value is not None:
            with self._follower.step():
                self._session.ended = self._session.reporter.end_scout(value)


def _remove_loggers(trainer: Any) -> None:
    for callback in list(trainer.callback_handler.callbacks):
        if type(callback).__module__.startswith("transformers.integrations"):
            trainer.remove_callback(callback)


def _under_all_names(metrics: dict[str, float]) -> dict[str, float]:
    values: dict[str, float] = {}
    for name, value in metrics.items():
        if name.startswith("eval_"):
            rest = name.removeprefix("eval_")  # W&B shows it as eval/loss
            values |= dict.fromkeys((name, f"val_{rest}", f"eval/{rest}"), value)
    return values


def _evaluations_left(args: Any, state: Any) -> int:
    if args.eval_strategy == "epoch":
        return int(state.num_train_epochs - math.ceil(state.epoch))
    return math.ceil(float(state.max_steps - state.global_step) / int(state.eval_steps))


def _findings(args: Any, state: Any, metrics: dict[str, Any], optimizer: Any) -> Findings:
    monitors = {}
    if args.metric_for_best_model:
        name = "eval_" + args.metric_for_best_model.removeprefix("eval_")
        monitors[name] = "maximize" if args.greater_is_better else "minimize"
    return Findings(
        monitors=monitors,
        metrics=tuple(n for n in metrics if n.startswith("eval_") and not n.endswith(_TIMINGS)),
        optimizer=survey.optimizer_settings([optimizer]),
        steps=state.max_steps,
        epochs=state.num_train_epochs,
    )
