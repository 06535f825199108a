"""Saves a training, and goes on from a checkpoint if that proves faithful."""

from __future__ import annotations

import functools
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cloudpickle
import torch
from pytorch_lightning import Trainer

from lightning_hpo.compat import loops
from lightning_hpo.runtime.logger_runs import LoggerRuns
from lightning_hpo.runtime.recovery import version_1
from lightning_hpo.runtime.recovery.hooks import side_effects_undone
from lightning_hpo.runtime.recovery.pacing import Pacer, expected_bytes
from lightning_hpo.runtime.recovery.position import EpochStart, Position
from lightning_hpo.runtime.recovery.ranks import gather_snapshots, names_from_all_ranks
from lightning_hpo.runtime.recovery.saved_files import SavedFiles
from lightning_hpo.runtime.recovery.snapshot import Snapshot, read_origin
from lightning_hpo.storage.files import disk_trouble, replacing

_NAMES_SHOWN = 3
_OURS = "lightning_hpo"
_HYPER_PARAMETERS = ("hyper_parameters", "hparams_type")


class UnfaithfulCheckpoint(BaseException):
    """Going on from the checkpoint might not compute what the unbroken training would.

    It is no `Exception`, so that the user's `except Exception` lets it through.

    Args:
        names: What differs or cannot be read, such as `model.history`.
        is_version_1: Whether the checkpoint's format is the cause, and not the user's code.
    """

    def __init__(self, names: Sequence[str], is_version_1: bool = False) -> None:
        super().__init__(list(names))
        self.names, self.is_version_1 = list(names), is_version_1

    @property
    def summary(self) -> str:
        more = f" and {len(self.names) - _NAMES_SHOWN} more" * (len(self.names) > _NAMES_SHOWN)
        return ", ".join(self.names[:_NAMES_SHOWN]) + more


@dataclass
class _Saved:
    """What we add to Lightning's checkpoint."""

    ranks: list[Snapshot] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    logs: list[Any] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)  # why nothing could be saved


