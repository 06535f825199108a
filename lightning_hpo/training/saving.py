"""Writes a trial's checkpoints, and resumes from them."""

from __future__ import annotations

import argparse
import pathlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Trainer

from lightning_hpo.storage.files import replacing
from lightning_hpo.training import outputs, private, snapshot

_OURS = "lightning_hpo"
_ONLY_FOR_TRAINING = ("optimizer_states", "lr_schedulers", "callbacks")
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
    checkpoint = private.dump_checkpoint(trainer)
    checkpoint[_OURS] = {"ranks": snapshot.capture(trainer), "logs": outputs.flush_logs(trainer)}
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


def resume_from(trainer: Trainer, checkpoint: dict[str, Any]) -> None:
    """Make the next `fit(ckpt_path=...)` go on exactly from this loaded checkpoint."""
    ours = checkpoint.pop(_OURS)

    def load_once(*_: Any, **__: Any) -> dict[str, Any]:
        del trainer.strategy.load_checkpoint
        return checkpoint

    trainer.strategy.load_checkpoint = load_once  # type: ignore[method-assign]
    outputs.reopen_logs(trainer, ours["logs"])
    private.after_train_start(trainer, lambda: snapshot.restore(trainer, ours["ranks"]))
