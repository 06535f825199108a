"""Keeps one trial from changing the next one in the same process."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.utilities.seed import isolate_rng

_UNKNOWN = object()


def _attribute(owner: object, name: str) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    *path, leaf = name.split(".")
    return (
        partial(attrgetter(name), owner),
        lambda value: setattr(reduce(getattr, path, owner), leaf, value),
    )


def _read(get: Callable[[], Any]) -> Any:
    """torch has an old and a new way to set precisions, and after one, refuses the other."""
    try:
        return get()
    except (AttributeError, RuntimeError):
        return _UNKNOWN


def _determinism() -> tuple[bool, bool]:
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    return torch.are_deterministic_algorithms_enabled(), warn_only


def _set_environment(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


# Each is a getter and its setter.
_SETTINGS: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_default_device, torch.set_default_device),
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.is_grad_enabled, torch.set_grad_enabled),
    (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    (_determinism, lambda old: torch.use_deterministic_algorithms(old[0], warn_only=old[1])),
    _attribute(torch.backends.cudnn, "benchmark"),
    _attribute(torch.backends.cudnn, "deterministic"),
    _attribute(torch.backends.cudnn, "allow_tf32"),
    *(
        _attribute(torch.backends, f"{owner}fp32_precision")
        for owner in ("", "cuda.matmul.", "cudnn.", "cudnn.conv.", "cudnn.rnn.", "mkldnn.matmul.")
    ),
    (lambda: dict(os.environ), _set_environment),
    (Path.cwd, os.chdir),
    # A WandbLogger joins any run that is still open.
    (
        lambda: getattr(sys.modules.get("wandb"), "run", None),
        lambda _: sys.modules["wandb"].finish(),
    ),
]


@contextmanager
def restored_settings() -> Iterator[None]:
    """Undo any change to the process-wide settings that training code is known to make."""
    settings = list(_SETTINGS)
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            settings.append((partial(signal.getsignal, number), partial(signal.signal, number)))
    before = [_read(get) for get, _ in settings]
    try:
        with isolate_rng(include_cuda=False):  # a user's sampler may draw from these generators
            yield
    finally:
        for (get, restore), value in zip(settings, before, strict=True):
            if value is not _UNKNOWN and _read(get) != value:
                restore(value)
