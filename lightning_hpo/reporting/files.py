"""Writes `report.html` and `trials.csv`."""

from __future__ import annotations

from pathlib import Path

REPORT = "report.html"
TABLE = "trials.csv"


def write_reports(folder: Path) -> None:
    """From the journal of a sweep's folder or a history folder."""
