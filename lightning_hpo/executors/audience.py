"""How a sweep shows itself, without importing the layer above that does the showing."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol


class Display(Protocol):
    def on_event(self, event: dict[str, Any]) -> None:
        """Called with each event just after the journal has it."""

    def tick(self, seconds: float) -> None:
        """Called after every message, and about ten times a second."""

    def close(self) -> None: ...


def open_display(earlier: Iterable[dict[str, Any]]) -> Display:
    """Takes in the events of the sweep's earlier runs, and shows nothing until the next."""
    display: Display = pkgutil.resolve_name("lightning_hpo.reporting.live:open_display")(earlier)
    return display


def write_reports(folder: Path) -> None:
    pkgutil.resolve_name("lightning_hpo.reporting.files:write_reports")(folder)
