"""`lightning.pytorch` and `pytorch_lightning` are separate copies of one library; we serve both."""

from __future__ import annotations

import importlib
from contextlib import suppress
from operator import attrgetter
from types import ModuleType
from typing import Any

import pytorch_lightning

INSTALLED: list[ModuleType] = [pytorch_lightning]
with suppress(ModuleNotFoundError):
    INSTALLED.append(importlib.import_module("lightning.pytorch"))


def in_each(name: str) -> tuple[Any, ...]:
    """The class of this name, such as "callbacks.Checkpoint", from each namespace."""
    return tuple(map(attrgetter(name), INSTALLED))


def namespace_of(model_class: Any) -> ModuleType | None:
    for namespace in INSTALLED:
        if isinstance(model_class, type) and issubclass(model_class, namespace.LightningModule):
            return namespace
    return None


def overrides_hook(instance: object, hook: str) -> bool:
    """Whether the hook comes from the user's code, rather than Lightning's or ours."""
    module = getattr(getattr(instance, hook), "__module__", "")
    return not is_library_module(module)


def is_library_module(module: str) -> bool:
    return module.partition(".")[0] in ("lightning", "pytorch_lightning", "lightning_hpo")
