"""Keeps the page small, by storing once what the charts' specs repeat. charts.js unpacks them."""

from __future__ import annotations

import json
from typing import Any

from lightning_hpo.reporting.html.style import Spec


class SpecPacker:
    def __init__(self) -> None:
        self.datasets: dict[str, Spec] = {}
        self.channels: list[Spec] = []
        self._indices: dict[str, int] = {}

    def pack(self, spec: Spec) -> Spec:
        """A chart or one of its layers."""
        packed = dict(spec)
        if "layer" in spec:
            packed["layer"] = [self.pack(each) for each in spec["layer"]]
            packed["datasets"] = list(spec.get("datasets", ()))
        for name, rows in spec.get("datasets", {}).items():
            if name not in self.datasets:
                self.datasets[name] = _by_column(rows)
        if "values" in spec.get("data", {}):
            packed["data"] = {"columns": _by_column(spec["data"]["values"])}
        if "encoding" in spec:
            packed["encoding"] = {k: self._index(v) for k, v in spec["encoding"].items()}
        return packed

    def _index(self, channel: Spec) -> int:
        index = self._indices.setdefault(json.dumps(channel), len(self.channels))
        if index == len(self.channels):
            self.channels.append(channel)
        return index


def _by_column(rows: list[Spec]) -> dict[str, list[Any]]:
    """All rows have the same keys."""
    return {key: [row[key] for row in rows] for key in (rows[0] if rows else ())}
