"""The objects from which all the state of a training is reached."""

from __future__ import annotations

from collections import Counter
from typing import Any

from pytorch_lightning import Trainer

from lightning_hpo.compat import loops


def data_roots(trainer: Trainer) -> dict[str, Any]:
    roots = {"datamodule": trainer.datamodule}  # type: ignore[attr-defined]
    for stage, loaders in loops.loaders(trainer).items():
        for index, loader in enumerate(loaders):
            roots[f"{stage}_loader" + (f"[{index}]" if len(loaders) > 1 else "")] = loader
    return roots


def all_roots(trainer: Trainer, position: dict[str, Any] | None = None) -> dict[str, Any]:
    """Data comes first and the model last, as `capture` and `Match` need them."""
    roots = data_roots(trainer) | (position or {})
    # These are never entered. As roots, they are found again by whatever refers to them.
    roots |= {"trainer": trainer, "strategy": trainer.strategy}
    roots |= {f"loggers[{index}]": each for index, each in enumerate(trainer.loggers)}
    roots |= {"counters": loops.counters(trainer), "precision": trainer.precision_plugin}
    roots |= {f"logged[{name!r}]": each for name, each in loops.logged_values(trainer).items()}
    seen: Counter[str] = Counter()
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        name = type(callback).__name__
        if not type(callback).__module__.startswith("lightning_hpo."):
            roots[f"{name}[{seen[name]}]" if seen[name] else name] = callback
            seen[name] += 1
    roots |= {"schedulers": trainer.lr_scheduler_configs, "optimizers": list(trainer.optimizers)}
    return roots | {"model": trainer.lightning_module}
