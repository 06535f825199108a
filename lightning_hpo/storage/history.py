"""Runs that were launched by hand. Each writes a journal of its own, so none needs a lock."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning_hpo.core.errors import SweepError
from lightning_hpo.core.metrics import curve_names
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.storage.journal import (
    JOURNAL,
    VERSION,
    JournalWriter,
    Record,
    events_in,
    read_events,
)

_RUN = "run-"
_TIME = "%Y%m%d-%H%M%S"


def new_run_name() -> str:
    return f"{_RUN}{time.strftime(_TIME)}-{uuid.uuid4().hex[:12]}"


def folder_events(folder: Path) -> Iterator[dict[str, Any]]:
    """A sweep's events or, in a history folder, those of the runs as if they were one sweep's.

    Only runs with the newest one's metric and goal count. Their "start" events name them as `run`.
    """
    has_sweep = False
    for event in read_events(folder):
        has_sweep = True
        yield event
    runs = []
    for path in [] if has_sweep else sorted((folder / JOURNAL).glob(f"{_RUN}*.jsonl")):
        with suppress(OSError, SweepError, ValueError):  # deleted, another user's, or damaged
            began = time.mktime(time.strptime(path.stem.rpartition("-")[0], _RUN + _TIME))
            header, start, *rest = events_in(path)
            runs.append((began, header, [start | {"run": path.stem}, *rest]))
    runs = [run for run in runs if run[1]["hyperopt"] == runs[-1][1]["hyperopt"]]
    yield from (header for _, header, _ in runs[-1:])
    events = [
        event | {"trial": trial, "time": event["time"] + began - runs[0][0]}
        for trial, (began, _, own) in enumerate(runs)
        for event in own
    ]
    starts = [event for event in events if event["event"] == "start"]
    yield from starts
    yield from sorted((e for e in events if e["event"] != "start"), key=lambda e: e["time"])


class RunJournal:
    """The journal of a sweep with one trial."""

    def __init__(
        self, folder: Path, name: str, metric: str, goal: str, parameters: dict[str, Any]
    ) -> None:
        self._writer = JournalWriter(folder, name)
        self._began = time.monotonic()
        self._write("sweep", version=VERSION, hyperopt={"metric": metric, "goal": goal})
        self._write("start", trial=0, parameters=parameters, step=0, baseline=False)

    def report(self, value: float, horizon: int | None, reports_per_epoch: float) -> None:
        self._write(
            "report", trial=0, value=value, horizon=horizon, reports_per_epoch=reports_per_epoch
        )

    def end(self, state: State, reason: str | None, error: str | None) -> None:
        self._write("end", trial=0, state=str(state), reason=reason, error=error)
        self._writer.close()

    def _write(self, kind: str, **fields: Any) -> None:
        seconds = round(time.monotonic() - self._began, 3)
        self._writer.append({"event": kind, "time": seconds, **fields})


class HistoryReader:
    """Reads the runs and the sweep in a folder, as far as they have this metric and goal."""

    def __init__(self, folder: Path, metric: str, goal: str) -> None:
        self._folder, self._measure = folder, (metric, goal)
        self._sizes: dict[Path, int | None] = {}  # None once there is no more to come
        self._has_read_sweep = False

    def news(self) -> Iterator[tuple[str, Trial]]:
        """Each trial that has changed since the last call, under a name of its own."""
        if not self._has_read_sweep:
            self._has_read_sweep = True
            for trial in self._comparable(Record.read(self._folder)):
                yield f"{self._folder}/{trial.id}", trial
        for path in sorted((self._folder / JOURNAL).glob(f"{_RUN}*.jsonl")):
            try:
                size = self._sizes.get(path, 0)
                if size is None or size == (size := path.stat().st_size):
                    continue
                record = Record.of(events_in(path))
            except (OSError, SweepError):  # deleted, another user's, or damaged
                continue
            has_ended = any(trial.state.ended for trial in record.trials)
            self._sizes[path] = None if has_ended else size
            for trial in self._comparable(record):
                yield path.stem, trial

    def _comparable(self, record: Record) -> list[Trial]:
        settings = record.header["hyperopt"] if record.header else {}
        metric, goal = self._measure
        feature, theirs = settings.get("output_feature", "combined"), settings.get("metric", "")
        is_alike = settings.get("goal") == goal and metric in curve_names(
            theirs, feature, "validation"
        )
        return [trial for trial in record.trials if is_alike and trial.fraction == 1]
