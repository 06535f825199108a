"""Runs that were launched by hand. Each writes a journal of its own, so none needs a lock."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning_hpo.core.errors import SweepError
from lightning_hpo.core.metrics import curve_names
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.storage.events import (
    Event,
    SweepSettings,
    SweepStarted,
    TrialEnded,
    TrialEvent,
    TrialReported,
    TrialStarted,
)
from lightning_hpo.storage.journal import JOURNAL, JournalWriter, events_in, read_events
from lightning_hpo.storage.state import SweepState

_RUN = "run-"
_TIME = "%Y%m%d-%H%M%S"


def new_run_name() -> str:
    return f"{_RUN}{time.strftime(_TIME)}-{uuid.uuid4().hex[:12]}"


def folder_events(folder: Path) -> Iterator[Event]:
    """A sweep's events or, in a history folder, those of the runs as if they were one sweep's."""
    has_sweep = False
    for event in read_events(folder):
        has_sweep = True
        yield event
    if not has_sweep:
        yield from _joined_runs(folder)


def _joined_runs(folder: Path) -> list[Event]:
    """Only runs with the newest one's metric and goal count."""
    runs: list[tuple[float, SweepStarted, list[TrialEvent]]] = []
    for path in sorted((folder / JOURNAL).glob(f"{_RUN}*.jsonl")):
        with suppress(OSError, SweepError, ValueError):  # deleted, another user's, or damaged
            began = time.mktime(time.strptime(path.stem.rpartition("-")[0], _RUN + _TIME))
            header, *rest = events_in(path)
            own = [event for event in rest if isinstance(event, TrialEvent)]
            if isinstance(header, SweepStarted) and own:
                runs.append((began, header, own))
    if not runs:
        return []
    newest = runs[-1][1]
    runs = [run for run in runs if run[1].hyperopt == newest.hyperopt]
    starts, later, first = [], [], runs[0][0]
    for trial, (began, _, own) in enumerate(runs):
        start, *others = (replace(e, trial=trial, time=e.time + began - first) for e in own)
        starts.append(start)
        later += others
    return [replace(newest, clock=first), *starts, *sorted(later, key=lambda event: event.time)]


class RunJournal:
    """The journal of a sweep with one trial."""

    def __init__(
        self, folder: Path, name: str, metric: str, goal: str, parameters: dict[str, Any]
    ) -> None:
        self._writer = JournalWriter(folder, name)
        self._began = time.monotonic()
        self._write(SweepStarted(hyperopt=SweepSettings(metric=metric, goal=goal)))
        self._write(TrialStarted(trial=0, parameters=parameters))

    def report(self, value: float, horizon: int | None, reports_per_epoch: float) -> None:
        self._write(
            TrialReported(
                trial=0, value=value, horizon=horizon, reports_per_epoch=reports_per_epoch
            )
        )

    def end(self, state: State, reason: str | None, error: str | None) -> None:
        self._write(TrialEnded(trial=0, state=state, reason=reason, error=error))
        self._writer.close()

    def _write(self, event: Event) -> None:
        self._writer.append(replace(event, time=round(time.monotonic() - self._began, 3)))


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
            for trial in self._comparable(SweepState.read(self._folder, keeps_metrics=False)):
                yield f"{self._folder}/{trial.id}", trial
        for path in sorted((self._folder / JOURNAL).glob(f"{_RUN}*.jsonl")):
            try:
                size = self._sizes.get(path, 0)
                if size is None or size == (size := path.stat().st_size):
                    continue
                state = SweepState.of(events_in(path))
            except (OSError, SweepError):  # deleted, another user's, or damaged
                continue
            has_ended = any(trial.state.ended for trial in state.trials)
            self._sizes[path] = None if has_ended else size
            for trial in self._comparable(state):
                yield path.stem, trial

    def _comparable(self, state: SweepState) -> list[Trial]:
        settings, (metric, goal) = state.settings, self._measure
        names = curve_names(settings.metric, settings.output_feature, "validation")
        is_alike = settings.goal == goal and metric in names
        whole = [t for t in state.trials if t.fraction == 1 and not t.is_repeat]
        return whole if is_alike else []
