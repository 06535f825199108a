"""Brings the ranks' snapshots and findings together."""

from __future__ import annotations

from typing import Any

import torch
from pytorch_lightning import Trainer

from lightning_hpo.runtime.recovery.snapshot import Snapshot
from lightning_hpo.runtime.recovery.state.arrays import Tensor


def names_from_all_ranks(trainer: Trainer, names: list[str]) -> list[str]:
    by_rank = [names] * trainer.world_size
    if trainer.world_size > 1:
        torch.distributed.all_gather_object(by_rank, names)
    return list(dict.fromkeys(name for each in by_rank for name in each))


def gather_snapshots(trainer: Trainer, snapshot: Snapshot) -> list[Snapshot]:
    """On rank 0. Tensors that equal rank 0's, as the weights do, are sent and saved once."""
    if trainer.world_size == 1:
        return [snapshot]
    own = _tensor_readings(snapshot)
    on_rank_zero = trainer.strategy.broadcast(set(own))
    if not trainer.is_global_zero:
        for key, readings in own.items():
            for reading in readings:
                reading.content = None if key in on_rank_zero else reading.content.cpu()
        torch.distributed.gather_object(snapshot)
        return []
    snapshots: list[Any] = [None] * trainer.world_size
    torch.distributed.gather_object(None, snapshots)
    for other in snapshots[1:]:
        for key, readings in _tensor_readings(other).items():
            for reading in readings if key in own else ():
                reading.content = own[key][0].content
    return [snapshot, *snapshots[1:]]


def _tensor_readings(snapshot: Snapshot) -> dict[Any, list[Any]]:
    readings: dict[Any, list[Any]] = {}
    for node in snapshot.nodes:
        if node.kind is Tensor and node.reading.is_whole:
            readings.setdefault((node.name, node.reading.value), []).append(node.reading)
    return readings
