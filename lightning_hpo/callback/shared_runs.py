"""Joins a callback's assessor to a history folder, where processes learn from each other."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from pytorch_lightning import Trainer

from lightning_hpo.assessors import Assessor
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.trial import State
from lightning_hpo.storage.history import HistoryReader, RunJournal
from lightning_hpo.storage.journal import JOURNAL

_SHARE_OF_TIME_FOR_LOOKING = 0.005
_LONGEST_VALUE = 200
# Several callbacks may share an assessor, which must hear of each run once.
_heard: WeakKeyDictionary[Assessor, dict[str, State]] = WeakKeyDictionary()


class SharedRuns:
    """Serves one run, on its first rank."""

    def __init__(
        self, folder: Path, run: str, assessor: Assessor, monitor: str, trainer: Trainer
    ) -> None:
        self._run, self._assessor = run, assessor
        self._heard = _heard.setdefault(assessor, {})
        self._reader = HistoryReader(folder, monitor, assessor.optimize_mode)
        self._written = 0
        self._next_look = 0.0
        self._journal: RunJournal | None
        try:
            (folder / JOURNAL).mkdir(parents=True, exist_ok=True)
            self._journal = RunJournal(
                folder, run, monitor, assessor.optimize_mode, _hparams(trainer)
            )
        except OSError as error:
            raise ConfigError(
                f"cannot write to {folder}: {error.strerror}.", ("history",)
            ) from None
        self.catch_up()
        self._next_look = 0.0  # the first look read everything, and later ones cost less

    @property
    def has_a_finished_run(self) -> bool:
        return State.COMPLETED in self._heard.values()

    def catch_up(self) -> None:
        """Tell the assessor of the runs that have ended elsewhere. A killed run never ends."""
        began = time.monotonic()
        if began < self._next_look:
            return
        for name, trial in self._reader.news():
            if trial.state.ended and name not in self._heard:
                self._heard[name] = trial.state
                finite = [value for value in trial.values if math.isfinite(value)]
                self._assessor.trial_plan(name, trial.horizon, trial.reports_per_epoch)
                self._assessor.recall(name, finite, trial.state is State.COMPLETED)
        self._next_look = began + (time.monotonic() - began) / _SHARE_OF_TIME_FOR_LOOKING

    def record(self, curve: list[float], horizon: int | None, reports_per_epoch: float) -> None:
        """A resumed run writes its earlier values too."""
        with self._writing():
            for value in curve[self._written :]:
                if self._journal is not None:
                    self._journal.report(value, horizon, reports_per_epoch)
        self._written = len(curve)

    def end(self, state: State, reason: str | None, error: str | None) -> None:
        self._heard[self._run] = state
        with self._writing():
            if self._journal is not None:
                self._journal.end(state, reason, error)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """The training matters more than its record."""
        try:
            yield
        except OSError as error:
            self._journal = None
            warnings.warn(f"This run is left out of the history: {error}", stacklevel=1)


def _hparams(trainer: Trainer) -> dict[str, Any]:
    """Under the names that a sweep file would give them."""
    owners = {"model": trainer.lightning_module, "data": trainer.datamodule}  # type: ignore[attr-defined]
    return dict(_flattened({name: getattr(each, "hparams", {}) for name, each in owners.items()}))


def _flattened(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        elif not str(name).startswith("_"):
            yield f"{prefix}{name}", _storable(value)


def _storable(value: Any) -> Any:
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, (list, tuple)) and len(value) <= _LONGEST_VALUE:
        return [_storable(each) for each in value]
    if value is None or type(value) in (bool, int, float):
        return value
    return str(value)[:_LONGEST_VALUE]
