"""What a Lightning checkpoint leaves out, and an exact resume needs.

Only built-in types, arrays and tensors are stored, so that it loads with `weights_only`.
"""

from __future__ import annotations

import random
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Trainer

from lightning_hpo.compat import private
from lightning_hpo.compat.namespaces import is_library_module

# A longer list is data, which `setup` makes again, rather than a record of the training.
_LONGEST_LIST = 10_000
_NUMBERS = (bool, int, float)


def capture(trainer: Trainer) -> list[dict[str, Any]]:
    """One snapshot for each rank. All ranks must call this."""
    model = trainer.lightning_module
    device = trainer.strategy.root_device
    snapshot = {
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
        "generators": {name: _state_of(each) for name, each in _generators(trainer).items()},
        "persistent": [
            name
            for name, loader in private.data_loaders(trainer).items()
            if private.has_persistent_workers_running(loader)
        ],
        "reloads": private.reload_epochs(trainer),
        "metrics": {name: value.detach().cpu() for name, value in trainer.callback_metrics.items()},
        "trainable": {name: each.requires_grad for name, each in model.named_parameters()},
        "attributes": {
            owner: {name: _off_device(value) for name, value in _numbers_in(each).items()}
            for owner, each in _user_objects(trainer).items()
        },
    }
    if trainer.world_size == 1:
        return [snapshot]
    snapshots: list[Any] = [None] * trainer.world_size
    torch.distributed.all_gather_object(snapshots, snapshot)
    return snapshots


def restore(trainer: Trainer, snapshots: list[dict[str, Any]]) -> None:
    """Call this last of all before the first resumed epoch."""
    snapshot = snapshots[trainer.global_rank]
    device = trainer.strategy.root_device
    private.continue_as_if_unbroken(trainer, snapshot["reloads"])
    for name, loader in private.data_loaders(trainer).items():
        # Starting persistent workers draws a seed, which the unbroken run drew long ago.
        if name in snapshot["persistent"] and not private.has_persistent_workers_running(loader):
            iter(loader)
    trainer.callback_metrics.update({k: v.to(device) for k, v in snapshot["metrics"].items()})
    for name, parameter in trainer.lightning_module.named_parameters():
        parameter.requires_grad_(snapshot["trainable"].get(name, parameter.requires_grad))
    for name, owner in _user_objects(trainer).items():
        for attribute, (value, was_on_device) in snapshot["attributes"].get(name, {}).items():
            vars(owner)[attribute] = value.to(device) if was_on_device else value
    for name, generator in _generators(trainer).items():
        if name in snapshot["generators"]:
            _set_state(generator, snapshot["generators"][name])
    random.setstate(snapshot["python"])
    np.random.set_state(snapshot["numpy"])
    torch.set_rng_state(snapshot["torch"])
    if snapshot["cuda"] is not None and device.type == "cuda":
        torch.cuda.set_rng_state(snapshot["cuda"], device)


def _user_objects(trainer: Trainer) -> dict[str, Any]:
    objects = {f"model.{name}": each for name, each in trainer.lightning_module.named_modules()}
    for index, each in enumerate((trainer.datamodule, *trainer.callbacks)):  # type: ignore[attr-defined]
        if each is not None and not is_library_module(type(each).__module__):
            objects[f"{type(each).__name__}.{index}"] = each
    return objects


def _numbers_in(owner: object) -> dict[str, Any]:
    """Counters, annealed weights and train/eval flags.

    People who never asked for a pause keep these in plain attributes.
    """
    return {
        name: value
        for name, value in vars(owner).items()
        if type(value) in _NUMBERS
        or (type(value) is torch.Tensor and value.ndim == 0 and not value.requires_grad)
        or (
            type(value) is list
            and 0 < len(value) <= _LONGEST_LIST
            and all(type(item) in _NUMBERS for item in value)
        )
    }


def _off_device(value: Any) -> tuple[Any, bool]:
    is_on_device = isinstance(value, torch.Tensor) and value.device.type != "cpu"
    return value.cpu() if is_on_device else value, is_on_device


def _generators(trainer: Trainer) -> dict[str, Any]:
    """Random generators that the model, the data module and the loaders hold themselves."""
    owners = _user_objects(trainer)
    for name, loader in private.data_loaders(trainer).items():
        owners[name] = loader
        for part in ("dataset", "sampler", "batch_sampler"):
            owners[f"{name}.{part}"] = getattr(loader, part, None)
        owners[f"{name}.inner"] = getattr(owners[f"{name}.batch_sampler"], "sampler", None)
    kinds = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
    return {
        f"{name}.{attribute}": value
        for name, owner in owners.items()
        for attribute, value in getattr(owner, "__dict__", {}).items()
        if type(value) in kinds
    }


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)
