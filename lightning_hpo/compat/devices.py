"""Private names through which Lightning chooses devices, and torch starts them."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import torch

from lightning_hpo.compat.namespaces import INSTALLED

Choice = Callable[[str, Any], tuple[str, Any]]
_FABRICS = {"pytorch_lightning": "lightning_fabric", "lightning.pytorch": "lightning.fabric"}


@contextmanager
def choosing_devices(choose: Choice) -> Iterator[None]:
    """Pass the `accelerator` and `devices` of each new Trainer and Fabric through `choose`."""
    with ExitStack() as stack:
        for namespace in INSTALLED:
            trainers = namespace.trainer.connectors.accelerator_connector._AcceleratorConnector
            fabric = importlib.import_module(f"{_FABRICS[namespace.__name__]}.connector")
            for connector in (trainers, fabric._Connector):
                stack.callback(setattr, connector, "__init__", connector.__init__)
                connector.__init__ = _with_choice(connector.__init__, choose)
        yield


def _with_choice(initialise: Callable[..., None], choose: Choice) -> Callable[..., None]:
    @wraps(initialise)
    def initialise_as_chosen(
        self: object, *, accelerator: Any = "auto", devices: Any = "auto", **others: Any
    ) -> None:
        # A strategy object may bring its own accelerator, and then allows only "auto" beside it.
        brings_own = getattr(others.get("strategy"), "_accelerator", None) is not None
        if isinstance(accelerator, str) and not brings_own:
            accelerator, devices = choose(accelerator, devices)
        initialise(self, accelerator=accelerator, devices=devices, **others)

    return initialise_as_chosen


def when_cuda_starts(action: Callable[[], None]) -> None:
    """Run `action` as torch starts CUDA, or now if it has."""
    torch.cuda._lazy_call(action)


def is_in_bad_fork() -> bool:
    """Whether this is a fork of a process in which torch had touched a GPU."""
    return bool(torch.cuda._is_in_bad_fork() or torch.mps._is_in_bad_fork())
