"""Writes a running sweep's events to its journal and its display, and keeps its clock."""

from __future__ import annotations

import dataclasses
import time

from lightning_hpo.reporting.terminal.live import LiveDisplay
from lightning_hpo.storage.events import Event, Notice
from lightning_hpo.storage.journal import JournalWriter
from lightning_hpo.sweep.preparation import PreparedSweep


class Recorder:
    """`began` is when the user started this run of the sweep, by `time.monotonic`."""

    def __init__(self, sweep: PreparedSweep, began: float) -> None:
        self._sweep = sweep
        self._began = began - sweep.state.seconds
        self._journal = JournalWriter(sweep.folder)
        self._display = LiveDisplay(sweep.state)
        self._notices: set[str] = set()

    @property
    def seconds(self) -> float:
        """Over all runs of the sweep."""
        return round(time.monotonic() - self._began, 3)

    @property
    def time_left(self) -> float | None:
        limit = self._sweep.spec.settings.time_limit
        return None if limit is None else round(limit - self.seconds, 3)

    def record(self, event: Event) -> None:
        spent = round(self._sweep.study.spent, 4)
        event = dataclasses.replace(event, time=self.seconds, spent=spent)
        self._journal.append(event)
        self._display.on_event(event)

    def notify(self, text: str) -> None:
        self.record(Notice(text=text))

    def notify_once(self, text: str) -> None:
        if text not in self._notices:
            self._notices.add(text)
            self.notify(text)

    def tick(self) -> None:
        self._display.tick(self.seconds)

    def close(self) -> None:
        self._journal.close()
        self._display.close()
