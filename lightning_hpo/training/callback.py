"""The callback that users add to their own Trainer."""

from __future__ import annotations

import math
import uuid
from typing import Any

from pytorch_lightning import LightningModule, Trainer

from lightning_hpo.assessors import Assessor, ForecastAssessor
from lightning_hpo.assessors.base import stated_mode
from lightning_hpo.errors import ConfigError
from lightning_hpo.goal import agreed_goal, default_goal
from lightning_hpo.training import private
from lightning_hpo.training.schedule import Progress, has_limit
from lightning_hpo.training.spawn import ReturnAddress
from lightning_hpo.training.watcher import MetricWatcher, on_rank_zero


class AssessorCallback(MetricWatcher):
    """Stops a run when its assessor judges it hopeless, or when its metric is not finite.

    Runs are compared with the earlier ones that the same assessor saw, so share the assessor or
    the callback between them. After `fit`, `stopped` says whether this callback ended the run,
    `reason` says why, and `history` holds the reported values.

    Args:
        assessor: By default a new `ForecastAssessor`.
        monitor: The name under which the model logs the metric.
        mode: "min" or "max". By default the assessor's `optimize_mode`, or else "max".
    """

    def __init__(
        self, assessor: Assessor | None = None, monitor: str = "val_acc", mode: str | None = None
    ) -> None:
        if assessor is not None and not isinstance(assessor, Assessor):
            raise ConfigError(
                f"expected an Assessor such as CurvefittingAssessor(), got {assessor!r}. "
                "The metric's name goes in `monitor`.",
                ("assessor",),
            )
        super().__init__([monitor])
        self.assessor = ForecastAssessor() if assessor is None else assessor
        goal = agreed_goal({"mode": mode, "the assessor": stated_mode(self.assessor)})
        goal = goal or default_goal("maximize", monitor, "Pass mode='min' to AssessorCallback.")
        self.assessor.optimize_mode = goal
        self.mode = goal[:3]
        self.reason: str | None = None
        self._run: str | None = None  # its id, while a run is being assessed
        self._plan: tuple[int | None, float] = (None, 1.0)
        self._history_is_for: int | None = None  # batches done when the last run ended
        self._history_was_loaded = False
        self._home = ReturnAddress(self)

    @property
    def stopped(self) -> bool:
        return self.reason is not None

    @property
    def state_key(self) -> str:
        kind = type(self.assessor).__name__
        return self._generate_state_key(monitor=self.monitor, mode=self.mode, assessor=kind)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # `test(ckpt_path="best")` loads states too, and must not cut the finished run's history.
        if self._history_is_for is None:
            super().load_state_dict(state_dict)
            self._history_was_loaded = True

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if stage != "fit":
            return
        if self.assessor.needs_horizon and not has_limit(trainer):
            raise ConfigError(
                "The Trainer has neither max_epochs nor max_steps, so there is no horizon to "
                "forecast for. Set one, or give the usual length of a run: "
                f"{type(self.assessor).__name__}(epoch_num=...)."
            )
        # The same Trainer may be going on with a raised limit.
        if self._history_is_for != private.batches_done(trainer):
            self.history, self._reported_at = [], -1
        self.reason, self.stopped_epoch = None, 0
        self._history_is_for, self._history_was_loaded = None, False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if private.batches_done(trainer) and not (self.history or self._history_was_loaded):
            pl_module.print(
                f"The checkpoint holds no earlier values of {self.monitor}, so this run cannot be "
                "compared with others. Only a value that is not finite will stop it."
            )
        else:
            self._run = uuid.uuid4().hex

    def _on_report(self, trainer: Trainer, progress: Progress) -> None:
        if self.stopped:  # min_epochs or min_steps is holding the stop back
            return
        objection = on_rank_zero(trainer, lambda: self._objection(trainer, progress))
        if objection is not None:
            self.reason = f"{self.monitor} {objection}"
            self.stopped_epoch = trainer.current_epoch
            trainer.should_stop = True
            wait = "" if progress.earliest <= len(self.history) else " once min_epochs allows"
            epoch = f"{round(progress.epoch, 2):g}"
            trainer.lightning_module.print(f"Stopping{wait} after epoch {epoch}: {self.reason}.")

    def _objection(self, trainer: Trainer, progress: Progress) -> str | None:
        if not math.isfinite(self.history[-1]):
            return f"is {self.history[-1]}"
        if self._run is None:
            return None
        self._plan = progress.horizon, progress.reports_per_epoch
        self.assessor.trial_plan(self._run, *self._plan)
        # The assessor hears the last report too, though nothing is left to save by then.
        good = self.assessor.assess_trial(self._run, list(self.history))
        is_ending = trainer.should_stop or len(self.history) == progress.horizon
        if good is None or good or is_ending:
            return None
        explanation = self.assessor.explain(self._run)
        return explanation or f"{self.history[-1]:.4g} was judged bad by the assessor"

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._end_run(trainer, success=not self.stopped)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if trainer.state.fn == "fit":
            self._end_run(trainer, success=False)

    def _end_run(self, trainer: Trainer, success: bool) -> None:
        run, self._run = self._run, None
        self._history_is_for = private.batches_done(trainer)
        if run is not None and trainer.is_global_zero:
            self.assessor.trial_end(run, success and bool(self.history))
        results = {"run": run, "plan": self._plan, "history": self.history, "reason": self.reason}
        self._home.send(trainer, results)

    def receive_results(self, results: dict[str, Any]) -> None:
        """Take over a run that a copy of this callback watched in another process."""
        self.history, self.reason = results["history"], results["reason"]
        if results["run"] is not None:
            finite = [value for value in self.history if math.isfinite(value)]
            self.assessor.trial_plan(results["run"], *results["plan"])
            self.assessor.recall(results["run"], finite, success=not self.stopped)
