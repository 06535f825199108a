"""One run of a sweep in its folder, from taking up the journal to writing the results."""

from __future__ import annotations

import secrets
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from lightning_hpo.core.errors import SweepError, SweepInterrupted
from lightning_hpo.core.text import counted, say
from lightning_hpo.core.trial import State
from lightning_hpo.reporting.files import write_reports
from lightning_hpo.reporting.terminal.live import LiveDisplay
from lightning_hpo.storage.events import from_line, to_line
from lightning_hpo.storage.files import disk_trouble
from lightning_hpo.storage.folder import held
from lightning_hpo.storage.journal import JournalWriter
from lightning_hpo.storage.results import write_results
from lightning_hpo.storage.state import SweepState
from lightning_hpo.study import Study
from lightning_hpo.sweep.coordinator import Coordinator, DiskTrouble
from lightning_hpo.sweep.past import Past
from lightning_hpo.sweep.resuming import require_same_sweep
from lightning_hpo.sweep.retention import Retention
from lightning_hpo.workers.pool import Pool

# SLURM kills a job 30 seconds after it sends SIGTERM.
_SECONDS_TO_SAVE = 15.0
_SECONDS_PAST_TIME_LIMIT = 1.0


class Sweep:
    """`header` says what the sweep is; `began` is when the user started it, by `time.monotonic`."""

    def __init__(
        self, study: Study, pool: Pool, folder: Path, header: dict[str, Any], began: float
    ) -> None:
        self._study, self._pool, self._folder, self._header = study, pool, folder, header
        self._began = began
        self._id = f"{folder.name}-{secrets.token_hex(3)}"
        self._signal: int | None = None
        self._has_answered_signal = False

    def run(
        self, past: Past, trial_timeout: float | None, disk_limit_mb: float | None
    ) -> list[dict[str, Any]]:
        with held(self._folder):
            state = past.of(self._folder)
            self._take_up(state)
            display = LiveDisplay(state)
            try:
                with (
                    closing(self._pool.workers),
                    closing(display),
                    closing(JournalWriter(self._folder)) as journal,
                ):
                    self._coordinate(journal, display, trial_timeout, disk_limit_mb)
            except BaseException as error:
                with suppress(OSError):
                    self._write_files()
                if isinstance(error, KeyboardInterrupt):
                    raise SweepInterrupted(self._signal or signal.SIGINT) from None
                raise
            results = self._write_files()
        if self._signal is not None:
            raise SweepInterrupted(self._signal)
        return results

    def _write_files(self) -> list[dict[str, Any]]:
        results = write_results(self._folder)
        write_reports(self._folder)
        return results

    def _take_up(self, state: SweepState) -> None:
        if state.header is None:
            return
        require_same_sweep(self._folder, to_line(state.header), self._header)
        self._id = state.header.id or self._id
        if state.header.source != self._header["source"]:
            say("The source code has changed since the sweep last ran.")
        trials = state.copy_trials()
        if not any(trial.state is not State.FAILED and trial.values for trial in trials):
            for trial in trials:  # nothing worked, and the user may have fixed the cause
                trial.state, trial.error = State.QUEUED, None
        self._study.restore(trials)
        self._began -= state.seconds
        ended = sum(trial.state.ended for trial in trials)
        say(f"Resuming after {counted(len(trials), 'trial')}, of which {ended} had ended.")

    def _seconds(self) -> float:
        return round(time.monotonic() - self._began, 3)

    def _time_left(self) -> float | None:
        limit = self._header["hyperopt"]["time_limit"]
        return None if limit is None else round(limit - self._seconds(), 3)

    def _coordinate(
        self,
        journal: JournalWriter,
        display: LiveDisplay,
        trial_timeout: float | None,
        disk_limit_mb: float | None,
    ) -> None:
        def record(kind: str, **fields: Any) -> None:
            spent = round(self._study.spent, 4)
            event = from_line({"event": kind, "time": self._seconds(), "spent": spent, **fields})
            journal.append(event)
            display.on_event(event)

        def on_tick() -> None:
            display.tick(self._seconds())
            if (time_left := self._time_left()) is not None and time_left <= 0:
                coordinator.wind_down(_SECONDS_PAST_TIME_LIMIT)
            if self._signal is not None and not self._has_answered_signal:
                self._has_answered_signal = True
                record(
                    "notice", text="Saving the running trials. Press Ctrl-C again to quit at once."
                )

        def on_signal(number: int) -> None:
            if number == self._signal == signal.SIGINT:
                raise KeyboardInterrupt
            self._signal = number
            coordinator.wind_down(_SECONDS_TO_SAVE)

        record("sweep", id=self._id, clock=time.time(), **self._header)
        retention = Retention(self._folder, self._study, disk_limit_mb)
        coordinator = Coordinator(
            self._study,
            self._pool,
            self._folder,
            self._id,
            retention,
            record,
            self._time_left,
            trial_timeout,
        )
        with _catching_signals(on_signal):
            is_over = coordinator.run(on_tick)
        self._pool.workers.close()
        if self._signal is None:
            retention.prune(busy=(), is_over=True)
        outcome = "finished" if is_over else "interrupted" if self._signal else "out of time"
        record("close", outcome=outcome)


@contextmanager
def explaining_disk_trouble(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error if isinstance(error, DiskTrouble) else disk_trouble(error, folder)
        if cause is None:
            raise
        raise SweepError(
            f"The disk is full or cannot be written to: {cause}\n"
            "Finished trials are safe. Put that right, then run again with --resume."
        ) from None


@contextmanager
def _catching_signals(on_signal: Callable[[int], None]) -> Iterator[None]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    # A closed terminal ends the sweep in good order too, unless it runs under nohup.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    before = {n: signal.signal(n, lambda number, _: on_signal(number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
