"""Draws a sweep's progress, for the live display and for `status`."""

from __future__ import annotations

import locale
import math
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from lightning_hpo.core.text import root_cause
from lightning_hpo.core.trial import Trial
from lightning_hpo.reporting.terminal import cells
from lightning_hpo.reporting.terminal.cells import GAP, one_line, score_text
from lightning_hpo.reporting.terminal.log import describe_best, describe_limit, describe_time_left
from lightning_hpo.reporting.terminal.progress import DEAD, HISTORY, RUNNING, SweepProgress
from lightning_hpo.storage.state import Attempt, TrialDetails

_LEADERS = 5
_BAR_WIDTH = 30
_CURVE_WIDTH = 12
_WIDEST_CELL = 24
_NARROW = 64  # below this many columns, the bar and the curves shrink
STYLES = {
    RUNNING: "cyan",
    "paused": "yellow",
    "queued": "yellow",
    "unfinished": "yellow",
    "completed": "green",
    "failed": "red",
    "finished": "green",
    "out of time": "green",
    "interrupted": "yellow",
    DEAD: "red",
}


class Glyphs(NamedTuple):
    levels: str
    gap: str  # a value that is not finite
    ahead: str  # a step that is still to come
    done: str
    to_do: str
    more: str


UNICODE = Glyphs("▁▂▃▄▅▆▇", "×", "·", "━", "─", "…")
ASCII = Glyphs("_.-~^", "x", " ", "#", "-", ">")


def glyphs_for(encoding: str) -> Glyphs:
    # In the C locale Python writes UTF-8, but the terminal may not read it.
    codeset = locale.nl_langinfo(locale.CODESET) if hasattr(locale, "nl_langinfo") else encoding
    return UNICODE if all(each.lower().startswith("utf") for each in (encoding, codeset)) else ASCII


class _Column(NamedTuple):
    texts: list[str]  # the heading comes first
    styles: Sequence[str] = ()  # of the rows
    right: bool = False


