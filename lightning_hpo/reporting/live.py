"""Plain lines that say how a sweep is going."""

from __future__ import annotations

import sys
import time
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from typing import Any

from lightning_hpo.executors.coordinator import last_line
from lightning_hpo.executors.packing import Packer
from lightning_hpo.storage.results import ranked
from lightning_hpo.study import Study
from lightning_hpo.trial import State

_QUIET_SECONDS_ON_A_TERMINAL = 5.0
_QUIET_SECONDS_IN_A_LOG = 60.0
_CURVES_TO_COMPARE = 4


def say(text: str) -> None:
    """Losing the terminal must not end a sweep, and users' text must not steer it."""
    safe = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
    with suppress(OSError, ValueError):
        print(safe, flush=True)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def describe_parameters(parameters: dict[str, Any]) -> str:
    return " ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in parameters.items()
    )


def describe_workers(packer: Packer, ranks: int) -> str:
    counts = packer.counts()
    workers = counted(sum(counts.values()), "worker")
    if packer.on_cpu:
        ddp = f"{ranks} processes of " if ranks > 1 else ""
        return f"Using the CPU: {workers}, each with {ddp}{counted(packer.threads, 'thread')}."
    lines = [f"Using {counted(len(counts) * ranks, 'GPU')}: {workers} to begin with."]
    for device in (*counts, *packer.too_full):
        gpus = " + ".join(f"GPU {g.index} ({g.name}, {g.free_mb:.0f} MB free)" for g in device.gpus)
        use = counted(counts[device], "worker") if device in counts else "too full to use"
        lines.append(f"  {gpus}: {use}")
    return "\n".join(lines)


class Progress:
    """A line for each trial that ends, and a summary when there has been none for a while."""

    def __init__(self, study: Study, metric: str) -> None:
        self._study, self._metric = study, metric
        self._epochs: dict[int, float] = {}
        self._has_compared_curves = False
        self._spoke_at = time.monotonic()
        on_terminal = sys.stdout is not None and sys.stdout.isatty()
        self._quiet = _QUIET_SECONDS_ON_A_TERMINAL if on_terminal else _QUIET_SECONDS_IN_A_LOG

    def on_event(self, event: dict[str, Any]) -> None:
        kind = event["event"]
        if kind in ("pause", "end") and not self._has_compared_curves:
            self._compare_first_curves(event["time"])
        if kind == "report":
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
        study = self._study
        states = Counter(str(trial.state) for trial in study.trials)
        budget = f" of {study.budget:g}" if study.budget else ""
        parts = [
            f"{study.spent:.1f}{budget} full trainings spent",
            ", ".join(f"{count} {state}" for state, count in states.items()),
        ]
        for best in ranked(study.trials)[:1]:
            if best.score is not None and best.state is not State.FAILED:
                parts.append(f"best {self._metric} {best.score:.4g} (trial {best.id})")
        self._say(seconds, "; ".join(filter(None, parts)))

    def _compare_first_curves(self, seconds: float) -> None:
        curves = [trial.values for trial in self._study.trials if trial.values]
        self._has_compared_curves = len(curves) >= _CURVES_TO_COMPARE
        steps = zip(*curves, strict=False)
        if self._has_compared_curves and all(len(set(values)) == 1 for values in steps):
            text = f"The first {len(curves)} trials report the very same values."
            self._say(seconds, f"{text} Do the parameters reach the model?")

    def _describe_end(self, trial_id: int) -> str:
        trial = self._study.trials[trial_id]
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
