"""Plain lines that say how a sweep is going."""

from __future__ import annotations

import sys
import time
from collections import Counter
from datetime import timedelta
from pathlib import Path
from typing import Any

from lightning_hpo.storage.journal import Record
from lightning_hpo.storage.results import ranked
from lightning_hpo.text import describe_parameters, last_line, say
from lightning_hpo.trial import State

_QUIET_SECONDS_ON_A_TERMINAL = 5.0
_QUIET_SECONDS_IN_A_LOG = 60.0
_CURVES_TO_COMPARE = 4


def open_display(folder: Path) -> Progress:
    return Progress(Record.read(folder))


class Progress:
    """A line for each trial that ends, and a summary when there has been none for a while."""

    def __init__(self, record: Record) -> None:
        self._record, self._metric, self._spent = record, "", 0.0
        self._epochs: dict[int, float] = {}
        self._has_compared_curves = False
        self._spoke_at = time.monotonic()
        on_terminal = sys.stdout is not None and sys.stdout.isatty()
        self._quiet = _QUIET_SECONDS_ON_A_TERMINAL if on_terminal else _QUIET_SECONDS_IN_A_LOG

    def on_event(self, event: dict[str, Any]) -> None:
        kind, self._spent = event["event"], event["spent"]
        self._record.apply(event)
        if kind in ("pause", "end") and not self._has_compared_curves:
            self._compare_first_curves(event["time"])
        if kind == "sweep":
            self._metric = event["hyperopt"]["metric"]
        elif kind == "report":
            self._epochs[event["trial"]] = event["epoch"]
        elif kind == "notice":
            self._say(event["time"], event["text"])
        elif kind == "cut" and event["cause"]:
            self._say(
                event["time"],
                f"trial {event['trial']} will be tried again: {last_line(event['cause'])}",
            )
        elif kind == "end":
            self._say(event["time"], self._describe_end(event["trial"]))

    def tick(self, seconds: float) -> None:
        if time.monotonic() - self._spoke_at < self._quiet:
            return
        states = Counter(str(trial.state) for trial in self._record.trials)
        parts = [
            f"{self._spent:.1f} full trainings spent",
            ", ".join(f"{count} {state}" for state, count in states.items()),
        ]
        for best in ranked(self._record.trials)[:1]:
            if best.can_win:
                parts.append(f"best {self._metric} {best.score:.4g} (trial {best.id})")
        self._say(seconds, "; ".join(filter(None, parts)))

    def close(self) -> None:
        pass

    def _compare_first_curves(self, seconds: float) -> None:
        curves = [trial.values for trial in self._record.trials if trial.values]
        self._has_compared_curves = len(curves) >= _CURVES_TO_COMPARE
        steps = zip(*curves, strict=False)
        if self._has_compared_curves and all(len(set(values)) == 1 for values in steps):
            text = f"The first {len(curves)} trials report the very same values."
            self._say(seconds, f"{text} Do the parameters reach the model?")

    def _describe_end(self, trial_id: int) -> str:
        trial = self._record.trials[trial_id]
        epoch = self._epochs.pop(trial_id, None)
        text = f"trial {trial.id} {trial.state}"
        if trial.state is State.STOPPED and epoch is not None:
            text += f" after epoch {round(epoch, 2):g}"
        if trial.state is not State.FAILED and trial.score is not None:
            text += f" with {self._metric} {trial.score:.4g}"
        why = last_line(trial.error) if trial.error else trial.reason
        return f"{text}: {describe_parameters(trial.parameters)}" + (
            f"\n{'':10}{why}" if why else ""
        )

    def _say(self, seconds: float, text: str) -> None:
        self._spoke_at = time.monotonic()
        say(f"[{timedelta(seconds=int(seconds))}] {text}")
