"""Writes a trial's checkpoints, and resumes from them."""

from __future__ import annotations

import argparse
import os
import pathlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Trainer

from lightning_hpo.compat import private
from lightning_hpo.runtime import outputs, snapshot
from lightning_hpo.storage.files import replacing

_OURS = "lightning_hpo"
_ONLY_FOR_TRAINING = ("optimizer_states", "lr_schedulers", "callbacks")
_HYPER_PARAMETERS = ("hyper_parameters", "hparams_type")
# Plain data that ends up in checkpoints unnoticed, such as a learning rate from `np.cos`.
_PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    type(pathlib.Path()),
    np.ndarray,
    np.dtype,
    np.float64(0).__reduce__()[0],
    np.zeros(0).__reduce__()[0],
    *{type(np.dtype(code)) for code in np.typecodes["AllInteger"] + np.typecodes["Float"] + "?"},
]


def save_weights(trainer: Trainer, path: Path) -> None:
    # From a full checkpoint, since only then does a weight-averaging callback put in its weights.
    checkpoint = private.dump_checkpoint(trainer)
    _write(trainer, {k: v for k, v in checkpoint.items() if k not in _ONLY_FOR_TRAINING}, path)


def save_for_resuming(trainer: Trainer, path: Path) -> None:
    # Hyper-parameters may be objects that do not load as weights, and the trial has them anyway.
    whole = private.dump_checkpoint(trainer)
    checkpoint = {k: v for k, v in whole.items() if not k.endswith(_HYPER_PARAMETERS)}
    checkpoint[_OURS] = {
        "folder": str(path.parent.resolve()),
        "ranks": snapshot.capture(trainer),
        "logs": outputs.flush_logs(trainer),
        # These share their storage with the checkpoint's own, unless a hook has swapped those.
        "weights": trainer.lightning_module.state_dict(),
    }
    _write(trainer, checkpoint, path)


def _write(trainer: Trainer, checkpoint: dict[str, Any], path: Path) -> None:
    if trainer.is_global_zero:
        write(checkpoint, path)


def write(checkpoint: dict[str, Any], path: Path) -> None:
    # No fsync: a file that a power cut spoils only makes its trial start again.
    with replacing(path, sync=False) as file:
        torch.save(checkpoint, file)


def load(path: Path) -> dict[str, Any]:
    with torch.serialization.safe_globals(_PLAIN_DATA):
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    return checkpoint


def _moved(state: Any, before: str, now: str) -> Any:
    """A ModelCheckpoint would forget its best files, once their folder has another path."""
    if type(state) is dict:
        return {_moved(k, before, now): _moved(v, before, now) for k, v in state.items()}
    is_within = isinstance(state, str) and f"{state}{os.sep}".startswith(before + os.sep)
    return now + state.removeprefix(before) if is_within else state


def resume_from(trainer: Trainer, checkpoint: dict[str, Any], folder: Path) -> None:
    """Make the next `fit(ckpt_path=...)` go on exactly from this loaded checkpoint."""
    ours = checkpoint.pop(_OURS)
    states = checkpoint["callbacks"]
    for each in trainer.checkpoint_callbacks:
        if (state := states.get(each.state_key)) and state.get("dirpath") and "folder" in ours:
            own = getattr(each, "dirpath", None)
            before, now = (state["dirpath"], own) if own else (ours["folder"], folder.resolve())
            states[each.state_key] = _moved(state, str(before), str(now))

    def load_once(*_: Any, **__: Any) -> dict[str, Any]:
        del trainer.strategy.load_checkpoint
        return checkpoint

    trainer.strategy.load_checkpoint = load_once  # type: ignore[method-assign]
    outputs.reopen_logs(trainer, ours["logs"])

    def undo_start_hooks() -> None:
        """They have run a second time, and may have initialised weights or scaled a rate."""
        trainer.lightning_module.load_state_dict(ours["weights"], strict=False)
        trainer.strategy.load_optimizer_state_dict(checkpoint)
        schedules = zip(trainer.lr_scheduler_configs, checkpoint["lr_schedulers"], strict=False)
        for each, state in schedules:
            each.scheduler.load_state_dict(state)
        snapshot.restore(trainer, ours["ranks"])
        for held in (checkpoint, ours):
            held.clear()

    private.after_train_start(trainer, undo_start_hooks)
