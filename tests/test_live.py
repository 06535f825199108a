"""The live display and the closing summary, fed with made-up events. Nothing here needs torch."""

import math
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from rich.cells import cell_len
from simulated import written

from lightning_hpo.reporting.terminal.board import ASCII, UNICODE, Board
from lightning_hpo.reporting.terminal.live import LiveDisplay
from lightning_hpo.reporting.terminal.progress import SweepProgress
from lightning_hpo.reporting.terminal.summary import summarize
from lightning_hpo.storage.events import from_line
from lightning_hpo.storage.state import SweepState

NASTY = "[bold red]<b>é</b>\x1b[2J"


class Story(list):
    """A sweep's events, a second apart."""

    def __init__(self, executor="lightning", pace=1.0, **settings):
        self.pace, self.spent = pace, 0.0
        settings = {"metric": "loss", "goal": "minimize", "budget": 10} | settings
        settings["executor"] = {"type": executor}
        self.add("sweep", version=1, id="x", name="story", clock=time.time(), hyperopt=settings)

    def add(self, kind, **fields):
        stamps = {"time": len(self) * self.pace, "spent": self.spent}
        self.append(from_line({"event": kind, **stamps, **fields}))

    def train(self, trial, values, parameters=None, step=0, **fields):
        fields = {"baseline": False, "gpus": [trial % 2], "worker": trial} | fields
        self.add("start", trial=trial, parameters=parameters or {"lr": 0.1}, step=step, **fields)
        for epoch, value in enumerate(values, step + 1):
            self.spent += 0.25
            self.add(
                "report", trial=trial, value=value, epoch=epoch, horizon=4, reports_per_epoch=1.0
            )

    def end(self, trial, state="completed", reason=None, error=None, **fields):
        self.add("end", trial=trial, state=state, reason=reason, error=error, **fields)


def mixed_story(executor="lightning"):
    story = Story(executor)
    story.train(0, [4, 3, 2, 1], {"model.kind": NASTY})
    story.end(0)
    story.train(1, [0.1])
    story.end(1, "failed", error=f"ValueError: {NASTY}")
    story.train(2, [5, math.nan])
    story.end(2, "stopped", reason="hopeless")
    story.train(3, [3])
    story.add("pause", trial=3)
    story.train(4, [2.5, 1.5], node="far")
    return story


def progress_of(story):
    return SweepProgress(SweepState.of(story))


def play(story, after_each=lambda: None):
    display = LiveDisplay(SweepState())
    for event in story:
        display.on_event(event)
        display.tick(event.time)
        after_each()
    display.close()


def test_the_board():
    lines = Board(progress_of(mixed_story()), 100).whole().plain.splitlines()
    assert lines[0] == "story  running  0:00:19, about 51 s left"
    assert lines[1].endswith(" 25%  2.5 of 10 full trainings spent")
    assert lines[2] == "1 running, 1 paused, 1 completed, 1 stopped, 1 failed"
    assert lines[3] == "best loss 1 (trial 0)"
    assert lines[6].split() == ["trial", "4", "far", "GPU", "0", "2/4", "1.5", "▇▃··", "0.1"]
    assert [line.split()[1] for line in lines[9:13]] == ["0", "4", "3", "2"]
    assert lines[-1] == "Trial 1 failed: ValueError: [bold red]<b>é</b>"


@pytest.mark.parametrize("glyphs", [UNICODE, ASCII])
@pytest.mark.parametrize(("width", "height"), [(200, 60), (80, 21), (40, 12), (9, 7), (1, 1)])
def test_the_board_fits(width, height, glyphs):
    story = Story()
    for trial in range(256):
        parameters = {f"p{index}": "結果" * index * (glyphs is UNICODE) for index in range(12)}
        story.train(trial, [1e308, -1e308, math.inf][: trial % 4], parameters)
    text = Board(progress_of(story), width, glyphs).whole(height).plain
    assert len(text.splitlines()) <= height
    assert max(map(cell_len, text.splitlines())) <= width
    assert text.isascii() or glyphs is UNICODE
    assert " more" in text or width < 40


def test_only_a_score_that_counts_can_lead():
    story, progress = Story(), progress_of([])
    story.train(0, [0.1], fraction=0.5)
    story.train(1, [2, 0.2])
    story.train(2, [1])
    story.add("cut", trial=1, cause=None)
    story.train(1, [], step=1)
    for event in story:
        progress.apply(event)
        leaders = progress.leaders(5)
    assert [(trial.id, trial.score) for trial in leaders] == [(2, 1), (1, 2)]

    story = Story(split="test")
    story.train(0, [0.1])
    assert "best" not in Board(progress_of(story), 80).whole().plain
    story.end(0, score=0.3)
    assert "best loss 0.3 on the test split" in Board(progress_of(story), 80).whole().plain


def test_the_limit_that_comes_first_is_shown():
    story = Story(time_limit=5, budget=100)
    story.train(0, [1, 1, 1])
    assert progress_of(story).seconds_left() == 1
    assert "80%  time limit 0:00:05" in Board(progress_of(story), 80).whole().plain


