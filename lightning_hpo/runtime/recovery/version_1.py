"""Checkpoints of format 1: from between epochs, with a little more state and no fingerprint."""

from __future__ import annotations

from typing import Any

from pytorch_lightning import Trainer

from lightning_hpo.compat import loops
from lightning_hpo.runtime.recovery.randomness import RandomState

UNREADABLE = ["the state that a checkpoint of format 1 leaves out"]


def restore(trainer: Trainer, checkpoint: dict[str, Any], extra: dict[str, Any]) -> None:
    model, device = trainer.lightning_module, trainer.strategy.root_device
    own = extra["ranks"][trainer.global_rank]
    loops.run_load_hooks(trainer, checkpoint)
    model.load_state_dict(extra["weights"])
    loops.load_training_state(trainer, checkpoint)
    trainer.callback_metrics.update({k: v.to(device) for k, v in own["metrics"].items()})
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(own["trainable"].get(name, parameter.requires_grad))
    owners: dict[str, Any] = {f"model.{name}": each for name, each in model.named_modules()}
    for index, each in enumerate((trainer.datamodule, *trainer.callbacks)):  # type: ignore[attr-defined]
        owners[f"{type(each).__name__}.{index}"] = each
    for name in owners.keys() & own["attributes"].keys():
        for attribute, (value, was_on_device) in own["attributes"][name].items():
            vars(owners[name])[attribute] = value.to(device) if was_on_device else value
    RandomState(own["python"], own["numpy"], own["torch"], own["cuda"]).write(device)
