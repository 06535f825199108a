"""Lets the ranks of a trial, which we have launched, find each other."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

import torch
from pytorch_lightning.utilities import rank_zero_only


def meet_through_file(rendezvous: str, rank: int, ranks: int) -> None:
    """Lightning and Fabric start no ranks of their own once they see these variables."""
    os.environ.update(LOCAL_RANK=str(rank), RANK=str(rank), WORLD_SIZE=str(ranks))
    # It was read when Lightning was imported.
    rank_zero_only.rank = rank  # type: ignore[attr-defined]
    # Through a file and loopback, since torch's own store listens on every interface.
    for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ[variable] = "lo0" if sys.platform == "darwin" else "lo"
    distributed: Any = torch.distributed
    original = distributed.init_process_group

    @functools.wraps(original)
    def init_process_group(backend: Any = None, init_method: Any = None, **options: Any) -> None:
        options.update(store=distributed.FileStore(rendezvous, ranks), rank=rank, world_size=ranks)
        original(backend, **options)

    distributed.init_process_group = init_process_group
