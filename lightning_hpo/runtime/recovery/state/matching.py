"""Lays two graphs over each other, to find which objects correspond and where they differ."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from lightning_hpo.runtime.recovery.state import objects
from lightning_hpo.runtime.recovery.state.nodes import MISSING, Node, NodeReference
from lightning_hpo.runtime.recovery.state.walking import part_name


class Match:
    """`pairs` maps each saved node's position to that of the live one at the same path."""

    def __init__(self, saved: Sequence[Node], live: Sequence[Node]) -> None:
        self._saved, self._live = saved, live
        self.pairs = {0: 0}
        self._taken = {0}
        # The last root first: what the model holds is identified by its place in the model.
        roots = self._pair_parts(0)
        for root in reversed(roots):
            waiting = deque([root])
            while waiting:
                waiting.extend(self._pair_parts(waiting.popleft()))
        self._equal_values: dict[tuple[int, int], bool] = {}

    def _pair_parts(self, position: int) -> list[int]:
        paired = []
        live_parts = self._live[self.pairs[position]].reading.parts
        for label, part in self._saved[position].reading.parts.items():
            other = live_parts.get(label)
            if type(part) is not NodeReference or type(other) is not NodeReference:
                continue
            is_free = part.position not in self.pairs and other.position not in self._taken
            if is_free and self._are_alike(part.position, other.position):
                self.pairs[part.position] = other.position
                self._taken.add(other.position)
                paired.append(part.position)
        return paired

    def _are_alike(self, position: int, other: int) -> bool:
        saved, live = self._saved[position], self._live[other]
        return saved.kind is live.kind and saved.kind.identity(saved) == live.kind.identity(live)

    def changes(self, position: int) -> Iterator[str]:
        """The names of what differs in a paired node itself."""
        return self._compare(position, self.pairs[position])

    def _compare(self, position: int, other: int) -> Iterator[str]:
        node, live = self._saved[position], self._live[other].reading
        saved = node.reading
        if saved.value != live.value:
            yield node.name
            return
        for label in {**saved.parts, **live.parts}:
            if not self._agree(saved.parts.get(label, MISSING), live.parts.get(label, MISSING)):
                yield part_name(node, label)
        if node.kind is objects.Instance and _keys(saved.parts) != _keys(live.parts):
            yield node.name

    def _agree(self, saved: Any, live: Any) -> bool:
        if type(saved) is not type(live):
            return False
        if type(saved) is not NodeReference:
            return bool(saved == live or (saved != saved and live != live))
        if self.pairs.get(saved.position) == live.position:
            return True
        return self._are_equal_values(saved.position, live.position)

    def _are_equal_values(self, position: int, other: int) -> bool:
        """It is chance whether equal values, such as two paths or tuples, are one object."""
        if (position, other) not in self._equal_values:
            self._equal_values[position, other] = True  # if it leads back to itself
            self._equal_values[position, other] = (
                self._saved[position].kind.is_value(self._saved[position])
                and self._are_alike(position, other)
                and not any(self._compare(position, other))
            )
        return self._equal_values[position, other]


def _keys(parts: dict[Any, Any]) -> list[Any]:
    return [label for label in parts if type(label) is tuple]


def differences(saved: Sequence[Node], live: Sequence[Node]) -> list[str]:
    """The names of all that differs, without those that lie inside another of them."""
    match = Match(saved, live)
    names = dict.fromkeys(name for position in match.pairs for name in match.changes(position))
    outermost: list[str] = []
    for name in names:
        if not any(name.startswith((f"{each}.", f"{each}[")) for each in outermost[-20:]):
            outermost.append(name)
    return outermost
