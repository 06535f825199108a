"""`status`: a sweep as another process sees it."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from rich.text import Text

from lightning_hpo.core.text import printable
from lightning_hpo.core.trial import Trial
from lightning_hpo.reporting.terminal.board import Board, glyphs_for
from lightning_hpo.reporting.terminal.cells import roughly
from lightning_hpo.reporting.terminal.progress import DEAD, EMPTY, RUNNING, SweepProgress
from lightning_hpo.reporting.terminal.screens import stdout_console
from lightning_hpo.storage.encoding import readable_json
from lightning_hpo.storage.folder import is_held
from lightning_hpo.storage.history import folder_events
from lightning_hpo.storage.state import SweepState

_WIDTH_IN_A_PIPE = 200
_QUIET_SECONDS_TO_MENTION = 60.0
_ADVICE = {
    DEAD: "Its process was killed or ended with an error. `sweep --resume` goes on with it.",
    "interrupted": "`sweep --resume` goes on with it.",
}


class Status:
    def __init__(self, folder: Path) -> None:
        # Asked before and after, since the sweep may start or end while we read.
        was_held = is_held(folder)
        sweep = SweepState.of(folder_events(folder), keeps_metrics=False)
        self.folder, self.progress = folder, SweepProgress(sweep)
        self.quiet_seconds: float | None = None
        progress, header = self.progress, sweep.header
        if was_held or is_held(folder):
            if progress.state == RUNNING and header is not None and header.clock is not None:
                now = max(header.time + time.time() - header.clock, progress.seconds)
                self.quiet_seconds, progress.seconds = now - progress.seconds, now
            progress.state = RUNNING
        elif progress.state == RUNNING:
            progress.state = EMPTY if header is None else DEAD

    def show(self) -> None:
        console, progress = stdout_console(), self.progress
        width = console.width if console.is_terminal else _WIDTH_IN_A_PIPE
        notes = [f"Folder: {self.folder}", _ADVICE.get(progress.state)]
        if (self.quiet_seconds or 0) > _QUIET_SECONDS_TO_MENTION:
            notes.append(f"No trial has reported for {roughly(self.quiet_seconds or 0)}.")
        if not progress.trials:
            notes.append("No trial has started.")
        board = Board(progress, width, glyphs_for(console.encoding)).whole()
        footer = Text(printable("\n".join(filter(None, notes))), "dim")
        console.print(Text.assemble(board, "\n\n", footer), soft_wrap=True)

    def as_json(self) -> str:
        progress, settings = self.progress, self.progress.settings
        limit, header = progress.nearest_limit(), progress.sweep.header
        busy = progress.running.values() if progress.state == RUNNING else ()
        data = {
            "folder": str(self.folder.absolute()),
            "name": header and header.name,
            "state": progress.state,
            "metric": header and settings.metric,
            "goal": header and settings.goal,
            "budget": settings.budget,
            "time_limit": settings.time_limit,
            "spent": progress.sweep.spent,
            "share_done": 1.0 if progress.state == "finished" else limit and limit.share,
            "seconds": round(progress.seconds, 3),
            "seconds_left": progress.seconds_left(),
            "seconds_since_last_event": self.quiet_seconds,
            "trials": len(progress.trials),
            "counts": progress.counts(),
            "best": next(map(self._describe, progress.leaders(1)), None),
            "running": [
                self._describe(progress.trials[each.trial])
                | {"worker": each.worker, "gpus": each.gpus, "node": each.node}
                for each in busy
            ],
        }
        return readable_json(data)

    def _describe(self, trial: Trial) -> dict[str, Any]:
        return {
            "trial_id": trial.id,
            "state": self.progress.state_of(trial),
            "score": trial.score,
            "steps": trial.steps,
            "horizon": trial.horizon,
            "recovered": trial.recovered,
            "parameters": trial.parameters,
        }
