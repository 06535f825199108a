"""Runs the user's checkpoint hooks without a trace. Alone, the training would not run them here."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from pytorch_lightning import Trainer

from lightning_hpo.compat import loops, shards
from lightning_hpo.compat.tensors import UndoableWrites
from lightning_hpo.runtime.recovery.randomness import RandomState
from lightning_hpo.runtime.recovery.roots import all_roots
from lightning_hpo.runtime.recovery.state import QUICK, capture, restore

_HOOKS = ("on_save_checkpoint", "state_dict", "get_extra_state")
_HARMLESS = ("lightning", "pytorch_lightning", "lightning_hpo", "torch", "torchmetrics")


def _has_own_hooks(trainer: Trainer) -> bool:
    owners = [
        trainer.datamodule,  # type: ignore[attr-defined]
        *trainer.callbacks,  # type: ignore[attr-defined]
        *trainer.lightning_module.modules(),
        *trainer.optimizers,
        *(each.scheduler for each in trainer.lr_scheduler_configs),
        *loops.loaders(trainer)["train"],
    ]
    hooks = (getattr(kind, name, None) for kind in set(map(type, owners)) for name in _HOOKS)
    modules = {getattr(hook, "__module__", None) or "" for hook in hooks if hook is not None}
    return any(module.partition(".")[0] not in _HARMLESS for module in modules)


@contextmanager
def side_effects_undone(trainer: Trainer) -> Iterator[None]:
    """Afterwards, all state is as it was: random generators, attributes and tensors."""
    device = trainer.strategy.root_device
    random_state = RandomState.read(device)
    try:
        if _has_own_hooks(trainer) and not shards.is_sharded(trainer):
            with _state_put_back(trainer):
                yield
        else:
            yield
    finally:
        random_state.write(device)


@contextmanager
def _state_put_back(trainer: Trainer) -> Iterator[None]:
    roots = all_roots(trainer)
    before = capture(roots, QUICK)
    tensors = {
        position: each
        for position, each in enumerate(before.objects)
        if issubclass(type(each), torch.Tensor) and not torch.nn.parameter.is_lazy(each)
    }
    storages = [(each, each.data) for each in tensors.values() if each.is_leaf]
    large = {at: each for at, each in tensors.items() if not before.nodes[at].reading.is_whole}
    writes = UndoableWrites(list(tensors.values()))
    try:
        with writes:
            yield
    finally:
        writes.undo()
        for tensor, data in storages:
            if tensor.layout == torch.strided and not tensor.is_set_to(data):
                tensor.data = data
        restore(before.nodes, capture(roots, QUICK), known=large)
