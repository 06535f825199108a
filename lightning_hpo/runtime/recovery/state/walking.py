"""Follows references from some roots, and notes what each object holds."""

from __future__ import annotations

import enum
import functools
import io
import pathlib
import types
import warnings
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils import data

from lightning_hpo.compat import tensors
from lightning_hpo.compat.namespaces import in_each
from lightning_hpo.core.installed import module_of
from lightning_hpo.runtime.recovery.state import arrays, code, objects
from lightning_hpo.runtime.recovery.state.nodes import (
    ATOMS,
    Allowance,
    Detail,
    Kind,
    Label,
    Node,
    NodeReference,
    Reading,
)
from lightning_hpo.runtime.recovery.state.ownership import (
    is_users_class,
    is_without_state,
    native_base,
)


class Data(list[Any]):
    """Marks roots as data, of which large parts are only sampled."""


_DATA = (Data, data.Dataset, data.DataLoader, data.Sampler, *in_each("LightningDataModule"))
_MODEL = (torch.nn.Module, torch.nn.Parameter, torch.optim.Optimizer, *in_each("Callback"))
_INSTANCE_BASES = (object, dict, OrderedDict, defaultdict, list, set, deque)
_CACHED_FUNCTION = type(functools.cache(len))
# The first that fits counts.
_KINDS: tuple[tuple[Any, type[Kind]], ...] = (
    ((type, types.ModuleType), code.Namespace),
    (torch.Tensor, arrays.Tensor),
    (np.ndarray, arrays.Array),
    (types.FunctionType, code.Function),
    (types.CellType, code.Cell),
    (types.MethodType, code.Method),
    (types.GeneratorType, code.Generator),
    (weakref.ref, code.WeakReference),
    ((property, staticmethod, classmethod, _CACHED_FUNCTION), code.Wrapper),
    (io.IOBase, code.File),
    (pathlib.PurePath, objects.FilePath),
    (enum.Enum, objects.Picklable),
    ((*weakref.ProxyTypes, types.MemberDescriptorType, types.GetSetDescriptorType), Kind),
    ((*in_each("callbacks.Timer"), *in_each("callbacks.ProgressBar"), tensors.WORKERS), Kind),
    ((*in_each("Trainer"), *in_each("loggers.Logger"), *in_each("strategies.Strategy")), Kind),
)
_EXACT_KINDS: dict[type, type[Kind]] = {
    tuple: objects.Tuple,
    bytes: arrays.Bytes,
    Data: objects.Instance,
}
_UNNAMED = ("_modules", "_parameters", "_buffers")


@dataclass
class Graph:
    """Node 0 has the roots as its parts. `objects` are the live ones, in the same order."""

    nodes: list[Node] = field(default_factory=list)
    objects: list[Any] = field(default_factory=list)

    def unreadable(self) -> list[str]:
        return [node.name for node in self.nodes if not node.reading.is_readable]


@functools.cache
def _kind_of(cls: type) -> type[Kind]:
    if cls in _EXACT_KINDS:
        return _EXACT_KINDS[cls]
    for bases, kind in _KINDS:
        if issubclass(cls, bases):
            return kind
    if module_of(cls) in ("typing", "inspect"):
        return objects.Constant
    if is_without_state(module_of(cls)) and not issubclass(cls, torch.nn.Module):
        return Kind
    if native_base(cls) not in _INSTANCE_BASES or _has_own_pickling(cls):
        return objects.Picklable
    return objects.Instance


def _has_own_pickling(cls: type) -> bool:
    """A library leaves its caches out that way. Models and the user's classes may omit more."""
    is_ours_to_read = issubclass(cls, _MODEL + _DATA) or is_users_class(cls)
    if is_ours_to_read or native_base(cls) is not object or "torch" in module_of(cls):
        return False
    methods = ("__reduce__", "__reduce_ex__", "__getstate__")
    return any(name in vars(base) for base in cls.__mro__[:-1] for name in methods)


