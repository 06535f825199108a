"""One stay of a trial in a process: it follows a single `fit`, or a plain loop's reports."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from pytorch_lightning import Trainer

from lightning_hpo.callback.schedule import Progress
from lightning_hpo.compat import private
from lightning_hpo.compat.namespaces import in_each
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.trial import Decision
from lightning_hpo.runtime import cuda, logged, loggers, outputs, saving
from lightning_hpo.runtime.messages import Ended, Job, Outcome, Seat, Train
from lightning_hpo.runtime.ranks import join_ranks
from lightning_hpo.runtime.reporter import Reporter
from lightning_hpo.runtime.trial_callback import TrialCallback
from lightning_hpo.storage.checkpoints import TrialFiles
from lightning_hpo.storage.files import disk_trouble

TRAINS_TWICE = (
    "The code calls `fit` a second time, or both `fit` and lightning_hpo.report, but a trial has "
    "one curve. To score several fits together, set `follow_fit` to false and call "
    "lightning_hpo.report yourself."
)


class Session:
    """`began` is when the stay's start-up costs began, by `time.monotonic`."""

    def __init__(
        self,
        job: Job,
        task: Train,
        seat: Seat,
        tell: Callable[[Any], Any],
        meter: cuda.Meter | None,
        began: float,
    ) -> None:
        self.job, self.task = job, task
        self.ended: Ended | None = None  # the first outcome stands
        self.reporter = Reporter(tell, meter, began)
        self.save_seconds = 0.0
        self.best_step = 0
        self._seat, self._meter = seat, meter
        self._files = TrialFiles(task.directory)
        self._has_fitted = False
        self._own_reports = 0

    @property
    def is_cut_short(self) -> bool:
        """Whether the code that follows the training should be left out."""
        is_stopped = self.reporter.decision is Decision.STOP
        return is_stopped or (self.ended is not None and self.ended.outcome is not Outcome.FINISHED)

    @property
    def is_silent(self) -> bool:
        return not (self._has_fitted or self._own_reports)

    def outcome_so_far(self) -> Ended | None:
        return self.ended or (Ended(Outcome.FINISHED) if self._own_reports else None)

    def set_limits(self) -> None:
        torch.set_num_threads(self.task.threads if self.job.options.allow_parallel_threads else 1)
        if self._seat.ranks > 1:
            os.environ["LOCAL_RANK"] = str(self._seat.rank)
        if self._meter is not None:
            self._meter.begin(self.task.memory_mb)

    def fit(self, trainer: Trainer, fit_from: Callable[[Path | None], None]) -> None:
        """`fit_from` calls `trainer.fit`, from our checkpoint if it is given one."""
        if not self.is_silent:
            raise ConfigError(TRAINS_TWICE)
        self._has_fitted = True
        path = None
        if self.task.resume_step is not None:
            path = self._files.checkpoint("resume", self.task.resume_step)
            try:
                checkpoint = saving.load(path)
            except Exception as error:
                self.ended = Ended(Outcome.UNREADABLE_CHECKPOINT, str(error))
                return
            saving.resume_from(trainer, checkpoint, path.parent)
            del checkpoint
        callback = TrialCallback(self.job, self.task, self.reporter)
        trainer.callbacks.insert(0, callback)  # type: ignore[attr-defined]
        if self.task.fraction < 1:
            private.shorten_epochs(trainer, self.task.fraction)
        fit_from(path)
        self.save_seconds = callback.save_seconds
        if not callback.curve:
            problem = f"Training ended before {callback.monitor!r} was logged once."
            self.ended = Ended(Outcome.FAILED, problem)
            return
        curve, self.best_step = callback.training_curve, callback.best_step
        is_scored = self.job.scoring.split == "training" and 0 < self.best_step <= len(curve)
        self.ended = Ended(
            Outcome.PAUSED if callback.paused else Outcome.FINISHED,
            score=curve[self.best_step - 1] if is_scored else None,
            stats={"training": curve} if any(value is not None for value in curve) else {},
        )

    @property
    def awaits_test(self) -> bool:
        has_trained = self.ended is not None and self.ended.outcome is Outcome.FINISHED
        return self.job.scoring.split == "test" and has_trained and self.best_step > 0

    def test_best_weights(self, trainer: Trainer, test: Callable[[], Any]) -> None:
        path = self._files.checkpoint("best", self.best_step)
        trainer.strategy.barrier()
        # The trial has written this file itself, perhaps with objects among its hyper-parameters.
        weights = torch.load(path, map_location="cpu", weights_only=False)["state_dict"]
        trainer.lightning_module.load_state_dict(weights)
        test()
        self.take_test_score(trainer)
        if self.job.options.skip_save_model and trainer.is_global_zero:
            self._files.remove("best")

    def take_test_score(self, trainer: Trainer) -> None:
        if self.ended is not None and self.awaits_test:
            values = logged.numbers(trainer)
            score = logged.require(values, self.job.scoring.test_names, "in the test")
            self.ended = replace(self.ended, score=score, stats=self.ended.stats | {"test": values})

    def make_room_for(self, trainer: Trainer) -> None:
        """Keep a Trainer clear of other trials' files and processes."""
        if "command" not in self.job.config:  # a script starts its other ranks itself
            join_ranks(trainer, self._seat)
        outputs.separate_folders(trainer, self.task)
        if os.environ.get("LOCAL_RANK", "0") == "0":
            private.guard_prepare_data(trainer, FileLock(self.task.sweep_directory / "data.lock"))

    def report(self, value: Any, horizon: int | None, weights: torch.nn.Module | None) -> None:
        """A value from the user's own loop, which can be stopped but not paused."""
        if self._has_fitted:
            raise ConfigError(TRAINS_TWICE)
        if self._seat.ranks > 1 or os.environ.get("LOCAL_RANK", "0") != "0":
            raise ConfigError("lightning_hpo.report serves one process, not the ranks of DDP.")
        if self.task.fraction < 1 or self.job.scoring.split != "validation":
            raise ConfigError(
                "Without a Trainer, a trial can neither score another split nor shorten its "
                "epochs. For autone, name the `fraction_parameter` that your code takes."
            )
        values = self._one_for_each_metric(value)
        step = self._own_reports = self._own_reports + 1
        horizon = horizon or (self.job.horizon_epochs and int(self.job.horizon_epochs)) or None
        progress = Progress(step, horizon, earliest=1, reports_per_epoch=1.0, last_in_epoch=True)
        verdict = self.reporter.send(values, progress, can_pause=False, metrics={})
        self.reporter.obey(verdict)
        if verdict.save_weights and weights is not None and not self.job.options.skip_save_model:
            saving.write(weights.state_dict(), self._files.checkpoint("best", step))
            self._files.remove("best", keep=[step])

    def _one_for_each_metric(self, value: Any) -> list[float]:
        """From a number, a list in the metrics' order, or a dict by their names."""
        metrics = (self.job.metric_names, *self.job.scoring.other_metrics)
        if isinstance(value, Mapping):
            value = (
                {metrics[0][0]: value["default"], **value} if "default" in value else value
            )  # NNI's
            value = [logged.require(value, names, "in the report") for names in metrics]
        values = value if isinstance(value, (list, tuple)) else [value]
        if len(values) != len(metrics):
            names = ", ".join(names[0] for names in metrics)
            raise ConfigError(f"A report needs one value for each of {names}, got {value!r}.")
        return [float(each.detach() if hasattr(each, "detach") else each) for each in values]

    def close(self, error: BaseException | None = None) -> Ended:
        """The user's code is over, by this error or by returning."""
        loggers.close_runs(exit_code=int(error is not None and not self.is_cut_short))
        # A stopped trial leaves the user's code by a SystemExit, but its test may still fail.
        if self.is_cut_short and not (self.awaits_test and isinstance(error, Exception)):
            self.ended = self.ended or Ended(Outcome.FINISHED)
        elif error is not None:
            self.ended = self._diagnose(error)
        elif self._own_reports:
            self.ended = Ended(Outcome.FINISHED)
        elif self.ended is None:
            problem = "The code ended without calling Trainer.fit or lightning_hpo.report."
            self.ended = Ended(Outcome.MISCONFIGURED, problem)
        elif self.awaits_test and self.ended.score is None:
            problem = "The split is `test`, but the code ended without calling Trainer.test."
            self.ended = Ended(Outcome.MISCONFIGURED, problem)
        return self.ended

    def _diagnose(self, error: BaseException) -> Ended:
        text = "".join(traceback.format_exception(error))
        if isinstance(error, in_each("utilities.exceptions.SIGTERMException")):
            return Ended(Outcome.KILLED, "The worker was sent SIGTERM.", worn_out=True)
        if trouble := disk_trouble(error, self.task.sweep_directory):
            return Ended(Outcome.DISK_TROUBLE, str(trouble), worn_out=True)
        if isinstance(error, FileNotFoundError) and str(error.filename).endswith(".ckpt"):
            text += "  Each trial has its own folder for checkpoints; use `best_model_path`.\n"
        # Other ranks may be stuck waiting for this one.
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        if isinstance(error, ConfigError):
            return Ended(Outcome.MISCONFIGURED, str(error), worn_out=is_distributed)
        if self._meter is not None and cuda.is_out_of_memory(error):
            usage = None
            with suppress(RuntimeError):
                usage = self._meter.read()
            return Ended(Outcome.OUT_OF_MEMORY, text, usage, worn_out=True)
        return Ended(Outcome.FAILED, text, worn_out=is_distributed or "CUDA" in text)
