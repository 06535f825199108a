"""torch's process-wide settings, which a trial inherits from its caller and never leaves behind."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch


class _Setting(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], Any]


def _backend_setting(name: str) -> _Setting:
    *path, leaf = name.split(".")
    return _Setting(
        lambda: reduce(getattr, name.split("."), torch.backends),
        lambda value: setattr(reduce(getattr, path, torch.backends), leaf, value),
    )


def _determinism() -> tuple[bool, bool]:
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    return torch.are_deterministic_algorithms_enabled(), warn_only


_PRECISION_OWNERS = ("", "cuda.matmul.", "cudnn.", "cudnn.conv.", "cudnn.rnn.", "mkldnn.matmul.")
_BACKEND_SETTINGS = (
    *("cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic", "cudnn.allow_tf32"),
    *(f"{owner}fp32_precision" for owner in _PRECISION_OWNERS),
)
_SETTINGS = {
    "dtype": _Setting(torch.get_default_dtype, torch.set_default_dtype),
    "device": _Setting(torch.get_default_device, torch.set_default_device),
    "matmul": _Setting(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    "grad": _Setting(torch.is_grad_enabled, torch.set_grad_enabled),
    "anomaly": _Setting(torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "determinism": _Setting(
        _determinism, lambda old: torch.use_deterministic_algorithms(old[0], warn_only=old[1])
    ),
    **{name: _backend_setting(name) for name in _BACKEND_SETTINGS},
}


def read_settings() -> dict[str, Any]:
    values = {}
    for name, setting in _SETTINGS.items():
        # torch has an old and a new way to set precisions, and after one, refuses the other.
        with suppress(AttributeError, RuntimeError):
            values[name] = setting.get()
    return values


def apply_settings(values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        with suppress(AttributeError, RuntimeError):
            if _SETTINGS[name].get() == value:
                continue
        _SETTINGS[name].set(value)


@contextmanager
def restored_settings() -> Iterator[None]:
    """For training in the caller's process: undoes what training code is known to change."""
    from pytorch_lightning.utilities.seed import isolate_rng

    with ExitStack() as undo:
        undo.callback(apply_settings, read_settings())
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(os.chdir, Path.cwd())
        undo.callback(_finish_wandb_run, _wandb_run())
        undo.enter_context(mock.patch.dict(os.environ))
        # A user's sampler may draw from these generators.
        undo.enter_context(isolate_rng(include_cuda=False))
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                handler = signal.getsignal(number) or signal.SIG_DFL
                undo.callback(partial(signal.signal, number, handler))
        yield


def _wandb_run() -> Any:
    return getattr(sys.modules.get("wandb"), "run", None)


def _finish_wandb_run(callers_run: Any) -> None:
    """The next WandbLogger would join a run that is still open."""
    if _wandb_run() not in (None, callers_run):
        sys.modules["wandb"].finish()