class Checkpointer:
    """Serves one `fit`, and must be made before that is called. It cannot save a sharded model.

    Args:
        trainer: The Trainer that is about to fit.
        trust: Go on from any checkpoint that loads, without comparing fingerprints.
        logger_runs: The trial's logs, which are cut back to where they were at the checkpoint.
        saved_files: What the training has saved, which must be there when it goes on.
    """

    def __init__(
        self,
        trainer: Trainer,
        trust: bool,
        logger_runs: LoggerRuns | None = None,
        saved_files: SavedFiles | None = None,
    ) -> None:
        self._trainer, self._trust, self._logger_runs = trainer, trust, logger_runs
        self._saved_files = saved_files or SavedFiles(dict, is_resumed=False)
        self._pacer = Pacer(trainer)
        self._origin: dict[str, Any] = {}
        self._epoch_start: EpochStart | None = None
        self._restored_epoch: int | None = None
        self._resumption: Callable[[], None] | None = None
        loops.after_train_start(trainer, self._on_train_start)
        loops.before_first_batch(trainer, self._on_epoch_start)

    def _on_train_start(self) -> None:
        self._origin = read_origin(self._trainer)
        if self._resumption is not None:
            self._resumption()
        self._saved_files.begin_training()
        self._pacer.start()

    def _on_epoch_start(self) -> None:
        if self._trainer.current_epoch != self._restored_epoch:
            self._epoch_start = EpochStart.read(self._trainer)

    def is_due(self) -> bool:
        """Whether to save now. All ranks must ask at each safe point, and get the same answer."""
        return self._pacer.is_due()

    @functools.cached_property
    def expected_bytes(self) -> int:
        """Roughly how large a checkpoint is. It is the same on all ranks."""
        return expected_bytes(self._trainer)

    def exclude(self, seconds: float) -> None:
        """These were spent waiting, not training."""
        self._pacer.exclude(seconds)

    def save(self, path: Path) -> None:
        """On all ranks, at a safe point. State that cannot be saved fails the resume, not this."""
        began, trainer = time.monotonic(), self._trainer
        checkpoint: dict[str, Any] = {}
        snapshots: list[Snapshot] = []

        def read() -> None:
            position = None
            with side_effects_undone(trainer):
                checkpoint.update(loops.dump_checkpoint(trainer))
                if self._epoch_start is not None and loops.is_in_epoch(trainer):
                    position = Position.read(trainer, self._epoch_start)
            snapshots.append(Snapshot.read(trainer, self._origin, position))

        saved = _Saved(obstacles=self._on_all_ranks(read))
        if not saved.obstacles:
            saved.ranks, saved.folders = gather_snapshots(trainer, snapshots[0]), _folders(path)
            saved.logs = self._logger_runs.flush(trainer) if self._logger_runs else []
        if trainer.is_global_zero:
            saved.files = self._saved_files.written()
            _write(checkpoint, saved, path)
        self._pacer.note_save(time.monotonic() - began)

    def resume(
        self,
        path: Path,
        fit_from: Callable[[Path], None],
        accept_unreadable: bool,
        on_restored: Callable[[list[str]], None],
    ) -> None:
        """Fit from the checkpoint to the end.

        Args:
            path: What `save` wrote.
            fit_from: Calls `fit` with this `ckpt_path`. It begins as a new run does, and callbacks
                get their states only after `on_train_start`.
            accept_unreadable: Go on even if some state could not be read.
            on_restored: Is told the names of such state, before the first batch.

        Raises:
            UnfaithfulCheckpoint: On all ranks, before the first batch.
        """
        loops.start_without_checkpoint(self._trainer)
        self._resumption = lambda: self._restore(path, accept_unreadable, on_restored)
        fit_from(path)

    def _restore(
        self, path: Path, accept_unreadable: bool, on_restored: Callable[[list[str]], None]
    ) -> None:
        trainer = self._trainer
        checkpoint: dict[str, Any] = {}

        def load() -> list[str]:
            # The trial wrote this file itself, so it may hold any object.
            checkpoint.update(torch.load(path, map_location="cpu", weights_only=False))
            return list(getattr(checkpoint[_OURS], "obstacles", ()))

        self._require(load)
        saved = checkpoint.pop(_OURS)
        is_version_1 = not isinstance(saved, _Saved)
        unreadable = version_1.UNREADABLE if is_version_1 else _unreadable(saved)
        if self._trust:
            unreadable = []
        if unreadable and not accept_unreadable:
            raise UnfaithfulCheckpoint(unreadable, is_version_1)
        _add_hyper_parameters(trainer, checkpoint)
        if is_version_1:
            self._require(lambda: version_1.restore(trainer, checkpoint, saved))
        else:
            self._restore_snapshot(checkpoint, saved, path)
        with side_effects_undone(trainer):
            if self._logger_runs is not None:
                self._logger_runs.rewind(trainer, saved["logs"] if is_version_1 else saved.logs)
            on_restored(list(unreadable))

    def _restore_snapshot(self, checkpoint: dict[str, Any], saved: _Saved, path: Path) -> None:
        trainer = self._trainer
        self._require(lambda: [] if len(saved.ranks) == trainer.world_size else ["world_size"])
        snapshot = saved.ranks[trainer.global_rank]
        if saved.folders != _folders(path):
            snapshot.move(dict(zip(saved.folders, _folders(path), strict=True)))
        if not self._trust:
            self._require(lambda: snapshot.differences_in(self._origin))
            self._require(lambda: self._saved_files.spoilt(saved.files))
        self._require(lambda: loops.run_load_hooks(trainer, checkpoint))
        self._require(lambda: snapshot.restore(trainer))
        if not self._trust:
            self._require(lambda: snapshot.differences(trainer))
        self._require(lambda: snapshot.go_on(trainer))
        if snapshot.epoch_start is not None:
            self._epoch_start, self._restored_epoch = snapshot.epoch_start, trainer.current_epoch

    def _require(self, step: Callable[[], list[str] | None]) -> None:
        names = self._on_all_ranks(step)
        if names:
            raise UnfaithfulCheckpoint(names)

    def _on_all_ranks(self, step: Callable[[], list[str] | None]) -> list[str]:
        """What the step found wrong on any rank. An error counts as a finding."""
        try:
            names = step() or []
        except Exception as error:
            names = [_describe(error)]
        return names_from_all_ranks(self._trainer, names)


def _describe(error: Exception) -> str:
    traceback.print_exception(error)
    return f"the state ({type(error).__name__}: {str(error).partition(chr(10))[0][:200]})"


def _unreadable(saved: _Saved) -> list[str]:
    return list(dict.fromkeys(name for each in saved.ranks for name in each.unreadable))


def _folders(path: Path) -> list[str]:
    """The working directory comes first, since it may lie inside the trial's folder."""
    return [str(Path.cwd()), str(path.parent.resolve())]


def _write(checkpoint: dict[str, Any], saved: _Saved, path: Path) -> None:
    # Hyper-parameters may be large or hard to pickle, and the resumed trial has them anyway.
    whole = {key: value for key, value in checkpoint.items() if not key.endswith(_HYPER_PARAMETERS)}
    try:
        write_checkpoint(whole | {_OURS: saved}, path)
    except Exception as error:
        if isinstance(error, OSError) or disk_trouble(error, path.parent):
            raise
        write_checkpoint({_OURS: _Saved(obstacles=[_describe(error)])}, path)


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    # No fsync: a file that a power cut spoils only makes its trial train again.
    with replacing(path, sync=False) as file:
        torch.save(checkpoint, file, pickle_module=cloudpickle, pickle_protocol=4)


def _add_hyper_parameters(trainer: Trainer, checkpoint: dict[str, Any]) -> None:
    for owner in (trainer.lightning_module, trainer.datamodule):  # type: ignore[attr-defined]
        if owner is not None and owner.hparams:
            checkpoint[owner.CHECKPOINT_HYPER_PARAMS_KEY] = dict(owner.hparams)
