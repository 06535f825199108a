"""Models whose weights or optimiser states are spread over the ranks."""

from __future__ import annotations

import copy
from typing import Any

import torch
from pytorch_lightning import Trainer

from lightning_hpo.compat.namespaces import in_each

_FSDP = in_each("strategies.FSDPStrategy")
_SHARDING = _FSDP + tuple(
    kind
    for name in ("DeepSpeed", "ModelParallel", "XLA")
    for kind in in_each(f"strategies.{name}Strategy")
)


def is_sharded(trainer: Trainer) -> bool:
    return isinstance(trainer.strategy, _SHARDING)


def can_gather(trainer: Trainer) -> bool:
    """At DeepSpeed's third stage, the model's own tensors are empty."""
    return not getattr(trainer.strategy, "zero_stage_3", False)


def gather_weights(trainer: Trainer) -> dict[str, Any]:
    """Call this on all ranks. Rank 0 gets a checkpoint with the whole weights, and no optimiser."""
    from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict

    options = StateDictOptions(full_state_dict=True, cpu_offload=True)
    weights: dict[str, Any] = get_model_state_dict(_outermost(trainer), options=options)
    connector = copy.copy(trainer._checkpoint_connector)
    connector._get_lightning_module_state_dict = lambda: weights  # type: ignore[method-assign]
    return connector.dump_checkpoint(weights_only=True)


def load_weights(trainer: Trainer, weights: dict[str, Any]) -> None:
    """Call this on all ranks, with the whole weights, whether or not the model is sharded."""
    if not is_sharded(trainer):
        trainer.lightning_module.load_state_dict(weights)
        return
    from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict

    options = StateDictOptions(full_state_dict=True)
    set_model_state_dict(_outermost(trainer), weights, options=options)


def _outermost(trainer: Trainer) -> torch.nn.Module:
    """FSDP's wrapper holds the shards of all that no inner wrapper does."""
    if isinstance(trainer.strategy, _FSDP) and trainer.model is not None:
        return trainer.model
    return trainer.lightning_module