def test_a_log_gets_plain_lines(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    play(mixed_story())
    output = capsys.readouterr().out
    assert "trial 0 completed with loss 1: model.kind=[bold red]<b>é</b>\\x1b[2J\n" in output
    assert "trial 2 stopped after epoch 2 with loss 5: lr=0.1\n" in output
    assert "hopeless: 2nd of 2 after epoch 2, with 5 against trial 0's 3\n" in output
    assert "\x1b" not in output


def test_a_flood_of_trials_hides_neither_a_new_best_nor_a_new_error(capsys):
    story = Story(pace=0.01)
    for trial in range(3000):
        story.train(trial, [0.5 if trial == 2000 else 1 + trial])
        error = "KeyError: rare" if trial == 2500 else f"OSError: {trial}" if trial % 2 else None
        story.end(trial, "failed" if error else "completed", error=error)
    play(story)
    output = capsys.readouterr().out
    assert len(output.splitlines()) < 70
    assert "trial 2000 completed" in output
    assert "KeyError: rare" in output
    assert "1499 completed, 1501 failed" in output.splitlines()[-1]


def on_a_terminal(code, hang_up_at=None, **environment):
    """What the code writes to a real terminal. Its standard input ends when that is closed."""
    ours, theirs = os.openpty()
    environment = {"TERM": "xterm", "LC_ALL": "C.UTF-8", "COLUMNS": "80"} | environment
    environment["PYTHONPATH"] = f"{Path(__file__).parent}:{Path(__file__).parents[1]}"
    command = [sys.executable, "-c", f"from test_live import *; {code}"]
    streams = {"stdin": subprocess.PIPE, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(command, env=environment, **streams) as process:
        os.close(theirs)
        output = b""
        with suppress(OSError):
            while not (hang_up_at and hang_up_at in output) and (more := os.read(ours, 4096)):
                output += more
        os.close(ours)
    assert process.returncode == 0, output
    return output.decode()


def test_a_terminal_gets_a_board_and_keeps_its_cursor():
    output = on_a_terminal("play(mixed_story())")
    assert "━" in output
    assert "[bold red]<b>é</b>\\x1b[2J" in output
    assert "\x1b[2J" not in output
    assert output.rindex("\x1b[?25l") < output.index("\x1b[?25h") < output.index("━")


def test_a_terminal_without_unicode():
    output = on_a_terminal("play(mixed_story())", PYTHONIOENCODING="ascii")
    assert output.isascii()
    assert "###" in output
    assert "<b>\\xe9</b>" in output


@pytest.mark.parametrize(("executor", "terminal"), [("serial", "xterm"), ("lightning", "dumb")])
def test_a_shared_or_dumb_terminal_gets_plain_lines(executor, terminal):
    output = on_a_terminal(f"play(mixed_story({executor!r}))", TERM=terminal)
    assert "trial 0 completed" in output
    assert "\x1b" not in output


def test_a_lost_terminal_does_not_end_the_sweep():
    on_a_terminal("play(mixed_story(), sys.stdin.read); os._exit(0)", hang_up_at=b"story")


def test_a_notebook_gets_one_board_that_changes_in_place():
    import nbclient
    import nbformat

    code = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); import test_live as t\n"
    code += "d = t.LiveDisplay(t.SweepState())\n"
    code += "for e in t.mixed_story(): d.on_event(e); d.tick(100 * e.time)"
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    nbclient.execute(notebook, cwd=".")
    board, *lines = notebook.cells[0].outputs
    assert "far GPU 0" in board.data["text/plain"]
    assert "&lt;b&gt;" in board.data["text/html"]
    assert "<b>" not in board.data["text/html"]
    assert "trial 0 completed" in "".join(each.text for each in lines)


def test_the_summary_lists_the_pareto_front_with_its_weights():
    def result(trial, loss, size, pareto):
        scores = {"metric_score": loss, "metric_scores": {"loss": loss, "size": size}}
        rest = {"status": "completed", "curve": [9, loss, 8], "parameters": {"model.width": size}}
        weights = Path(f"sweep/trials/{trial}/hpo-best-2.ckpt")
        weights.parent.mkdir(parents=True)
        weights.touch()
        return {"trial_id": trial, "pareto": pareto} | scores | rest

    results = [result(2, 1, 50, True), result(0, 2, 70, False), result(1, 3, 10, True)]
    lives = [{"parameters": {}, "values": [9, loss, 8]} for loss in (2, 3, 1)]
    text = summarize(results, "loss", written(Path("sweep"), lives))
    rows = [line.split() for line in text.splitlines() if " completed " in line]
    assert rows == [["2", "1", "50", "completed", "50"], ["1", "3", "10", "completed", "10"]]
    assert "sweep/trials/1/hpo-best-2.ckpt" in text
    assert "trials/0" not in text


def test_the_summary_of_a_ludwig_style_executor():
    results = [{"parameters": {"lr": 0.5}, "metric_score": 0.25}]
    assert summarize(results, "loss", None).splitlines()[-1].split() == ["0.25", "0.5"]