def _name_of(parent: str, label: Label) -> str:
    if isinstance(label, str):
        return f"{parent}.{label}" if parent else label
    if len(label) == 2:
        role, key = label
        if role in ("global", "import", "closure"):
            return str(key)
        return f"{parent}.{key}" if role == "local" else parent
    owner, _, last = parent.rpartition(".")
    return f"{owner}.{label[0]}" if last in _UNNAMED else f"{parent}[{label[0]!r}]"


def part_name(node: Node, label: Label) -> str:
    """As the user would write it, such as `model.history` or `loaders['train'].dataset`."""
    name = _name_of(node.name, label)
    is_global = isinstance(label, tuple) and label[:-1] == ("global",)
    return f"{node.reading.value[0]}.{name}" if is_global else name


def capture(roots: Mapping[str, Any], detail: Detail, without: Collection[Any] = ()) -> Graph:
    """Read all that the roots lead to.

    Args:
        roots: By name. What several of them share gets the allowance and the name that the
            first gives it, so data comes first.
        detail: How much of large arrays and collections to read.
        without: Objects that are not entered.
    """
    walk = _Walk(detail, {id(each) for each in without})
    top = Node("", Kind, ("", ""), Reading(parts=dict(roots.items())))
    walk.graph.nodes.append(top)
    walk.graph.objects.append(None)
    walk.link_parts(top, detail.model)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for root in [walk.waiting.popleft() for _ in range(len(walk.waiting))]:
            walk.read_from(root)
    walk.link_views()
    return walk.graph


class _Walk:
    def __init__(self, detail: Detail, without: set[int]) -> None:
        self.graph = Graph()
        self.waiting: deque[tuple[int, Allowance]] = deque()
        self._detail, self._without = detail, without
        self._links: dict[int, NodeReference] = {}

    def link_parts(self, node: Node, allowance: Allowance) -> None:
        parts = node.reading.parts
        for label, part in parts.items():
            cls: Any = type(part)
            if cls in ATOMS:
                continue
            if id(part) not in self._links:
                self._links[id(part)] = NodeReference(len(self.graph.nodes))
                self.waiting.append((len(self.graph.nodes), allowance))
                kind = Kind if id(part) in self._without else _kind_of(cls)
                type_name = (module_of(cls), cls.__qualname__)
                self.graph.nodes.append(Node(part_name(node, label), kind, type_name, _UNREAD))
                self.graph.objects.append(part)
            parts[label] = self._links[id(part)]

    def read_from(self, root: tuple[int, Allowance]) -> None:
        self.waiting.append(root)
        while self.waiting:
            position, allowance = self.waiting.popleft()
            node, target = self.graph.nodes[position], self.graph.objects[position]
            if issubclass(type(target), _MODEL):
                allowance = self._detail.model
            elif allowance is self._detail.model and (
                node.kind.leads_to_data or issubclass(type(target), _DATA)
            ):
                allowance = self._detail.data
            try:
                node.reading = node.kind.read(target, allowance)
            except Exception:  # as a native object does that cannot be pickled
                node.kind, node.reading = Kind, Reading(is_whole=False, is_readable=False)
            if type(target) in (list, tuple, dict, deque):
                allowance = allowance.shared_by(len(node.reading.parts))
            self.link_parts(node, allowance)

    def link_views(self) -> None:
        """A view of a parameter follows it as it trains, and a copy with equal values does not."""
        found = [
            (position, address)
            for position, target in enumerate(self.graph.objects)
            if self.graph.nodes[position].kind is arrays.Tensor
            and (address := tensors.storage_address(target))
        ]
        is_parameter = {
            position: isinstance(self.graph.objects[position], torch.nn.Parameter)
            for position, _ in found
        }
        owners = {address: position for position, address in found if is_parameter[position]}
        for position, address in found:
            if address in owners and not is_parameter[position]:
                reading = self.graph.nodes[position].reading
                reading.parts["view of", ""] = NodeReference(owners[address])
                reading.memory = (self.graph.nodes[owners[address]].name, reading.memory)


_UNREAD = Reading()
