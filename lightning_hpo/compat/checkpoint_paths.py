"""The places where Lightning and torch are given the path of a checkpoint."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from lightning_hpo.compat.namespaces import INSTALLED, in_each

_CONNECTOR = "trainer.connectors.checkpoint_connector._CheckpointConnector"


@contextmanager
def followed(before_save: Callable[[Any], None], to_load: Callable[[Any], Any]) -> Iterator[None]:
    """Show `before_save` what a Trainer or Fabric saves to, and let `to_load` turn loads aside."""

    def saving(path: Any) -> Any:
        before_save(path)
        return path

    places: list[tuple[Any, str, str, Callable[[Any], Any]]] = [(torch, "load", "f", to_load)]
    for io in in_each("plugins.TorchCheckpointIO"):
        places.append((io, "save_checkpoint", "path", saving))
    for connector in in_each(_CONNECTOR):
        places.append((connector, "_parse_ckpt_path", "ckpt_path", to_load))
    for namespace in INSTALLED:
        places.append((namespace.core.module, "_load_from_checkpoint", "checkpoint_path", to_load))
    with ExitStack() as undo:
        for owner, name, argument, change in places:
            original = getattr(owner, name)
            undo.callback(setattr, owner, name, original)
            setattr(owner, name, _changing(original, argument, change))
        yield


def _changing(function: Any, argument: str, change: Callable[[Any], Any]) -> Callable[..., Any]:
    index = list(inspect.signature(function).parameters).index(argument)

    @functools.wraps(function)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        if argument in options:
            options[argument] = change(options[argument])
        elif index < len(arguments):
            arguments = (*arguments[:index], change(arguments[index]), *arguments[index + 1 :])
        return function(*arguments, **options)

    return wrapper
