"""The record of a sweep: JSON lines, one file for each writer. `docs/files.md` has the format."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lightning_hpo.core.errors import SweepError
from lightning_hpo.core.trial import State, Trial

VERSION = 1
JOURNAL = "journal"
_FLOAT, _ITEMS = "$float", "$items"
# A power cut may lose the reports after the last of these, which are then simply made again.
_SYNCED = ("sweep", "end", "close")


def encode(data: Any) -> str:
    return json.dumps(_tagged(data), allow_nan=False, separators=(",", ":"))


def _tagged(data: Any) -> Any:
    """Strict JSON has no NaN or infinity, and no keys but text."""
    if isinstance(data, dict):
        items = {key: _tagged(value) for key, value in data.items()}
        return items if all(isinstance(key, str) for key in items) else {_ITEMS: [*items.items()]}
    if isinstance(data, (list, tuple)):
        return [_tagged(value) for value in data]
    return {_FLOAT: str(data)} if isinstance(data, float) and not math.isfinite(data) else data


def _untagged(item: dict[str, Any]) -> Any:
    if _FLOAT in item:
        return float(item[_FLOAT])
    return dict(item[_ITEMS]) if _ITEMS in item else item


_TAGGED, _PLAIN = json.JSONDecoder(object_hook=_untagged), json.JSONDecoder()


def decode(text: str) -> Any:
    return (_TAGGED if '"$' in text else _PLAIN).decode(text)  # the hook is slow


class JournalWriter:
    """Starts a file of its own, so that it never appends to another writer's torn line."""

    def __init__(self, folder: Path, name: str | None = None) -> None:
        """A coordinator's file takes the next number as its name."""
        name = name or f"{max((int(path.stem) for path in _files(folder)), default=0) + 1:04d}"
        self._file = (folder / JOURNAL / f"{name}.jsonl").open("xb", buffering=0)

    def append(self, event: dict[str, Any]) -> None:
        line = memoryview(f"{encode(event)}\n".encode())
        while line:
            line = line[self._file.write(line) :]
        if event["event"] in _SYNCED:
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def _files(folder: Path) -> list[Path]:
    paths = (path for path in (folder / JOURNAL).glob("*.jsonl") if path.stem.isdecimal())
    return sorted(paths, key=lambda path: int(path.stem))


def read_events(folder: Path) -> Iterator[dict[str, Any]]:
    for path in _files(folder):
        yield from events_in(path)


def events_in(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):  # its writer was cut off
                break
            try:
                event = decode(line.decode())
            except ValueError:
                if file.peek(1):
                    raise SweepError(f"{path} is damaged at line {number}.") from None
                break
            if event["event"] == "sweep" and event["version"] > VERSION:
                raise SweepError(
                    f"{path} has format version {event['version']}, and this lightning_hpo "
                    f"reads up to {VERSION}. Upgrade it."
                )
            yield event


@dataclass
class Record:
    """A sweep as its journal tells it. A trial that was cut off is QUEUED."""

    header: dict[str, Any] | None = None  # the latest "sweep" event
    trials: list[Trial] = field(default_factory=list)
    # For each trial, all that was logged at each step that improved its score.
    metrics: list[dict[int, dict[str, float]]] = field(default_factory=list)
    # By trial: its `training` values at each step, and all that its `test` logged.
    stats: dict[int, dict[str, Any]] = field(default_factory=dict)
    baseline: int | None = None  # the trial of the user's own configuration
    gpus_per_trial: int = 0
    seconds: float = 0.0

    @classmethod
    def read(cls, folder: Path) -> Record:
        return cls.of(read_events(folder))

    @classmethod
    def of(cls, events: Iterable[dict[str, Any]]) -> Record:
        record = cls()
        for event in events:
            record.apply(event)
        return record

    def apply(self, event: dict[str, Any]) -> None:
        kind, self.seconds = event["event"], event["time"]
        if kind == "sweep":
            self.header = event
        if "trial" not in event or self.header is None:
            return
        if event["trial"] == len(self.trials):
            self._add_trial(event, self.header["hyperopt"])
        trial = self.trials[event["trial"]]
        if kind == "start":
            trial.rewind(event["step"])
            trial.starts += 1
            self.gpus_per_trial = len(event.get("gpus", ()))
            self.baseline = trial.id if event["baseline"] else self.baseline
            trial.state, trial.reason, trial.error = State.QUEUED, None, None
        elif kind == "report":
            trial.record(event["value"], event.get("others", ()))
            trial.horizon, trial.earliest = event["horizon"], event.get("earliest", 1)
            trial.reports_per_epoch = event["reports_per_epoch"]
            trial.seconds += event.get("seconds", 0.0)
            trial.overhead += event.get("overhead", 0.0)
            if "metrics" in event:
                self.metrics[trial.id][trial.steps] = event["metrics"]
        elif kind == "pause":
            trial.state = State.PAUSED
        elif kind == "end":
            trial.state = State(event["state"])
            trial.reason, trial.error = event["reason"], event["error"]
            trial.final_score = event.get("score")
        if "stats" in event:
            self.stats[trial.id] = event["stats"]

    def _add_trial(self, start: dict[str, Any], settings: dict[str, Any]) -> None:
        trial = Trial(start["trial"], start["parameters"], settings["goal"], starts=0)
        trial.fraction = start.get("fraction", 1.0)
        trial.other_goals = tuple(settings.get("other_goals", ()))
        trial.is_scored_at_end = settings.get("split", "validation") != "validation"
        self.trials.append(trial)
        self.metrics.append({})
