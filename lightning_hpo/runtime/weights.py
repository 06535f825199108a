"""Keeps the weights that a trial's best score was measured with."""

from __future__ import annotations

import argparse
import copy
import pathlib
import pickle
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from pytorch_lightning import LightningModule, Trainer

from lightning_hpo.compat import loops, private, shards
from lightning_hpo.compat.tensors import unwrap
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime.recovery.checkpointer import write_checkpoint
from lightning_hpo.runtime.recovery.hooks import side_effects_undone
from lightning_hpo.runtime.recovery.pacing import BYTES_PER_SECOND, SHARE
from lightning_hpo.runtime.recovery.state.arrays import tensor_checksum
from lightning_hpo.storage.checkpoints import TrialFiles
from lightning_hpo.storage.files import replacing

Weights = dict[str, Any]
_ONLY_FOR_TRAINING = ("optimizer_states", "lr_schedulers", "callbacks", "current_model_state")
_SMALL_BYTES = 2**25  # such weights are copied or written without asking whether they need be
_GRACE_SECONDS = 0.1
# Plain data that ends up in checkpoints unnoticed, such as a learning rate from `np.cos`.
_PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    type(pathlib.Path()),
    np.ndarray,
    np.dtype,
    np.float64(0).__reduce__()[0],
    np.zeros(0).__reduce__()[0],
    *{type(np.dtype(code)) for code in np.typecodes["AllInteger"] + np.typecodes["Float"] + "?"},
]


class _Best(NamedTuple):
    step: int
    weights: Weights
    rest: dict[str, Any] | None  # of a Trainer's checkpoint; a plain loop's is the bare weights

    @property
    def content(self) -> dict[str, Any]:
        return self.weights if self.rest is None else self.rest | {"state_dict": self.weights}


class BestWeights:
    """Writes each best step's weights at once, or holds them while writing would take too long.

    Args:
        files: The trial's folder.
    """

    def __init__(self, files: TrialFiles) -> None:
        self._files = files
        self._scored: _ScoredWeights | None = None
        self._held: _Best | None = None
        self._writing = threading.Lock()
        self._began = time.monotonic()
        self._seconds_spent = 0.0
        self._bytes_per_second = BYTES_PER_SECOND

    def watch(self, trainer: Trainer) -> None:
        """Call this before `fit`, to see which weights its validations use."""
        if not shards.is_sharded(trainer):
            self._scored = _ScoredWeights(trainer)

    def exclude(self, seconds: float) -> None:
        """These were spent waiting, not training."""
        self._began += seconds

    def keep(self, trainer: Trainer, step: int, as_validated: bool = True) -> None:
        """On all ranks. Without `as_validated`, the weights are taken as they are now."""
        scored = self._scored.take() if self._scored and as_validated else None
        self._keep_as(scored, trainer, step)

    @contextmanager
    def keeping_tested(self, trainer: Trainer, step: int) -> Iterator[None]:
        """Around `trainer.test`, whose hooks may swap the weights in and out."""
        tested: Weights = {}
        test_step = trainer.strategy.test_step

        def copying(*arguments: Any, **options: Any) -> Any:
            if not (tested or shards.is_sharded(trainer)):
                tested.update(_copy_to_host(_weights_of(trainer.lightning_module), {}))
            return test_step(*arguments, **options)

        with mock.patch.object(trainer.strategy, "test_step", copying):
            yield
        self._keep_as(tested, trainer, step)

    def _keep_as(self, scored: Weights | None, trainer: Trainer, step: int) -> None:
        if not shards.can_gather(trainer):
            return
        with side_effects_undone(trainer):
            if shards.is_sharded(trainer):
                whole = shards.gather_weights(trainer)
            else:
                whole = loops.dump_checkpoint(trainer, scored)
            checkpoint = {k: v for k, v in whole.items() if k not in _ONLY_FOR_TRAINING}
            weights = checkpoint.pop("state_dict", {})
            # A hook may have put in other weights, such as an average that was not scored.
            for name, value in _tensors(scored or {}).items():
                if getattr(weights.get(name), "shape", None) == value.shape:
                    weights[name] = value
            if trainer.is_global_zero:
                self._keep(_Best(step, weights, checkpoint))

    def keep_module(self, module: Any, step: int) -> None:
        """For a loop without a Trainer. The module may be compiled, or wrapped by Fabric or DDP."""
        own = unwrap(module).state_dict()
        weights = {name.replace("_orig_mod.", ""): value for name, value in own.items()}
        if not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0:
            self._keep(_Best(step, weights, None))

    def _keep(self, best: _Best) -> None:
        with self._writing:
            self._write_or_hold(best)

    def _write_or_hold(self, best: _Best) -> None:
        spare = self._held.weights if self._held else {}
        seconds = self._seconds_spent + _size(best.weights) / self._bytes_per_second
        self._held = None
        if seconds <= SHARE * (time.monotonic() - self._began) + _GRACE_SECONDS:
            self._write(best)
        else:
            self._held = _Best(best.step, _copy_to_host(best.weights, spare), _frozen(best.rest))

    def flush(self) -> None:
        """Write the weights that are held in memory, if any are. Any thread may call this."""
        with self._writing:
            if self._held is not None:
                self._write(self._held)
                self._held = None

    def flush_if_quick(self) -> None:
        held = self._held
        if held is not None and _size(held.weights) <= _SMALL_BYTES:
            self.flush()

    def prune(self, keep: Collection[int]) -> None:
        """Remove the files of all other steps."""
        with self._writing:
            self._files.remove("best", keep)

    def _write(self, best: _Best) -> None:
        began = time.monotonic()
        path = self._files.checkpoint("best", best.step)
        try:
            with replacing(path, sync=False) as file:
                torch.save(best.content, file)
        except (pickle.PicklingError, AttributeError):  # a hook has added a local class or a lambda
            write_checkpoint(best.content, path)
        seconds = max(time.monotonic() - began, 1e-6)
        self._seconds_spent += seconds
        self._bytes_per_second = path.stat().st_size / seconds


