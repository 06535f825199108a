"""Writes `report.html` and `trials.csv`."""

from __future__ import annotations

from pathlib import Path

from lightning_hpo.core.text import say
from lightning_hpo.storage.files import replacing

REPORT = "report.html"
TABLE = "trials.csv"


def write_reports(folder: Path, strict: bool = False, is_running: bool = False) -> None:
    """From the journal of a sweep's folder or a history folder.

    Unless `strict`, a fault is only told of: it must not cost a sweep its results.
    `is_running` says that the sweep goes on, so that its leader may yet save its weights.
    """
    try:
        _write(folder, is_running)
    except Exception as error:
        if strict:
            raise
        say(f"The results are safe, but {REPORT} was not written: {type(error).__name__}: {error}")


def _write(folder: Path, is_running: bool) -> None:
    from lightning_hpo.reporting.html.page import report_page
    from lightning_hpo.reporting.html.sources import read_folder
    from lightning_hpo.reporting.html.table import as_csv, columns

    report = read_folder(folder, is_running)
    # Both can be made again, so neither is worth waiting for the disk.
    with replacing(folder / TABLE, sync=False, shared=True) as file:
        file.write(as_csv(columns(report)))
    content = report_page(report)
    with replacing(folder / REPORT, sync=False, shared=True) as file:
        file.write(content)
