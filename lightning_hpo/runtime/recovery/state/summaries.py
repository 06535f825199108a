"""A short account of a graph."""

from __future__ import annotations

from typing import Any

from lightning_hpo.runtime.recovery.state import arrays
from lightning_hpo.runtime.recovery.state.nodes import NodeReference
from lightning_hpo.runtime.recovery.state.walking import Graph


def summarise_data(graph: Graph) -> dict[str, Any]:
    """What the arrays and lists hold, by name. The states of random generators are left out."""
    generators = tuple(node.name for node in graph.nodes if _is_random(*node.type_name))
    summary: dict[str, Any] = {}
    for node, target in zip(graph.nodes, graph.objects, strict=True):
        if node.name in generators:
            continue
        if node.kind in (arrays.Tensor, arrays.Array) and node.reading.value is not None:
            summary[node.name] = node.reading.value[:3]
        elif type(target) is list:
            atoms = [_without_folder(each) for each in node.reading.parts.values()]
            summary[node.name] = repr((node.reading.value, atoms))
    return {name: value for name, value in summary.items() if not name.startswith(generators)}


def _is_random(module: str, name: str) -> bool:
    return "random" in module or (module, name) == ("torch._C", "Generator")


def _without_folder(part: Any) -> Any:
    """A file's folder may be another on another machine."""
    if type(part) is NodeReference:
        return None
    return part.rpartition("/")[2] if type(part) is str else part
