"""One run of a sweep, from its preparation to its results."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from lightning_hpo.core.errors import SweepError, SweepInterrupted
from lightning_hpo.reporting.files import write_reports
from lightning_hpo.storage.events import SweepClosed
from lightning_hpo.storage.files import disk_trouble
from lightning_hpo.storage.results import write_results
from lightning_hpo.sweep.coordinator import Coordinator
from lightning_hpo.sweep.endings import DiskTrouble
from lightning_hpo.sweep.preparation import PreparedSweep, prepared
from lightning_hpo.sweep.recorder import Recorder
from lightning_hpo.sweep.spec import SweepSpec
from lightning_hpo.workers.base import Workers

# SLURM kills a job 30 seconds after it sends SIGTERM.
_SECONDS_TO_SAVE = 15.0


class SweepRun:
    """`began` is when the user started it, by `time.monotonic`."""

    def __init__(self, spec: SweepSpec, began: float) -> None:
        self.folder: Path | None = None  # once it has one
        self.spec, self._began = spec, began
        self._signal: int | None = None

    def run(self, workers: Workers) -> list[dict[str, Any]]:
        """Returns Ludwig's list of results, best first."""
        with self._explaining_disk_trouble(), self._prepared(workers) as sweep:
            self.folder = sweep.folder
            try:
                with closing(workers), closing(Recorder(sweep, self._began)) as recorder:
                    self._coordinate(sweep, workers, recorder)
            except BaseException as error:
                with suppress(OSError):
                    self._write_files(sweep.folder)
                if isinstance(error, KeyboardInterrupt):
                    raise SweepInterrupted(self._signal or signal.SIGINT) from None
                raise
            results = self._write_files(sweep.folder)
        if self._signal is not None:
            raise SweepInterrupted(self._signal)
        return results

    def _prepared(self, workers: Workers) -> AbstractContextManager[PreparedSweep]:
        return prepared(self.spec, workers)

    def _write_files(self, folder: Path) -> list[dict[str, Any]]:
        return write_files(folder)

    def _coordinate(self, sweep: PreparedSweep, workers: Workers, recorder: Recorder) -> None:
        def on_signal(number: int) -> None:
            if number == self._signal == signal.SIGINT:
                raise KeyboardInterrupt
            self._signal = number
            notice = "Saving the running trials. Press Ctrl-C again to quit at once."
            coordinator.wind_down(_SECONDS_TO_SAVE, notice)

        recorder.record(sweep.header)
        if sweep.space_change is not None:
            recorder.record(sweep.space_change)
        coordinator = Coordinator(sweep, workers, recorder)
        with _catching_signals(on_signal):
            is_over = coordinator.run()
        workers.close()
        if self._signal is None and not coordinator.was_stopped:
            coordinator.retention.prune(busy=(), is_over=True)
        if is_over and sweep.study.has_plans:
            recorder.notify("Some planned configurations are untried. Raise the limit, and resume.")
        if is_over:
            recorder.record(SweepClosed(outcome="finished"))
        else:
            was_asked = self._signal or coordinator.was_stopped
            recorder.record(SweepClosed(outcome="interrupted" if was_asked else "out of time"))

    @contextmanager
    def _explaining_disk_trouble(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            folder = self.folder or self.spec.output_directory
            cause = error if isinstance(error, DiskTrouble) else disk_trouble(error, folder)
            if cause is None:
                raise
            raise SweepError(
                f"The disk is full or cannot be written to: {cause}\n"
                "Finished trials are safe. Put that right, then run again with --resume."
            ) from None


def write_files(folder: Path) -> list[dict[str, Any]]:
    results = write_results(folder)
    write_reports(folder)
    return results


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
