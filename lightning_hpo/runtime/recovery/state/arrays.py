"""Tensors, NumPy arrays and bytes."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from lightning_hpo.compat import tensors
from lightning_hpo.runtime.recovery.state.nodes import (
    MISSING,
    Allowance,
    Kind,
    Label,
    Node,
    Parts,
    Reading,
    Value,
    find_by_name,
)

_COPIED_BYTES = 2**16  # larger arrays are only referred to, and must be written before they change
_SAMPLE_SIZE = 4096


class Summary(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    checksum: int
    device_type: str = "cpu"
    requires_grad: bool = False
    hooks: int = 0
    writes: int = 0  # counted only where a sample could miss one


def _sample(array: Any, size: int) -> Any:
    """Elements from all over the array, without copying the rest."""
    count = math.prod(array.shape)
    if count <= size:
        return array
    # Multiples of the golden ratio fall evenly on rows and columns of any length.
    places = (np.arange(size) * 0.6180339887498949 % 1 * count).astype(np.int64)
    return array[np.unravel_index(places, tuple(array.shape))]


def tensor_checksum(tensor: torch.Tensor, sample_size: int | None = None) -> int:
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        sparse = tensor.to_sparse_coo().coalesce()
        return tensor_checksum(sparse.indices(), sample_size) ^ tensor_checksum(sparse.values())
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if sample_size is not None:
        tensor = _sample(tensor, sample_size)
    if tensor.numel() == 0:
        return 0
    flat = tensor.cpu().resolve_conj().resolve_neg().contiguous().as_strided([tensor.numel()], [1])
    return zlib.crc32(flat.view(torch.uint8).numpy().data)


def _sample_size(allowance: Allowance) -> int:
    return min(allowance.read_bytes // 64, _SAMPLE_SIZE)


class Tensor(Kind):
    @staticmethod
    def read(target: Any, allowance: Allowance) -> Reading:
        if torch.nn.parameter.is_lazy(target) or target.is_meta:
            return Reading(is_whole=False)
        size = target.numel() * target.element_size()
        is_sampled = size > allowance.read_bytes
        summary = Summary(
            tuple(target.shape),
            str(target.dtype),
            tensor_checksum(target, _sample_size(allowance) if is_sampled else None),
            target.device.type,
            target.requires_grad and target.is_leaf,
            tensors.count_hooks(target),
            tensors.count_writes(target) if is_sampled else 0,
        )
        parts: Parts = dict(vars(target))
        if target.is_leaf and target.grad is not None:
            parts["grad"] = target.grad
        if size > allowance.kept_bytes:
            return Reading(summary, parts, is_whole=False)
        content = target.detach()
        # A small view would bring all of its storage into the file.
        if size <= _COPIED_BYTES or (tensors.storage_size(content) or 0) > 2 * size:
            content = content.clone()
        reading = Reading(summary, parts, content)
        is_slice = tensors.storage_size(target) not in (size, None)
        if is_slice and not isinstance(target, torch.nn.Parameter):
            reading.memory = target.storage_offset()
        return reading

    @staticmethod
    def shell(node: Node, live: Any, part: Callable[[Label], Any]) -> Any:
        summary, saved = node.reading.value, node.reading.content
        if live is not MISSING and _can_take(live, summary):
            live.data.copy_(saved)
            return live
        # Without an index, "cuda" is the device of this rank.
        data = saved.to(summary.device_type, copy=True)
        if isinstance(live, torch.nn.Parameter):
            live.data = data
            return live
        kind = find_by_name(*node.type_name)
        if issubclass(kind, torch.nn.Parameter):
            return torch.nn.Parameter(data, summary.requires_grad)
        return data if kind is type(data) else data.as_subclass(kind)

    @staticmethod
    def fill(node: Node, shell: Any, parts: Parts) -> Any:
        shell.requires_grad_(node.reading.value.requires_grad)
        shell.grad = parts.pop("grad", None)
        vars(shell).update({key: value for key, value in parts.items() if isinstance(key, str)})
        return shell


def _can_take(live: torch.Tensor, summary: Summary) -> bool:
    """In place, so that whatever else shares its memory follows."""
    is_alike = (tuple(live.shape), str(live.dtype)) == (summary.shape, summary.dtype)
    is_plain = live.layout == torch.strided and live.is_leaf and not live.is_inference()
    is_there = live.device.type == summary.device_type
    return is_alike and is_plain and is_there and 0 not in live.stride()


class Array(Kind):
    @staticmethod
    def read(target: Any, allowance: Allowance) -> Reading:
        array = np.asarray(target)
        is_sampled = array.nbytes > allowance.read_bytes
        if is_sampled or (isinstance(target, np.memmap) and array.nbytes > allowance.kept_bytes):
            array = _sample(array, _sample_size(allowance))
        if array.dtype.hasobject:
            summary = Summary(target.shape, "object", 0)
            return Reading(summary, {"flat": array.ravel().tolist()}, is_whole=False)
        summary = Summary(target.shape, str(array.dtype), zlib.crc32(array.tobytes()))
        if target.nbytes > allowance.kept_bytes or is_sampled:
            return Reading(summary, is_whole=False)
        reading = Reading(summary, content=array.copy() if array.nbytes <= _COPIED_BYTES else array)
        if isinstance(target.base, np.ndarray) and target.base.size != target.size:
            reading.memory = target.ctypes.data - target.base.ctypes.data
        return reading

    @staticmethod
    def shell(node: Node, live: Any, part: Callable[[Label], Any]) -> Any:
        saved = node.reading.content
        is_alike = live is not MISSING and (live.shape, live.dtype) == (saved.shape, saved.dtype)
        if not is_alike or not live.flags.writeable:
            return saved.copy()
        live[...] = saved
        return live


class Bytes(Value):
    @staticmethod
    def read(target: Any, allowance: Allowance) -> Reading:
        reading = Array.read(np.frombuffer(target, np.uint8), allowance)
        reading.content = target if reading.is_whole else None
        return reading

    @staticmethod
    def shell(node: Node, live: Any, part: Callable[[Label], Any]) -> Any:
        return node.reading.content
