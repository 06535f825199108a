"""A scout's run: it trains a little, validates early, and leaves no trace but that value."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pytorch_lightning import LightningModule, Trainer

from lightning_hpo.callback.schedule import Progress, planned_batches
from lightning_hpo.callback.watcher import MetricWatcher
from lightning_hpo.compat import private
from lightning_hpo.core.errors import SweepError
from lightning_hpo.runtime.job import Job
from lightning_hpo.runtime.messages import Ended, Outcome, Task
from lightning_hpo.runtime.options.patching import Patch
from lightning_hpo.runtime.reporter import Reporter

if TYPE_CHECKING:
    from lightning_hpo.runtime.following import Follower

VARIABLES = {"LIGHTNING_HPO_SCOUT": "1", "WANDB_MODE": "disabled", "COMET_START_ONLINE": "0"}


class _Over(BaseException):
    pass


class Scout(MetricWatcher):
    def __init__(self, job: Job, task: Task, reporter: Reporter) -> None:
        names = (task.guide,) if task.guide else job.scoring.curve_names
        super().__init__(names, job.scoring.horizon_epochs)
        self._share, self._reporter = task.scout_share or 0.0, reporter
        self._is_looking = False
        self._ended = Ended(Outcome.FAILED, "The scout's validation did not log the metric.")

    def run(self, trainer: Any, fit_from: Callable[[Path | None], None]) -> Ended:
        trainer.callbacks = [self, *_without_checkpoints(trainer)]
        with suppress(_Over):
            fit_from(None)
        return self._ended

    def setup(self, trainer: Any, pl_module: LightningModule, stage: str) -> None:
        """By now the model's `configure_callbacks` has added its own."""
        trainer.callbacks = _without_checkpoints(trainer)
        super().setup(trainer, pl_module, stage)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._reporter.begin_training()

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        done = private.batches_done(trainer)
        self._reporter.show_progress(done)
        if trainer.world_size == 1 and self._reporter.let_go:
            self._ended = Ended(Outcome.LET_GO)
            raise _Over
        whole = planned_batches(trainer, self._horizon_epochs)
        if whole == math.inf:
            raise SweepError("A scout cannot tell how long the run is.")
        if done >= self._share * whole:
            self._is_looking = True
            private.validate_and_stop(trainer)

    def _on_report(self, trainer: Trainer, progress: Progress) -> None:
        if self._is_looking:
            self._ended = self._reporter.end_scout(self.curve[-1])
            raise _Over


def _without_checkpoints(trainer: Any) -> list[Any]:
    return [each for each in trainer.callbacks if each not in trainer.checkpoint_callbacks]


def silence_wandb(module: ModuleType, follower: Follower) -> list[Patch]:
    """`module` is wandb. The code may name a mode, which counts for more than the variable."""

    def init(original: Any, *arguments: Any, **options: Any) -> Any:
        return original(*arguments, **options | {"mode": "disabled"})

    return [Patch(module, "init", init)]
