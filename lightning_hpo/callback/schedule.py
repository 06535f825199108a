"""Where a Trainer is in its training, and how many more reports it will make.

Progress is counted in batches: `global_step` stands still under gradient accumulation, and
doubles with two optimizers.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from pytorch_lightning import Trainer

from lightning_hpo.callback.learning_rate import read_schedule
from lightning_hpo.compat import private
from lightning_hpo.core.trial import Schedule


@dataclass(frozen=True)
class Progress:
    epoch: float  # epochs done, with the fraction of the current one
    horizon: int | None  # reports in a full run
    earliest: int  # the first report at which `min_epochs` and `min_steps` let the run end
    reports_per_epoch: float
    last_in_epoch: bool
    schedule: Schedule | None = None


def has_limit(trainer: Trainer) -> bool:
    return private.epoch_limit(trainer) is not None or trainer.max_steps != -1


def measure(
    trainer: Trainer, reports: int, from_validation: bool, epochs: float | None = None
) -> Progress:
    """The progress at the run's `reports`-th report. `epochs` stands in for missing limits."""
    clock = _Clock(trainer, from_validation)
    # A model may log its metric in only some of its validations.
    logged_share = min(reports / max(clock.checks_by(clock.now), 1), 1.0) if clock.planned else 1.0

    def reports_by(batches: float) -> float:
        if not clock.planned:
            return reports * max(batches / clock.now, 1.0)
        return reports + logged_share * max(
            clock.checks_by(batches) - clock.checks_by(clock.now), 0
        )

    end = clock.end(epochs)
    least = max(
        trainer.min_epochs * clock.epoch_size if trainer.min_epochs else 0,
        clock.batches_for(trainer.min_steps or 0),
    )
    if least <= clock.now:
        earliest = 1
    else:
        earliest = math.floor(reports_by(least - 1)) + 1 if least < math.inf else reports + 1
    return Progress(
        epoch=trainer.current_epoch + clock.in_epoch / clock.epoch_size,
        horizon=math.floor(reports_by(end) + 1e-9) if end < math.inf else None,
        earliest=earliest,
        reports_per_epoch=clock.checks_per_epoch(reports) * logged_share,
        last_in_epoch=clock.is_last_check_in_epoch(),
        schedule=read_schedule(trainer, clock.now, end, clock.epoch_size),
    )


def planned_batches(trainer: Trainer, epochs: float | None) -> float:
    """Of the whole run; infinite if that cannot be told yet."""
    return _Clock(trainer, from_validation=False).end(epochs)


class _Clock:
    """The batches after which the Trainer checks the metric."""

    def __init__(self, trainer: Trainer, from_validation: bool) -> None:
        self._trainer = trainer
        self._from_validation = from_validation
        self.in_epoch = private.batches_done_in_epoch(trainer)
        self.epoch_size = float(trainer.num_training_batches)
        if self.epoch_size == math.inf:
            self.epoch_size = self._observed_epoch_size()
        before = private.batches_done(trainer) - self.in_epoch
        if self.epoch_size < math.inf:
            before = round(trainer.current_epoch * self.epoch_size)
        self.now = max(before + self.in_epoch, 1)
        # None if validation goes by the time of day.
        interval = trainer.val_check_batch if from_validation else math.inf
        self._interval = self.epoch_size if interval == math.inf else interval or math.inf
        self._epochs_apart = trainer.check_val_every_n_epoch if from_validation else 1
        self.planned = self._interval < math.inf

    def _observed_epoch_size(self) -> float:
        """For a loader with no length; infinite until an epoch has ended."""
        if self._trainer.is_last_batch:
            return self.in_epoch
        epochs = self._trainer.current_epoch
        return (
            (private.batches_done(self._trainer) - self.in_epoch) / epochs if epochs else math.inf
        )

    def end(self, epochs: float | None) -> float:
        """`epochs` stands in for missing limits."""
        trainer = self._trainer
        limit = private.epoch_limit(trainer) if has_limit(trainer) else epochs
        return min(
            limit * self.epoch_size if limit else math.inf,
            self.batches_for(trainer.max_steps) if trainer.max_steps != -1 else math.inf,
        )

    def batches_for(self, steps: int) -> float:
        trainer = self._trainer
        if not trainer.lightning_module.automatic_optimization and trainer.global_step:
            return steps * self.now / trainer.global_step
        accumulated = trainer.accumulate_grad_batches
        if self.epoch_size == math.inf:
            return steps * accumulated
        epochs, rest = divmod(steps, math.ceil(self.epoch_size / accumulated))
        return epochs * self.epoch_size + rest * accumulated

    def checks_by(self, batches: float) -> float:
        if not self._from_validation:
            return math.ceil(batches / self.epoch_size)  # a cut-off epoch ends with its hooks too
        if self._epochs_apart is None or self.epoch_size == math.inf:
            return batches // self._interval
        epochs, rest = divmod(batches, self.epoch_size)
        checks = (epochs // self._epochs_apart) * (self.epoch_size // self._interval)
        return checks + (rest // self._interval if (epochs + 1) % self._epochs_apart == 0 else 0)

    def checks_per_epoch(self, reports: int) -> float:
        if self.epoch_size == math.inf:
            return float(reports)  # at least
        if not self.planned:
            return reports * self.epoch_size / self.now
        if self._epochs_apart is None:
            return self.epoch_size / self._interval
        return (self.epoch_size // self._interval) / self._epochs_apart

    def is_last_check_in_epoch(self) -> bool:
        if self._trainer.is_last_batch or not self._from_validation:
            return True
        if self._trainer.num_training_batches == math.inf or not self.planned:
            return False
        epoch_end = self.now - self.in_epoch + self.epoch_size
        return self.checks_by(epoch_end) == self.checks_by(self.now)
