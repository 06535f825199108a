"""The callback through which a sweep watches, stops, pauses and saves one trial's `fit`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningModule, Trainer

from lightning_hpo.callback.schedule import Progress
from lightning_hpo.callback.watcher import MetricWatcher, on_rank_zero
from lightning_hpo.compat import loops, private, shards
from lightning_hpo.compat.namespaces import in_each
from lightning_hpo.core.trial import Decision
from lightning_hpo.runtime import logged
from lightning_hpo.runtime.job import Job
from lightning_hpo.runtime.logger_runs import LoggerRuns
from lightning_hpo.runtime.messages import Ended, LetGo, Outcome, Report, Task
from lightning_hpo.runtime.recovery import (
    Checkpointer,
    SavedFiles,
    UnfaithfulCheckpoint,
    at_safe_points,
)
from lightning_hpo.runtime.reporter import Reporter
from lightning_hpo.runtime.returned import require_fitting_default
from lightning_hpo.runtime.weights import BestWeights
from lightning_hpo.storage.checkpoints import TrialFiles


class TrialCallback(MetricWatcher):
    def __init__(
        self, job: Job, task: Task, reporter: Reporter, weights: BestWeights, runs: LoggerRuns
    ) -> None:
        names = (task.guide,) if task.guide else job.scoring.curve_names
        super().__init__(names, job.scoring.horizon_epochs)
        self.scored_step = self._scored_step_at_save = task.scored_step
        self._job, self._task, self._reporter = job, task, reporter
        self._weights, self._runs, self._files = weights, runs, TrialFiles(task.directory)
        self._training_curve: list[float | None] = []  # at the end of each report's epoch
        self._means = logged.EpochMeans(job.scoring.training_names)
        self._awaits_state = False
        self._is_recovered = self._has_left = self._may_be_last_report = False
        self._let_go: LetGo | None = None
        self._is_terminated = False
        self._held_back: list[Any] = []

    def follow(
        self, trainer: Trainer, fit_from: Callable[[Path | None], None], saved_files: SavedFiles
    ) -> Ended:
        task = self._task
        trainer.callbacks.insert(0, self)  # type: ignore[attr-defined]
        if task.fraction < 1:
            private.shorten_epochs(trainer, task.fraction)
        self._weights.watch(trainer)
        self._checkpointer = Checkpointer(
            trainer, self._job.trust_checkpoints, self._runs, saved_files
        )
        if trainer.world_size == 1:  # as when SLURM signals every process of a job
            loops.on_sigterm(trainer, lambda: setattr(self, "_is_terminated", True))
        try:
            if task.resume_step is None:
                fit_from(None)
            else:
                path = self._files.checkpoint("resume", task.resume_step)
                on_restored = functools.partial(self._on_restored, trainer)
                self._checkpointer.resume(path, fit_from, task.was_cut_off, on_restored)
        except UnfaithfulCheckpoint as error:
            outcome = Outcome.OLD_CHECKPOINT if error.is_version_1 else Outcome.UNFAITHFUL
            return Ended(outcome, error.summary)
        self._weights.flush()
        if self._has_left:
            return Ended(Outcome.LET_GO, stats=self._stats())
        if not self.curve:
            return Ended(Outcome.FAILED, self.why_never_logged(trainer))
        return Ended(Outcome.FINISHED, score=self._training_score(), stats=self._stats())

    def _on_restored(self, trainer: Trainer, unreadable: list[str]) -> None:
        self._before_epoch = dict(trainer.callback_metrics)
        self._is_recovered |= bool(unreadable)

    def _stats(self) -> dict[str, Any]:
        has_values = any(value is not None for value in self._training_curve)
        return {"training": list(self._training_curve)} if has_values else {}

    def _training_score(self) -> float | None:
        has_value = 0 < self.scored_step <= len(self._training_curve)
        if self._job.scoring.split == "training" and has_value:
            return self._training_curve[self.scored_step - 1]
        return None

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "training_curve": list(self._training_curve),
            "recovered": self._is_recovered,
            "means": self._means.state_dict(),
            "has_validated": self._has_validated,
            "may_come_later": self._may_come_later,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._awaits_state:  # the user's own checkpoints may come from another trial
            self._awaits_state = False
            super().load_state_dict(state_dict)
            self._training_curve = list(state_dict["training_curve"])
            self._is_recovered = state_dict.get("recovered", False)  # format 1 lacks these
            self._means.load_state_dict(state_dict.get("means", {}))
            self._has_validated = state_dict.get("has_validated", False)
            self._may_come_later = state_dict.get("may_come_later", False)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if stage == "fit":
            at_safe_points(trainer, lambda: self._at_safe_point(trainer))
            self._runs.begin_fit(trainer, self._task.resume_step is not None)
            self._held_back = list(filter(_keeps_only_the_latest, trainer.checkpoint_callbacks))
            for each in self._held_back:
                each.save_top_k = 0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._awaits_state = self._task.resume_step is not None  # it comes after this hook
        self._reporter.begin_training()

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._means.add_batch(trainer)
        self._reporter.show_progress(private.batches_done(trainer))
        if trainer.world_size == 1:  # several ranks can agree to leave only at a report
            self._let_go = self._reporter.let_go

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_validation_end(trainer, pl_module)
        self._let_checkpoints_save_at_the_end(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_epoch_end(trainer, pl_module)
        values = self._means.end_epoch(trainer)
        missing = len(self.curve) - len(self._training_curve)
        if missing > 0:
            self._training_curve += [self._training_value(values)] * missing
        self._let_checkpoints_save_at_the_end(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_end(trainer, pl_module)
        score = self._training_score()
        if score is not None:
            self._runs.log_score(trainer, score)

    def _training_value(self, values: dict[str, float]) -> float | None:
        scoring = self._job.scoring
        taken = self.monitor if self._from_validation else None
        names = [name for name in scoring.training_names if name != taken]
        if scoring.split == "training":
            return logged.require(values, names, "in training")
        return logged.find(values, names)

    def _let_checkpoints_save_at_the_end(self, trainer: Trainer) -> None:
        """Lightning's default would leave a whole checkpoint behind for every trial cut short."""
        is_cut_short = self._reporter.is_stopped and self._job.scoring.split != "test"
        if (self._may_be_last_report or trainer.should_stop) and not is_cut_short:
            for each in self._held_back:
                each.save_top_k = 1

    def _on_report(self, trainer: Trainer, progress: Progress) -> None:
        if self._reporter.is_stopped:
            return
        self._may_be_last_report = len(self.curve) >= (progress.horizon or 0)
        if not self._task.guide:
            require_fitting_default(self.monitor, self._job.scoring)
        self._log_score(trainer)
        report = on_rank_zero(trainer, lambda: self._report(trainer, progress))
        verdict = self._reporter.send(report, private.batches_done(trainer))
        if verdict.save_weights:
            self._keep_weights(trainer)
        if verdict.decision is Decision.STOP:
            # The study has allowed for min_epochs, and only NaN gets here before it.
            private.ignore_minimum_length(trainer)
            trainer.should_stop = True
        elif verdict.decision is Decision.PAUSE:
            self._wait(trainer)

    def _log_score(self, trainer: Trainer) -> None:
        scoring, finite = self._job.scoring, list(filter(math.isfinite, self.curve))
        if trainer.loggers and finite and scoring.split == "validation":
            best = min(finite) if scoring.goal == "minimize" else max(finite)
            self._runs.log_score(trainer, finite[-1] if scoring.rule == "last" else best)

    def _report(self, trainer: Trainer, progress: Progress) -> Report:
        metrics, when = logged.numbers(trainer), f"by the time of {self.monitor!r}"
        others = [logged.require(metrics, each, when) for each in self._job.scoring.other_metrics]
        counts_steps = trainer.max_steps > 0 and private.epoch_limit(trainer) is None
        return Report(
            values=(self.curve[-1], *others),
            epoch=progress.epoch,
            horizon=progress.horizon,
            unit="step" if counts_steps else "epoch",
            global_step=trainer.global_step,
            can_scout=True,
            earliest=progress.earliest,
            reports_per_epoch=progress.reports_per_epoch,
            schedule=progress.schedule,
            recovered=self._is_recovered,
            metrics=metrics,
        )

    def _keep_weights(self, trainer: Trainer) -> None:
        self.scored_step = len(self.curve)
        if self._job.scoring.split == "test" or not self._job.options.skip_save_model:
            self._weights.keep(trainer, self.scored_step)
            self._prune_weights(trainer)

    def _prune_weights(self, trainer: Trainer) -> None:
        """After a crash, the step that counts is again the one at the last save."""
        if trainer.is_global_zero:
            self._weights.prune([self.scored_step, self._scored_step_at_save])

    def _wait(self, trainer: Trainer) -> None:
        # If the user's own EarlyStopping has fired, the trial finishes rather than pauses.
        if trainer.should_stop and private.may_stop_early(trainer):
            return
        for logger in trainer.loggers:
            logger.save()
        self._weights.flush_if_quick()  # in case the waiting process is killed
        waited = self._reporter.wait(self._stats())
        self._checkpointer.exclude(waited)
        self._weights.exclude(waited)
        private.exclude_from_max_time(trainer, waited)
        self._let_go = on_rank_zero(trainer, lambda: self._reporter.let_go)

    def _at_safe_point(self, trainer: Trainer) -> None:
        if self not in trainer.callbacks:  # type: ignore[attr-defined]
            return  # a learning-rate finder is borrowing the loop
        if self._is_terminated and self._let_go is None:
            self._let_go = LetGo(save=True)
        if self._may_save(trainer) and self._wants_to_save():
            self._save(trainer)
        if self._let_go:
            self._has_left = True
            private.leave_fit(trainer)

    def _wants_to_save(self) -> bool:
        return self._let_go.save if self._let_go else self._checkpointer.is_due()

    def _may_save(self, trainer: Trainer) -> bool:
        """While a checkpoint is written, the one before it is still there."""
        if self._job.options.skip_save_progress or shards.is_sharded(trainer):
            return False
        copies = 1 if self._let_go else 2
        return copies * self._checkpointer.expected_bytes <= self._task.disk_limit_mb * 2**20

    def _save(self, trainer: Trainer) -> None:
        step = len(self.curve)
        self._weights.flush()
        self._checkpointer.save(self._files.checkpoint("resume", step))
        if trainer.is_global_zero:
            self._files.remove("resume", keep=[step])
        self._scored_step_at_save = self.scored_step
        self._prune_weights(trainer)


def _keeps_only_the_latest(callback: Any) -> bool:
    if type(callback) not in in_each("callbacks.ModelCheckpoint"):
        return False
    keeps_one = callback.save_top_k == 1 and not callback.save_last
    return keeps_one and callback.monitor is None and callback.every_n_epochs == 1
