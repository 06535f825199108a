"""Lets a DDP Trainer use the processes that its worker already has."""

from __future__ import annotations

import os
import sys
from typing import Any

import torch
from pytorch_lightning import Trainer

from lightning_hpo.compat import private
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime.messages import Seat


def join_ranks(trainer: Trainer, seat: Seat) -> None:
    if trainer.world_size != seat.ranks:
        raise ConfigError(
            f"The Trainer has devices={trainer.world_size}, and the sweep gives each trial "
            f"{seat.ranks}. Make `gpus_per_trial` and `devices` agree."
        )
    if not hasattr(trainer.strategy, "process_group_backend"):
        return
    private.use_existing_ranks(trainer)
    distributed: Any = torch.distributed
    if distributed.is_initialized():
        return
    # Through a file and loopback, since torch's own store listens on every interface.
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ[variable] = "lo0" if sys.platform == "darwin" else "lo"
    if seat.rendezvous is None:
        store = distributed.HashStore()
    else:
        store = distributed.FileStore(seat.rendezvous, seat.ranks)
    backend = trainer.strategy.process_group_backend or ("nccl" if seat.cuda_devices else "gloo")
    distributed.init_process_group(backend, store=store, rank=seat.rank, world_size=seat.ranks)
