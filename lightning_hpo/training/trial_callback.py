"""The callback through which a sweep watches, stops and pauses one trial."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from pytorch_lightning import LightningModule, Trainer

from lightning_hpo.storage.checkpoints import TrialFiles
from lightning_hpo.training import outputs, private, saving
from lightning_hpo.training.cuda import Meter
from lightning_hpo.training.messages import Job, Report, Train, Usage
from lightning_hpo.training.schedule import Progress
from lightning_hpo.training.watcher import MetricWatcher, on_rank_zero
from lightning_hpo.trial import Decision

# Checkpoints against crashes take 2% of the time, but come within these many seconds of each other.
_SAVE_SHARE = 0.02
_SAVE_INTERVALS = (5.0, 120.0)
_SECONDS_BETWEEN_USAGES = 2.0


class TrialCallback(MetricWatcher):
    def __init__(
        self,
        job: Job,
        task: Train,
        ask: Callable[[Report], Any],
        meter: Meter | None,
        began: float,
    ) -> None:
        super().__init__(job.metric_names, job.horizon_epochs)
        self.paused = False
        self.save_seconds = 0.0
        self._task, self._ask, self._meter = task, ask, meter
        self._files = TrialFiles(task.directory)
        self._decision = Decision.CONTINUE
        self._best_step_at_save = self._best_step = task.best_step
        self._overhead = 0.0
        self._mark = self._saved_at = began
        self._measured_at = -_SECONDS_BETWEEN_USAGES

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        for callback in trainer.checkpoint_callbacks:
            if getattr(callback, "dirpath", None):
                callback.dirpath = outputs.own_folder(callback.dirpath, self._task)  # type: ignore[attr-defined]
        private.between_epochs(trainer, lambda: self._between_epochs(trainer))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._overhead = self._lap()

    def _on_report(self, trainer: Trainer, progress: Progress) -> None:
        if self._decision is not Decision.CONTINUE:
            return
        verdict = on_rank_zero(trainer, lambda: self._ask(self._report(trainer, progress)))
        self._decision = verdict.decision
        if self._meter is not None:
            self._meter.cap(verdict.memory_mb)
        if verdict.save_weights:
            self._best_step = len(self.history)
            saving.save_weights(trainer, self._files.checkpoint("best", self._best_step))
            self._remove_old_weights(trainer)
        if self._decision is Decision.STOP:
            # The study has allowed for min_epochs, and only NaN gets here before it.
            private.ignore_minimum_length(trainer)
            trainer.should_stop = True

    def _report(self, trainer: Trainer, progress: Progress) -> Report:
        overhead, self._overhead = self._overhead, 0.0
        metrics = trainer.callback_metrics
        return Report(
            value=self.history[-1],
            epoch=progress.epoch,
            horizon=progress.horizon,
            earliest=progress.earliest,
            reports_per_epoch=progress.reports_per_epoch,
            can_pause=self._task.can_pause and progress.last_in_epoch,
            seconds=self._lap(),
            overhead=overhead,
            metrics={name: float(each) for name, each in metrics.items() if each.numel() == 1},
            usage=self._usage(),
        )

    def _usage(self) -> Usage | None:
        if self._meter is None or time.monotonic() - self._measured_at < _SECONDS_BETWEEN_USAGES:
            return None
        self._measured_at = time.monotonic()
        return self._meter.read()

    def _between_epochs(self, trainer: Trainer) -> None:
        # If the user's own EarlyStopping has fired, the trial finishes rather than pauses.
        if trainer.fit_loop.done or (trainer.should_stop and private.may_stop_early(trainer)):
            return
        self.paused = self._decision is Decision.PAUSE
        if self.paused or on_rank_zero(trainer, self._save_is_due):
            self._save(trainer)
        if self.paused:
            private.leave_fit(trainer)

    def _save_is_due(self) -> bool:
        shortest, longest = _SAVE_INTERVALS
        interval = min(max(self.save_seconds / _SAVE_SHARE, shortest), longest)
        return self._task.can_pause and time.monotonic() - self._saved_at >= interval

    def _save(self, trainer: Trainer) -> None:
        began, step = time.monotonic(), len(self.history)
        saving.save_for_resuming(trainer, self._files.checkpoint("resume", step))
        if trainer.is_global_zero:
            self._files.remove("resume", keep=[step])
        self._best_step_at_save = self._best_step
        self._remove_old_weights(trainer)
        self._saved_at = time.monotonic()
        self.save_seconds = self._saved_at - began

    def _remove_old_weights(self, trainer: Trainer) -> None:
        """After a crash, the best step is again the one at the last save."""
        if trainer.is_global_zero:
            self._files.remove("best", keep=[self._best_step, self._best_step_at_save])

    def _lap(self) -> float:
        earlier, self._mark = self._mark, time.monotonic()
        return self._mark - earlier
