"""The callback through which a sweep watches, stops and pauses one trial."""

from __future__ import annotations

import math
import time
from typing import Any

from pytorch_lightning import LightningModule, Trainer

from lightning_hpo.callback.schedule import Progress
from lightning_hpo.callback.watcher import MetricWatcher, on_rank_zero
from lightning_hpo.compat import private
from lightning_hpo.compat.namespaces import in_each
from lightning_hpo.core.trial import Decision
from lightning_hpo.runtime import logged, loggers, outputs, saving
from lightning_hpo.runtime.messages import Job, Train, Verdict
from lightning_hpo.runtime.reporter import Reporter
from lightning_hpo.storage.checkpoints import TrialFiles

# Checkpoints against crashes take 2% of the time, but come within these many seconds of each other.
_SAVE_SHARE = 0.02
_SAVE_INTERVALS = (5.0, 120.0)
# These rewind the training loop or rebuild the model as `fit` begins, which would undo a resume.
_UNPAUSABLE = tuple(
    kind
    for name in ("LearningRateFinder", "BatchSizeFinder", "ModelPruning")
    for kind in in_each(f"callbacks.{name}")
)


class TrialCallback(MetricWatcher):
    def __init__(self, job: Job, task: Train, reporter: Reporter) -> None:
        super().__init__(job.metric_names, job.horizon_epochs)
        self.paused = False
        self.save_seconds = 0.0
        self.training_curve: list[float | None] = []  # at the end of each report's epoch
        self._job, self._task, self._reporter = job, task, reporter
        self._files = TrialFiles(task.directory)
        self._can_pause = task.can_pause and not job.options.skip_save_progress
        self._awaits_state = task.resume_step is not None
        self._best_step_at_save = self.best_step = task.best_step
        self._saved_at = time.monotonic()
        self._held_back: list[Any] = []
        self._may_be_last_report = False
        self._means = logged.EpochMeans(job.scoring.training_names)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"training_curve": list(self.training_curve)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._awaits_state:  # the user's own checkpoints may come from another trial
            self._awaits_state = False
            super().load_state_dict(state_dict)
            self.training_curve = list(state_dict.get("training_curve", ()))

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if stage == "fit":
            outputs.separate_folders(trainer, self._task)  # the model may have added callbacks
            callbacks = trainer.callbacks  # type: ignore[attr-defined]
            self._can_pause &= not any(isinstance(each, _UNPAUSABLE) for each in callbacks)
            private.between_epochs(trainer, lambda: self._between_epochs(trainer))
            self._held_back = list(filter(_keeps_only_the_latest, trainer.checkpoint_callbacks))
            for each in self._held_back:
                each.save_top_k = 0
            if trainer.loggers:
                self._open_runs(trainer)

    def _open_runs(self, trainer: Trainer) -> None:
        task = self._task
        if task.resume_step is None and loggers.has_runs(task):  # it starts again after a crash
            outputs.empty_logs(trainer)
        loggers.remember_runs(trainer, task)
        private.after_train_start(trainer, lambda: loggers.log_parameters(trainer, task.parameters))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._job.scoring.split == "training" and 0 < self.best_step <= len(self.training_curve):
            loggers.log_score(trainer, self.training_curve[self.best_step - 1])

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scoring = self._job.scoring
        if scoring.split == "test":
            loggers.log_score(trainer, logged.find(logged.numbers(trainer), scoring.test_names))

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        # After a whole training, the user's own code may have more to log.
        if "model" in self._job.config or self._reporter.decision is not Decision.CONTINUE:
            loggers.close_runs()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: Any) -> None:
        loggers.close_runs(exit_code=1)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_validation_end(trainer, pl_module)
        self._let_checkpoints_save_at_the_end(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_epoch_end(trainer, pl_module)
        values = self._means.end_epoch(trainer)
        if (missing := len(self.curve) - len(self.training_curve)) > 0:
            self.training_curve += [self._training_value(values)] * missing
        self._let_checkpoints_save_at_the_end(trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._means.add_batch(trainer)

    def _training_value(self, values: dict[str, float]) -> float | None:
        scoring = self._job.scoring
        names = [
            name
            for name in scoring.training_names
            if name != self.monitor or not self._from_validation
        ]
        if scoring.split == "training":
            return logged.require(values, names, "in training")
        return logged.find(values, names)

    def _let_checkpoints_save_at_the_end(self, trainer: Trainer) -> None:
        """Lightning's default would leave a whole checkpoint behind for every trial cut short."""
        is_ending = self._may_be_last_report or trainer.should_stop
        if is_ending and self._reporter.decision is not Decision.STOP:
            for each in self._held_back:
                each.save_top_k = 1

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._reporter.start_training()

    def _on_report(self, trainer: Trainer, progress: Progress) -> None:
        if self._reporter.decision is not Decision.CONTINUE:
            return
        if trainer.loggers and self._job.scoring.split == "validation":
            best_of = min if self._job.scoring.goal == "minimize" else max
            loggers.log_score(trainer, best_of(filter(math.isfinite, self.curve), default=None))
        self._may_be_last_report = len(self.curve) >= (progress.horizon or 0)
        verdict = on_rank_zero(trainer, lambda: self._ask(trainer, progress))
        self._reporter.obey(verdict)
        if verdict.save_weights:
            self.best_step = len(self.curve)
            if self._job.scoring.split == "test" or not self._job.options.skip_save_model:
                saving.save_weights(trainer, self._files.checkpoint("best", self.best_step))
                self._remove_old_weights(trainer)
        if verdict.decision is Decision.STOP:
            # The study has allowed for min_epochs, and only NaN gets here before it.
            private.ignore_minimum_length(trainer)
            trainer.should_stop = True

    def _ask(self, trainer: Trainer, progress: Progress) -> Verdict:
        metrics, when = logged.numbers(trainer), f"by the time of {self.monitor!r}"
        others = [logged.require(metrics, each, when) for each in self._job.scoring.other_metrics]
        return self._reporter.send([self.curve[-1], *others], progress, self._can_pause, metrics)

    def _between_epochs(self, trainer: Trainer) -> None:
        # If the user's own EarlyStopping has fired, the trial finishes rather than pauses.
        if trainer.fit_loop.done or (trainer.should_stop and private.may_stop_early(trainer)):
            return
        self.paused = self._reporter.decision is Decision.PAUSE
        if self.paused or on_rank_zero(trainer, self._save_is_due):
            self._save(trainer)
        if self.paused:
            private.leave_fit(trainer)

    def _save_is_due(self) -> bool:
        shortest, longest = _SAVE_INTERVALS
        interval = min(max(self.save_seconds / _SAVE_SHARE, shortest), longest)
        return self._can_pause and time.monotonic() - self._saved_at >= interval

    def _save(self, trainer: Trainer) -> None:
        began, step = time.monotonic(), len(self.curve)
        saving.save_for_resuming(trainer, self._files.checkpoint("resume", step))
        if trainer.is_global_zero:
            self._files.remove("resume", keep=[step])
        self._best_step_at_save = self.best_step
        self._remove_old_weights(trainer)
        self._saved_at = time.monotonic()
        self.save_seconds = self._saved_at - began

    def _remove_old_weights(self, trainer: Trainer) -> None:
        """After a crash, the best step is again the one at the last save."""
        if trainer.is_global_zero:
            self._files.remove("best", keep=[self.best_step, self._best_step_at_save])


def _keeps_only_the_latest(callback: Any) -> bool:
    if type(callback) not in in_each("callbacks.ModelCheckpoint"):
        return False
    keeps_one = callback.save_top_k == 1 and not callback.save_last
    return keeps_one and callback.monitor is None and callback.every_n_epochs == 1
