"""Picks each new value of one metric out of a running Trainer."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from pytorch_lightning import LightningModule, Trainer

from lightning_hpo.callback.missing_metric import may_come_later, why_never_logged
from lightning_hpo.callback.schedule import Progress, measure
from lightning_hpo.compat import private
from lightning_hpo.compat.namespaces import in_each, overrides_hook
from lightning_hpo.core.errors import ConfigError

T = TypeVar("T")

if TYPE_CHECKING:
    from pytorch_lightning import Callback

    LateCallback = Callback
else:

    class LateCallback(*in_each("callbacks.EarlyStopping")):
        """Only EarlyStopping and Checkpoint callbacks run after the model's epoch-end hook."""

        # For code that takes us for `trainer.early_stopping_callback`.
        patience, wait_count, stopped_epoch = math.inf, 0, 0


class MetricWatcher(LateCallback):
    """Calls `_on_report` once for each value that the model logs while fitting.

    A metric from validation is read after each validation, and any other at each epoch's end.
    Under DDP, all ranks get rank 0's value. `names` are the spellings to look for, best first.
    """

    def __init__(self, names: Sequence[str], horizon_epochs: float | None = None) -> None:
        self.monitor = names[0]
        self.curve: list[float] = []
        self._names = tuple(names)
        self._horizon_epochs = horizon_epochs
        self._from_validation: bool | None = None  # None until the metric has been seen
        self._reported_at = -1
        self._has_validated = self._may_come_later = False
        self._before_validation: dict[str, Any] = {}
        self._before_epoch: dict[str, Any] = {}

    def _on_report(self, trainer: Trainer, progress: Progress) -> None:
        """A value has been added to `curve`."""
        raise NotImplementedError

    @property
    def state_key(self) -> str:
        return self._generate_state_key(monitor=self._names[0])

    def state_dict(self) -> dict[str, Any]:
        return {
            "monitor": self.monitor,
            "curve": list(self.curve),
            "from_validation": self._from_validation,
            "reported_at": self._reported_at,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.monitor = state_dict["monitor"]
        self.curve = list(state_dict["curve"])
        self._from_validation = state_dict["from_validation"]
        self._reported_at = state_dict["reported_at"]

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            self._from_validation, self._has_validated = None, False
            self._may_come_later = False
            self._take_place(trainer)

    def _take_place(self, trainer: Any) -> None:
        """After the user's callbacks, which may log the metric or stop, but before checkpoints."""
        others = [each for each in trainer.callbacks if each is not self]
        others.insert(len(others) - len(trainer.checkpoint_callbacks), self)
        trainer.callbacks = others

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._before_validation = dict(trainer.callback_metrics)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._before_epoch = dict(trainer.callback_metrics)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not _is_training(trainer) or self._from_validation is False:
            return
        self._has_validated = True
        self._read(trainer, self._before_validation, from_validation=True)
        if self._from_validation is None and not self._may_come_at_epoch_end(trainer):
            self._require_prospect(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not _is_training(trainer) or self._from_validation:
            return
        validates = trainer.enable_validation
        # Until a validation has run, it may yet log the same name, or a better spelling of it.
        if validates and not self._has_validated and len(self._names) > 1:
            return
        self._read(trainer, self._before_epoch, from_validation=False)
        if self._from_validation is None and (self._has_validated or not validates):
            self._require_prospect(trainer)

    def _read(self, trainer: Trainer, before: dict[str, Any], from_validation: bool) -> None:
        found = on_rank_zero(trainer, lambda: self._new_value(trainer, before))
        if found is None:
            return
        self.monitor, value = found
        self._from_validation = from_validation
        # A resumed run may validate again at the point where it was saved.
        if self._reported_at != private.batches_done(trainer):
            self._reported_at = private.batches_done(trainer)
            self.curve.append(value)
            progress = measure(trainer, len(self.curve), from_validation, self._horizon_epochs)
            self._on_report(trainer, progress)

    def _new_value(self, trainer: Trainer, before: dict[str, Any]) -> tuple[str, float] | None:
        metrics = trainer.callback_metrics
        for name in self._names if self._from_validation is None else (self.monitor,):
            # Lightning keeps an old value's tensor until the name is logged again.
            if name in metrics and metrics[name] is not before.get(name):
                return name, float(metrics[name])
        return None

    def _may_come_at_epoch_end(self, trainer: Trainer) -> bool:
        owners = (trainer.lightning_module, *trainer.callbacks)  # type: ignore[attr-defined]
        return on_rank_zero(
            trainer,
            lambda: (
                not private.pending_training_metrics(trainer).isdisjoint(self._names)
                or any(overrides_hook(owner, "on_train_epoch_end") for owner in owners)
            ),
        )

    def _require_prospect(self, trainer: Trainer) -> None:
        """The metric was due, and has not come."""
        if not self._may_come_later:
            self._may_come_later = on_rank_zero(
                trainer, lambda: self._has_validated and may_come_later(trainer, self._names)
            )
        if not self._may_come_later:
            raise ConfigError(self.why_never_logged(trainer))

    def why_never_logged(self, trainer: Trainer) -> str:
        return why_never_logged(trainer, self._names, self._has_validated)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._may_come_later and self._from_validation is None:
            raise ConfigError(self.why_never_logged(trainer))


def on_rank_zero(trainer: Trainer, compute: Callable[[], T]) -> T:
    """Compute once, and give every rank the result."""
    result = trainer.strategy.broadcast(compute() if trainer.is_global_zero else None)
    return result  # type: ignore[return-value]


def _is_training(trainer: Trainer) -> bool:
    fast_dev_run = trainer.fast_dev_run  # type: ignore[attr-defined]
    return trainer.state.fn == "fit" and not trainer.sanity_checking and not fast_dev_run
