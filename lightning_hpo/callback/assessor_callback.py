"""The callback that users add to their own Trainer."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningModule, Trainer

from lightning_hpo.assessors import Assessor, ForecastAssessor
from lightning_hpo.assessors.base import is_good, stated_mode
from lightning_hpo.assessors.foreign import as_assessor
from lightning_hpo.callback.schedule import Progress, has_limit
from lightning_hpo.callback.shared_runs import SharedRuns
from lightning_hpo.callback.spawn import ReturnAddress
from lightning_hpo.callback.watcher import MetricWatcher, on_rank_zero
from lightning_hpo.compat import private
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.goal import agreed_goal, default_goal
from lightning_hpo.core.trial import Plan, State
from lightning_hpo.storage.history import new_run_name

# In a loop over a few values, no later run makes up for a winner that was stopped.
_PATIENCE = 3


class AssessorCallback(MetricWatcher):
    """Stops a run when its assessor judges it hopeless, or when its metric is not finite.

    Runs are compared with the earlier ones that the same assessor saw, so share the assessor or
    the callback between them. After `fit`, `stopped` says whether this callback ended the run,
    `reason` says why, and `curve` holds the reported values.

    Args:
        assessor: By default a new `ForecastAssessor(patience=3)`.
        monitor: The name under which the model logs the metric.
        mode: "min" or "max". By default the assessor's `optimize_mode`, or else "max".
        history: A folder in which runs in other processes, now or later, share their curves.
    """

    def __init__(
        self,
        assessor: Assessor | None = None,
        monitor: str = "val_acc",
        mode: str | None = None,
        history: str | os.PathLike[str] | None = None,
    ) -> None:
        if isinstance(assessor, str):
            problem = (
                f"expected an Assessor, got {assessor!r}. The metric's name goes in `monitor`."
            )
            raise ConfigError(problem, ("assessor",))
        super().__init__([monitor])
        self.assessor = as_assessor(
            ForecastAssessor(patience=_PATIENCE) if assessor is None else assessor
        )
        goal = agreed_goal({"mode": mode, "the assessor": stated_mode(self.assessor)})
        goal = goal or default_goal("maximize", monitor, "Pass mode='min' to AssessorCallback.")
        self.assessor.optimize_mode = goal
        self.mode = goal[:3]
        self.history = None if history is None else Path(history).expanduser().absolute()
        self.reason: str | None = None
        self._shared: SharedRuns | None = None
        self._is_alone = assessor is None  # no run is known to have finished
        self._run: str | None = None  # its id, while a run is being assessed
        self._plan: tuple[int | None, float] = (None, 1.0)
        self._curve_is_for: int | None = None  # batches done when the last run ended
        self._curve_was_loaded = False
        self._home = ReturnAddress(self)

    @property
    def stopped(self) -> bool:
        """Whether this callback ended the latest run."""
        return self.reason is not None

    @property
    def state_key(self) -> str:
        kind = type(self.assessor).__name__
        return self._generate_state_key(monitor=self.monitor, mode=self.mode, assessor=kind)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # `test(ckpt_path="best")` loads states too, and must not cut the finished run's history.
        if self._curve_is_for is None:
            super().load_state_dict(state_dict)
            self._curve_was_loaded = True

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
        if self._curve_is_for != private.batches_done(trainer):
            self.curve, self._reported_at = [], -1
        self.reason, self.stopped_epoch = None, 0
        self._curve_is_for, self._curve_was_loaded = None, False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if private.batches_done(trainer) and not (self.curve or self._curve_was_loaded):
            pl_module.print(
                f"The checkpoint holds no earlier values of {self.monitor}, so this run cannot be "
                "compared with others. Only a value that is not finite will stop it."
            )
            return
        self._run = new_run_name()
        if self.history is not None and trainer.is_global_zero and not trainer.fast_dev_run:  # type: ignore[attr-defined]
            self._shared = SharedRuns(self.history, self._run, self.assessor, self.monitor, trainer)
            self._is_alone = not self._shared.has_a_finished_run
        if self._is_alone:
            advice = " Reuse this callback, or share runs with history='runs'."
            place = f" in {self.history}." if self.history else f".{advice}"
            pl_module.print(f"No finished run to compare {self.monitor} with yet{place}")

    def _on_report(self, trainer: Trainer, progress: Progress) -> None:
        if self.stopped:  # min_epochs or min_steps is holding the stop back
            return
        objection = on_rank_zero(trainer, lambda: self._objection(trainer, progress))
        if objection is not None:
            self.reason = f"{self.monitor} {objection}"
            self.stopped_epoch = trainer.current_epoch
            trainer.should_stop = True
            wait = "" if progress.earliest <= len(self.curve) else " once min_epochs allows"
            epoch = f"{round(progress.epoch, 2):g}"
            trainer.lightning_module.print(f"Stopping{wait} after epoch {epoch}: {self.reason}.")

    def _objection(self, trainer: Trainer, progress: Progress) -> str | None:
        self._plan = progress.horizon, progress.reports_per_epoch
        if self._shared is not None:
            self._shared.record(self.curve, *self._plan)
            self._shared.catch_up()
        if not math.isfinite(self.curve[-1]):
            return f"is {self.curve[-1]}"
        if self._run is None:
            return None
        self.assessor.trial_plan(self._run, *self._plan)
        if progress.schedule is not None:
            self.assessor.trial_schedule(self._run, progress.schedule)
        # The assessor hears the last report too, though nothing is left to save by then.
        good = is_good(self.assessor.assess_trial(self._run, list(self.curve)))
        is_ending = trainer.should_stop or len(self.curve) == progress.horizon
        plan = Plan(progress.horizon, schedule=progress.schedule)
        if good or is_ending or len(self.curve) <= plan.warm_up_steps:
            return None
        explanation = self.assessor.explain(self._run)
        return explanation or f"{self.curve[-1]:.4g} was judged bad by the assessor"

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_end(trainer, pl_module)
        self._end_run(trainer, error=None if self.curve else "It made no report.")

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if trainer.state.fn == "fit":
            self._end_run(trainer, error=repr(exception))

    def _end_run(self, trainer: Trainer, error: str | None) -> None:
        run, shared, self._run, self._shared = self._run, self._shared, None, None
        state = State.COMPLETED
        if error:
            state = State.FAILED
        elif self.stopped:
            state = State.STOPPED
        self._is_alone &= state is not State.COMPLETED
        self._curve_is_for = private.batches_done(trainer)
        if run is not None and trainer.is_global_zero:
            self.assessor.trial_end(run, state is State.COMPLETED)
        if shared is not None:
            shared.end(state, self.reason, error)
        results = {"run": run, "plan": self._plan, "curve": self.curve, "reason": self.reason}
        self._home.send(trainer, results)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """The latest run's curve with its forecast, which shows in a notebook.

        Args:
            path: A file to save it in too. Its suffix picks PNG, PDF, SVG or HTML.
        """
        from lightning_hpo.reporting.plots import plot_curve

        goal = self.assessor.optimize_mode
        return plot_curve(self.curve, self.monitor, goal, self._plan[0], self.reason, path)

    def receive_results(self, results: dict[str, Any]) -> None:
        """Take over a run that a copy of this callback watched in another process."""
        self.curve, self.reason = results["curve"], results["reason"]
        self._is_alone &= self.stopped
        if results["run"] is not None and self.history is None:  # or else the folder tells of it
            finite = [value for value in self.curve if math.isfinite(value)]
            self.assessor.trial_plan(results["run"], *results["plan"])
            self.assessor.recall(results["run"], finite, success=not self.stopped)