class Board:
    def __init__(self, progress: SweepProgress, width: int, glyphs: Glyphs = UNICODE) -> None:
        self._progress, self._width, self._glyphs = progress, width, glyphs
        self._leaders = progress.leaders(_LEADERS)

    def whole(self, height: int | None = None) -> Text:
        """In at most `height` lines, of which none is wider than the board."""
        lines, failure = self._heading(), self._failure()
        room = math.inf if height is None else height - len(lines) - len(failure)
        return self._joined([*lines, *self._tables(room), *failure][:height])

    def heading(self) -> Text:
        return self._joined(self._heading())

    def _joined(self, lines: list[Text]) -> Text:
        for line in lines:
            line.rstrip()
            if line.cell_len > self._width:
                line.truncate(self._width - 1, overflow="crop")
                line.append(self._glyphs.more)
        return Text("\n", no_wrap=True).join(lines)

    def _heading(self) -> list[Text]:
        progress = self._progress
        unnamed = "Runs launched by hand" if progress.state == HISTORY else "Sweep"
        header = progress.sweep.header
        name = one_line(header.name if header and header.name else unnamed)
        title = Text.assemble((self._cropped(name, max(self._width // 2, 8)), "bold"))
        if progress.state != HISTORY:
            state = (progress.state, f"bold {STYLES.get(progress.state, '')}")
            times = filter(None, (cells.clock(progress.seconds), describe_time_left(progress)))
            title = Text.assemble(title, GAP, state, GAP, ", ".join(times))
        counts = [
            Text(f"{count} {state}", STYLES.get(state, ""))
            for state, count in progress.counts().items()
        ]
        lines = [title, self._bar(), Text(", ").join(counts), self._best()]
        return [line for line in lines if line]

    def _bar(self) -> Text:
        progress, glyphs = self._progress, self._glyphs
        limit, words = progress.nearest_limit(), describe_limit(progress)
        if limit is None:
            return Text(words)
        share = 1.0 if progress.state == "finished" else limit.share
        width = _BAR_WIDTH if self._width >= _NARROW else self._width // 5
        done = int(share * width)
        return Text.assemble(
            (glyphs.done * done, STYLES.get(progress.state, "")),
            (glyphs.to_do * (width - done), "dim"),
            f" {int(100 * share):3}%{GAP}{words}",
        )

    def _best(self) -> Text:
        progress = self._progress
        if not self._leaders:
            return Text()
        line = Text.assemble((one_line(describe_best(progress, self._leaders[0])), "bold"))
        baseline = progress.sweep.baseline
        own = None if baseline is None else progress.trials[baseline]
        if own is self._leaders[0]:
            line.append(", your own configuration", "dim")
        elif own and own.can_win and progress.state_of(own) == "completed":
            line.append(f", against {score_text(own.score)} with your own", "dim")
        return line

    def _failure(self) -> list[Text]:
        trial = self._progress.sweep.latest_failure
        if trial is None or trial.error is None:
            return []
        cause = one_line(root_cause(trial.error))
        return [Text(), Text.assemble((f"Trial {trial.id} failed: ", "red"), cause)]

    def _tables(self, room: float) -> list[Text]:
        """The trials in workers and the leaders, which share their columns."""
        progress = self._progress
        busy = sorted(progress.running, key=lambda each: progress.running[each].worker or 0)
        busy = [] if progress.state == HISTORY else busy
        # Each table takes two lines besides its rows. The workers' has the first claim.
        for_leaders = max(room - (len(busy) + 2 if busy else 0) - 2, 3 if room >= 16 else 0)
        leaders = self._leaders[: int(min(for_leaders, _LEADERS))]
        room -= 2 + (len(leaders) + 2 if leaders else 0)
        shown = len(busy) if len(busy) <= room else int(max(room - 1, 0))
        working = [progress.trials[each] for each in busy[:shown]]

        columns = self._columns(working, leaders)
        widths = [min(cells.width_of(column.texts), _WIDEST_CELL) for column in columns]
        rows = [self._row(columns, widths, row) for row in range(1, 1 + shown + len(leaders))]
        lines = []
        if working:
            columns[0].texts[0] = "Running" if progress.state == RUNNING else "Cut off"
            columns[1].texts[0] = "device"
            lines += [Text(), self._row(columns, widths, 0), *rows[:shown]]
            if shown < len(busy):
                lines.append(Text(f"and {len(busy) - shown} more".rjust(widths[0]), "dim"))
        if leaders:
            columns[0].texts[0], columns[1].texts[0] = "Best", "state"
            columns[3].texts[0] = one_line(progress.metric)
            lines += [Text(), self._row(columns, widths, 0), *rows[shown:]]
        return lines

    def _columns(self, working: list[Trial], leaders: list[Trial]) -> list[_Column]:
        progress, trials = self._progress, working + leaders
        states = [progress.state_of(trial) for trial in leaders]
        devices = [_device(progress.running[trial.id]) for trial in working]
        latest = [score_text(trial.values[-1] if trial.values else None) for trial in working]
        scores = [score_text(trial.score) for trial in leaders]
        metric = max(one_line(progress.metric), "latest", key=len)
        if progress.settings.split != "validation":
            metric = "latest".rjust(cell_len(metric))
        details = progress.sweep.details
        unit = next((details[trial.id].unit for trial in trials if trial.values), "epoch")
        lengths = [_length(trial, details[trial.id]) for trial in trials]
        plain, live = [""] * len(working), ["cyan"] * len(working)
        columns = [
            _Column(["Running", *(f"trial {trial.id}" for trial in trials)]),
            _Column(["device", *devices, *states], plain + [STYLES.get(s, "") for s in states]),
            _Column([unit, *lengths], right=True),
            _Column([metric, *latest, *scores], [*plain, "bold"], right=True),
            _Column(["curve", *map(self._curve, trials)], live + ["green"] * len(leaders)),
        ]
        marks = ["scout" if t.scout_share else "recovered" if t.recovered else "" for t in trials]
        if any(marks):
            columns.append(_Column(["", *marks]))
        if any(trial.fraction < 1 for trial in trials):
            columns.append(_Column(["data", *(f"{t.fraction:.0%}" for t in trials)], right=True))
        return [*columns, *map(_Column, cells.parameter_columns([t.parameters for t in trials]))]

    def _row(self, columns: list[_Column], widths: list[int], row: int) -> Text:
        line, used = Text(style="" if row else "dim"), 0
        for column, width in zip(columns, widths, strict=True):
            if used + width > self._width:  # half a number would mislead
                if row == 0:
                    line.rstrip()
                    line.append(f" {self._glyphs.more}"[line.cell_len + 2 > self._width :])
                break
            text = cells.padded(self._cropped(column.texts[row], width), width, column.right)
            line.append(text, column.styles[row - 1] if 0 < row <= len(column.styles) else "")
            line.append(GAP)
            used += width + len(GAP)
        return line

    def _cropped(self, text: str, width: int) -> str:
        fits = cell_len(text) <= width
        return text if fits else set_cell_size(text, width - 1) + self._glyphs.more

    def _curve(self, trial: Trial) -> str:
        """The whole width is a full training, and the scale reaches to the best trial's value."""
        glyphs, steps = self._glyphs, trial.steps
        whole = max(trial.horizon or 0, steps, 1)
        width = min(_CURVE_WIDTH if self._width >= _NARROW else _CURVE_WIDTH // 2, whole)
        ends = range(1, math.ceil(steps * width / whole) + 1)
        values = [trial.values[min(end * whole // width, steps) - 1] for end in ends]
        best = [value for each in self._leaders[:1] if (value := each.curve_score) is not None]
        finite = [value for value in values + best if math.isfinite(value)] or [0.0]
        low, top = min(finite) / 2, len(glyphs.levels) - 1  # halves cannot overflow
        span = max(finite) / 2 - low or 1.0
        marks = (
            glyphs.levels[round((v / 2 - low) / span * top)] if math.isfinite(v) else glyphs.gap
            for v in values
        )
        return "".join(marks).ljust(width, glyphs.ahead if trial.horizon else " ")


def _device(place: Attempt) -> str:
    device = f"GPU {','.join(map(str, place.gpus))}" if place.gpus else "CPU"
    return one_line(f"{place.node} {device}") if place.node else device


def _length(trial: Trial, details: TrialDetails) -> str:
    counts = (trial.steps, trial.horizon) if trial.horizon else (trial.steps,)
    return "/".join(f"{round(details.position(count), 1):.12g}" for count in counts)
