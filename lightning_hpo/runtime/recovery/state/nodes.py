"""The parts that a graph of state is made of."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

ATOMS = frozenset({type(None), bool, int, float, complex, str, torch.dtype, torch.device})
MISSING: Any = object()  # stands for an object that is not there, and cannot be made

# An attribute is labelled by its name, an item by `(key,)`, and anything else by `(role, key)`.
Label = str | tuple[Any, ...]
Parts = dict[Label, Any]


class NodeReference(NamedTuple):
    """A part that is another node, rather than an atom."""

    position: int


@dataclass(frozen=True)
class Allowance:
    """How much of an array or a collection is looked at. Of a larger one, a sample is.

    Args:
        kept_bytes: Up to this size it is saved, so that it can be restored.
        read_bytes: Up to this size all of it goes into the fingerprint.
        items: This many items of a collection are followed.
    """

    kept_bytes: int = sys.maxsize
    read_bytes: int = sys.maxsize
    items: int = sys.maxsize

    def shared_by(self, count: int) -> Allowance:
        if count <= 8 or self.items == sys.maxsize:
            return self
        shares = count // 8
        return Allowance(
            max(self.kept_bytes // shares, 256),
            max(self.read_bytes // shares, 1024),
            max(self.items // shares, 16),
        )


@dataclass(frozen=True)
class Detail:
    """The allowances for what belongs to the model, and for what may be a data set."""

    model: Allowance
    data: Allowance


THOROUGH = Detail(model=Allowance(), data=Allowance(2**20, 2**26, 1024))
QUICK = Detail(model=Allowance(2**16, 2**16), data=Allowance(2**16, 2**16, 64))


@dataclass(slots=True)
class Reading:
    """What one object holds.

    Args:
        value: What is compared, apart from the parts.
        parts: The objects that it refers to. In a node, they are atoms and links.
        content: What is needed to make it again, and is not compared.
        is_whole: Whether this is enough to restore it.
        is_readable: False if it has state that shows in none of these.
        memory: Where an array lies in memory that others may share. A live array is written to
            only if it lies in the same place.
    """

    value: Any = None
    parts: Parts = field(default_factory=dict)
    content: Any = None
    is_whole: bool = True
    is_readable: bool = True
    memory: Any = None


@dataclass(slots=True)
class Node:
    name: str
    kind: type[Kind]
    type_name: tuple[str, str]
    reading: Reading


class Kind:
    """How one sort of object is read and restored. This base is for those that hold no state."""

    # Whether its parts are variables of some code, which may well be data sets.
    leads_to_data = False
    # Whether `fill` may return another object, so that it needs all of its parts first.
    is_replaced = False

    @staticmethod
    def is_value(node: Node) -> bool:
        """Whether it is immutable or stateless, so that its identity does not matter."""
        return node.kind is Kind

    @staticmethod
    def read(target: Any, allowance: Allowance) -> Reading:
        return Reading(is_whole=False)

    @staticmethod
    def identity(node: Node) -> Any:
        """A live object can stand for a saved one only if they agree on this."""
        return node.type_name

    @staticmethod
    def shell(node: Node, live: Any, part: Callable[[Label], Any]) -> Any:
        """The object to be filled, which parts may refer back to. `live` may be MISSING."""
        return live

    @staticmethod
    def fill(node: Node, shell: Any, parts: Parts) -> Any:
        """Put the state in, and return the object. It may be another, if `shell` is immutable."""
        return shell


class Value(Kind):
    """An immutable object."""

    is_replaced = True

    @staticmethod
    def is_value(node: Node) -> bool:
        return True


def find_by_name(module: str, qualified_name: str) -> Any:
    found = sys.modules.get(module, MISSING)
    for name in qualified_name.split("."):
        found = getattr(found, name, MISSING)
    return found
