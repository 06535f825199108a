"""Private names of torch that reading a training's state needs."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

WORKERS = _MultiProcessingDataLoaderIter
# Attributes of torch's and Lightning's objects that belong to the process, not to the training.
BOOKKEEPING = frozenset(
    {
        "_compiled_call_impl",
        "_compiler_ctx",
        "dynamo_ctx",
        "_torchdynamo_orig_callable",
        "_is_torch_compile",
        "_last_time_checked",
        "_IterableDataset_len_called",
        "_profile_name",
    }
)


def count_writes(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def count_hooks(tensor: torch.Tensor) -> int:
    return len(tensor._backward_hooks or ()) + len(tensor._post_accumulate_grad_hooks or ())


def _has_storage(tensor: torch.Tensor) -> bool:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return is_plain and torch._C._has_storage(tensor)


def storage_address(tensor: torch.Tensor) -> int | None:
    return tensor.untyped_storage().data_ptr() if _has_storage(tensor) else None


def storage_size(tensor: torch.Tensor) -> int | None:
    return tensor.untyped_storage().nbytes() if _has_storage(tensor) else None


class UndoableWrites(TorchDispatchMode):
    """Copies each of these tensors just before something first writes to its memory."""

    def __init__(self, tensors: Collection[torch.Tensor]) -> None:
        super().__init__()
        self._unwritten = {storage_address(each) for each in tensors} - {None}
        self._copies: list[tuple[Any, Any]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for index, argument in enumerate(func._schema.arguments):
            if argument.alias_info is not None and argument.alias_info.is_write:
                given = args[index] if index < len(args) else (kwargs or {}).get(argument.name)
                for each in given if isinstance(given, (list, tuple)) else [given]:
                    self._copy(each)
        return func(*args, **(kwargs or {}))

    def _copy(self, tensor: Any) -> None:
        if isinstance(tensor, torch.Tensor) and storage_address(tensor) in self._unwritten:
            self._unwritten.remove(storage_address(tensor))
            self._copies.append((tensor.untyped_storage(), tensor.untyped_storage().clone()))

    def undo(self) -> None:
        for storage, copy in self._copies:
            storage.copy_(copy)


def unwrap(module: Any) -> Any:
    """The user's own module, out of the wrappers of Fabric, `torch.compile` and DDP."""
    parallel = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)
    if isinstance(module, parallel):
        return unwrap(module.module)
    for name in ("_original_module", "_orig_mod"):
        if hasattr(module, name):
            return unwrap(getattr(module, name))
    return module
