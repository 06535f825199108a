"""Shows a running sweep: as a board where one can be redrawn, and otherwise as plain lines."""

from __future__ import annotations

import sys
import time

from lightning_hpo.core.text import say
from lightning_hpo.reporting.terminal.log import EventLog, LogLine
from lightning_hpo.reporting.terminal.progress import RUNNING, SweepProgress
from lightning_hpo.reporting.terminal.screens import Screen, find_screen, is_terminal
from lightning_hpo.storage.events import Event, Notice, SweepStarted
from lightning_hpo.storage.state import SweepState

_MOST_TIME_FOR_DRAWING = 0.02  # as a share of the coordinator's
# A log gets an overview after a tenth of the time so far, within these bounds.
_SECONDS_BETWEEN_OVERVIEWS = (60.0, 900.0)
_SECONDS_BETWEEN_OVERVIEWS_ON_A_TERMINAL = 10.0


class LiveDisplay:
    """`sweep` holds what happened before. `on_event` keeps it up to date."""

    def __init__(self, sweep: SweepState) -> None:
        progress = SweepProgress(sweep)
        self._progress, self._log = progress, EventLog(progress)
        self._screen: Screen | None = None
        self._unshown: list[LogLine] = []
        self._next_draw = 0.0
        self._overview_at = progress.seconds
        self._is_on_terminal = is_terminal(sys.stdout)

    def on_event(self, event: Event) -> None:
        self._progress.apply(event)
        if isinstance(event, SweepStarted):
            self._screen = find_screen(event.hyperopt.executor.get("type") == "serial")
        for item in self._log.about(event):
            if self._screen is None:
                _say(item)
            else:
                self._unshown.append(item)
        if isinstance(event, Notice):
            self._next_draw = 0.0

    def tick(self, seconds: float) -> None:
        self._progress.seconds = seconds
        if self._screen is None:
            if seconds - self._overview_at >= self._seconds_between_overviews():
                self._overview_at = seconds
                _say(self._log.overview())
        elif seconds >= self._next_draw:
            began, lines, self._unshown = time.thread_time(), self._unshown, []
            self._screen.draw(self._progress, lines)
            rest = (time.thread_time() - began) / _MOST_TIME_FOR_DRAWING
            self._next_draw = seconds + max(rest, self._screen.seconds_between_draws)

    def close(self) -> None:
        if self._progress.state == RUNNING:  # an error or a second Ctrl-C is on its way up
            self._progress.state = "interrupted"
        if self._screen is None:
            _say(self._log.overview())
        else:
            self._screen.close(self._progress, self._unshown)

    def _seconds_between_overviews(self) -> float:
        if self._is_on_terminal:
            return _SECONDS_BETWEEN_OVERVIEWS_ON_A_TERMINAL
        shortest, longest = _SECONDS_BETWEEN_OVERVIEWS
        return min(max(self._overview_at / 10, shortest), longest)


def _say(item: LogLine) -> None:
    say(str(item))
