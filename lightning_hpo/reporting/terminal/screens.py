"""Places where a board can be redrawn: a terminal, and a notebook's cell."""

from __future__ import annotations

import io
import os
import sys
import textwrap
from contextlib import suppress
from typing import IO, Any, Protocol

from rich.console import Console
from rich.live import Live
from rich.text import Text

from lightning_hpo.core.text import encodable, say
from lightning_hpo.core.trial import State
from lightning_hpo.reporting.terminal.board import STYLES, Board, glyphs_for
from lightning_hpo.reporting.terminal.log import LogLine
from lightning_hpo.reporting.terminal.progress import SweepProgress

_NOTEBOOK_SIZE = (110, 30)
_HTML = '<pre style="font-family:Menlo,Consolas,monospace;white-space:pre">{code}</pre>'


class Screen(Protocol):
    seconds_between_draws: float

    def draw(self, progress: SweepProgress, lines: list[LogLine]) -> None: ...

    def close(self, progress: SweepProgress, lines: list[LogLine]) -> None:
        """Leaves only the board's heading, since a summary follows."""


class Forgiving:
    """A stream that drops what it cannot write, and escapes what it cannot encode."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with suppress(OSError, ValueError):
            self._stream.write(encodable(text, self._stream))
        return len(text)

    def flush(self) -> None:
        with suppress(OSError, ValueError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def is_terminal(stream: IO[str] | None) -> bool:
    with suppress(OSError, ValueError, AttributeError):
        return stream is not None and stream.isatty()
    return False


def stdout_console() -> Console:
    """A pipe gets no escape codes, whatever FORCE_COLOR says."""
    file: Any = Forgiving(sys.stdout)
    return Console(file=file, force_terminal=is_terminal(sys.stdout), force_jupyter=False)


def find_screen(is_shared: bool) -> Screen | None:
    """`is_shared`: trials print to this process's terminal too, perhaps from a debugger."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if hasattr(shell, "kernel"):
        return Notebook()
    if is_shared or not is_terminal(sys.stdout) or _is_in_background():
        return None
    console = stdout_console()
    return Terminal(console) if console.is_interactive else None


def _is_in_background() -> bool:
    with suppress(OSError, ValueError, AttributeError):
        return os.tcgetpgrp(sys.stdout.fileno()) != os.getpgrp()
    return False


class Terminal:
    seconds_between_draws = 0.25

    def __init__(self, console: Console) -> None:
        self._console, self._glyphs = console, glyphs_for(console.encoding)
        # No thread, since the coordinator may fork. Whatever else is printed goes above the board.
        self._live = Live(
            console=console, auto_refresh=False, redirect_stderr=is_terminal(sys.stderr)
        )
        self._live.start()
        console.show_cursor()  # a killed or suspended process could not bring it back

    def draw(self, progress: SweepProgress, lines: list[LogLine]) -> None:
        if _is_in_background():  # after Ctrl-Z and `bg`, the cursor is the shell's
            self._live.update("")
            return
        board = self._board(progress).whole(max(self._console.height - 3, 1))
        # The cursor rests on an empty line, where an echoed ^C cannot wrap.
        self._show(Text.assemble("\n", board, "\n"), lines)

    def close(self, progress: SweepProgress, lines: list[LogLine]) -> None:
        try:
            self._show(Text.assemble("\n", self._board(progress).heading()), lines)
        finally:
            self._live.stop()

    def _board(self, progress: SweepProgress) -> Board:
        return Board(progress, self._console.width, self._glyphs)

    def _show(self, board: Text, lines: list[LogLine]) -> None:
        if lines:
            self._console.print(
                Text("\n").join(_styled(item, self._console.width) for item in lines)
            )
        self._live.update(board, refresh=True)


def _styled(item: LogLine, width: int) -> Text:
    text = Text.assemble((item.stamp, "dim"), (item.headline, STYLES.get(str(item.state), "")))
    is_explained, indent = item.state is State.STOPPED and item.why, " " * len(item.stamp)
    for detail in filter(None, ("" if is_explained else item.parameters, item.why)):
        for line in textwrap.wrap(detail, max(width - len(indent), 1), break_on_hyphens=False):
            text.append(f"\n{indent}{line}", "dim")
    return text


class Notebook:
    seconds_between_draws = 1.0

    def __init__(self) -> None:
        self._handle = sys.modules["IPython.display"].display(
            {"text/plain": ""}, raw=True, display_id=True
        )

    def draw(self, progress: SweepProgress, lines: list[LogLine]) -> None:
        width, height = _NOTEBOOK_SIZE
        self._show(Board(progress, width).whole(height), lines)

    def close(self, progress: SweepProgress, lines: list[LogLine]) -> None:
        self._show(Board(progress, _NOTEBOOK_SIZE[0]).heading(), lines)

    def _show(self, board: Text, lines: list[LogLine]) -> None:
        console = Console(file=io.StringIO(), record=True, force_jupyter=False)
        console.print(board, soft_wrap=True)
        html = console.export_html(inline_styles=True, code_format=_HTML)
        self._handle.update({"text/plain": board.plain, "text/html": html}, raw=True)
        for item in lines:
            say(str(item))
