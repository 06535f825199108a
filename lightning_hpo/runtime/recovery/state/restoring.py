"""Makes live objects agree with a saved graph, in place wherever that can be done."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from lightning_hpo.runtime.recovery.state.matching import Match
from lightning_hpo.runtime.recovery.state.nodes import MISSING, Node, NodeReference
from lightning_hpo.runtime.recovery.state.walking import Graph


def restore(
    saved: Sequence[Node], live: Graph, known: Mapping[int, Any] | None = None
) -> dict[str, Any]:
    """Returns the roots. What cannot be restored is left as it is, for a comparison to find.

    Args:
        saved: The nodes of an earlier capture, perhaps from another process.
        live: A capture of the same roots, with the same detail.
        known: The objects to use for some of the saved nodes, by position.
    """
    restoration = _Restoration(saved, live, known or {})
    roots = {str(name): restoration.resolve(part) for name, part in saved[0].reading.parts.items()}
    return {name: root for name, root in roots.items() if root is not MISSING}


class _Restoration:
    def __init__(self, saved: Sequence[Node], live: Graph, known: Mapping[int, Any]) -> None:
        match = Match(saved, live.nodes)
        self._saved = saved
        self._live = {position: live.objects[other] for position, other in match.pairs.items()}
        self._changed = {position for position in match.pairs if any(match.changes(position))}
        self._done = {each: self._live[each] for each in self._live.keys() - self._touched()}
        self._done.update(known)
        for position in self._changed:
            reading, other = saved[position].reading, live.nodes[match.pairs[position]].reading
            if reading.is_whole and reading.memory != other.memory:
                del self._live[position]
        self._visits: Counter[int] = Counter()

    def _touched(self) -> set[int]:
        """The changed nodes, and all that lead to one."""
        parents = defaultdict(list)
        for position, node in enumerate(self._saved):
            for part in node.reading.parts.values():
                if type(part) is NodeReference:
                    parents[part.position].append(position)
        touched, waiting = set(self._changed), list(self._changed)
        while waiting:
            new = set(parents[waiting.pop()]) - touched
            touched |= new
            waiting += new
        return touched

    def resolve(self, part: Any) -> Any:
        if type(part) is not NodeReference:
            return part
        if part.position not in self._done:
            self._done[part.position] = self._rebuild(part.position)
        return self._done[part.position]

    def _rebuild(self, position: int) -> Any:
        node, live = self._saved[position], self._live.get(position, MISSING)
        reading, shell = node.reading, live
        if reading.is_whole:
            shell = node.kind.shell(node, live, lambda label: self.resolve(reading.parts[label]))
        if position in self._done:  # one of its parts has led back to it
            return self._done[position]
        if shell is not MISSING and not node.kind.is_replaced:
            self._done[position] = shell
        elif self._visits[position] > 2:  # it leads back to itself through no mutable object
            return live
        self._visits[position] += 1
        parts = {label: self.resolve(part) for label, part in reading.parts.items()}
        if not reading.is_whole:
            return live
        if node.kind.is_replaced and position in self._done:
            return self._done[position]
        present = {label: part for label, part in parts.items() if part is not MISSING}
        if node.kind.is_replaced and len(present) < len(parts):
            return live
        return node.kind.fill(node, shell, present)