class _ScoredWeights:
    """Copies the weights as a validation's first step sees them, if hooks may swap them out."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._copy: Weights = {}
        self._copied_at: int | None = None
        self._before: dict[str, int] | None = None  # checksums, until the first step
        self._scored: dict[str, int] = {}
        self._has_changed_after: bool | None = None  # None until a validation has shown it
        loops.around_validation(trainer, self._before_validation, self._after_validation)
        loops.surround(trainer.strategy, "validation_step", before=self._before_step)

    def _weights(self) -> Weights:
        return _weights_of(self._trainer.lightning_module)

    def _checksums(self) -> dict[str, int]:
        weights = self._weights()
        if _size(weights) <= _SMALL_BYTES:
            return {}
        return {name: tensor_checksum(each, sample_size=64) for name, each in weights.items()}

    def _before_validation(self) -> None:
        if self._trainer.is_global_zero and not self._trainer.sanity_checking:
            self._before, self._copied_at = self._checksums(), None

    def _before_step(self) -> None:
        if self._before is None:
            return
        self._scored = self._checksums()
        is_stable = self._scored == self._before and self._has_changed_after is False
        if not self._scored or not is_stable:
            self._copy = _copy_to_host(self._weights(), self._copy)
            self._copied_at = private.batches_done(self._trainer)
        else:
            self._copy = {}
        self._before = None

    def _after_validation(self) -> None:
        if self._scored:
            self._has_changed_after = self._has_changed_after or self._checksums() != self._scored

    def take(self) -> Weights | None:
        """None if the model's present weights are the ones."""
        return self._copy if self._copied_at == private.batches_done(self._trainer) else None


def _weights_of(model: torch.nn.Module) -> Weights:
    """Without `state_dict`, whose hooks are the user's."""
    tensors = (
        *model.named_parameters(remove_duplicate=False),
        *model.named_buffers(remove_duplicate=False),
    )
    return {name: each for name, each in tensors if not torch.nn.parameter.is_lazy(each)}


def _tensors(weights: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    return {name: each for name, each in weights.items() if isinstance(each, torch.Tensor)}


def _size(weights: Mapping[str, Any]) -> int:
    return sum(each.numel() * each.element_size() for each in _tensors(weights).values())


def _copy_to_host(weights: Weights, spare: Weights) -> Weights:
    """Into the spare tensors where they fit, since fresh memory is several times slower."""
    copies = copy.copy(weights)  # with the versions that a state dict carries
    tied: dict[Any, torch.Tensor] = {}
    used: set[int] = set()
    for name, value in weights.items():
        if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.layout != torch.strided:
            copies[name] = copy.deepcopy(value)
            continue
        key = (value.data_ptr(), value.shape, value.stride(), value.dtype)
        if key not in tied:
            old = spare.get(name)
            fits = isinstance(old, torch.Tensor) and id(old) not in used
            if old is None or not fits or (old.shape, old.dtype) != (value.shape, value.dtype):
                old = torch.empty(value.shape, dtype=value.dtype, device="cpu")
            tied[key] = old.copy_(value.detach())
            used.add(id(old))
        copies[name] = tied[key]
    return copies


def _frozen(value: Any) -> Any:
    """A copy of the collections and tensors. Other objects, such as data sets, are shared."""
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if type(value) in (list, tuple):
        return type(value)(map(_frozen, value))
    if isinstance(value, dict):
        frozen = copy.copy(value)
        frozen.update({key: _frozen(each) for key, each in value.items()})
        return frozen
    return value.copy() if isinstance(value, np.ndarray) else value


def load_initial_weights(model: LightningModule, path: str | Path) -> None:
    """From a Lightning checkpoint or a bare state dict. No code in the file is run."""
    try:
        with torch.serialization.safe_globals(_PLAIN_DATA):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise ConfigError(
            f"{path} cannot be loaded as weights: {error}", ("model_load_path",)
        ) from None
    model.load_state_dict(checkpoint.get("state_dict", checkpoint))
