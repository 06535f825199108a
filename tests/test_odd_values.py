"""No value of the user's can end the journal, the display, the results or the report."""

import contextlib
import io
import json
import math
import tempfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from simulated import written

from lightning_hpo.core.text import cause_key, root_cause, say
from lightning_hpo.reporting.files import write_reports
from lightning_hpo.reporting.terminal.board import Board
from lightning_hpo.reporting.terminal.live import LiveDisplay
from lightning_hpo.reporting.terminal.progress import SweepProgress
from lightning_hpo.reporting.terminal.status import Status
from lightning_hpo.reporting.terminal.summary import summarize
from lightning_hpo.storage import events
from lightning_hpo.storage.encoding import decode, encode
from lightning_hpo.storage.folder import create
from lightning_hpo.storage.journal import JournalWriter
from lightning_hpo.storage.results import write_results
from lightning_hpo.storage.state import SweepState


class Unprintable:
    def __str__(self):
        raise RuntimeError


def endless():
    loop = []
    loop += [loop, loop]
    return loop


TEXT = st.text(st.characters(), max_size=8) | st.sampled_from(
    ["\x1b[31mred\x1b]0;title\x07", "\ud800", "e" * 100_000, "$float", "$items", "", "a.0", "\r\0"]
)
ODD = st.sampled_from(
    [
        *(lambda: 10**5000, lambda: 10**400, Unprintable, endless, object, set, bytes, complex),
        *(lambda: np.float32("nan"), lambda: np.eye(2), lambda: np.int8(1), Decimal, Path),
    ]
).map(lambda make: make())
ATOMS = st.none() | st.booleans() | st.integers() | st.floats() | TEXT
KEYS = ATOMS | st.tuples(st.integers())
VALUES = st.recursive(
    ATOMS | ODD, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=4
)
TRIALS = st.fixed_dictionaries(
    {
        "parameters": st.dictionaries(st.just("lr") | TEXT, st.floats() | VALUES, max_size=3),
        "values": st.lists(st.floats(), max_size=6),
        "metrics": st.dictionaries(KEYS, VALUES, max_size=2),
        "state": st.sampled_from(["completed", "stopped", "failed", "paused"]),
        "text": TEXT,
    }
)


def story(metric, score, trials):
    section = events.SweepSettings(metric=metric, goal="maximize", score=score)
    yield events.SweepStarted(id="x", name=metric, config={"function": "f"}, hyperopt=section)
    for index, trial in enumerate(trials):
        yield events.TrialStarted(trial=index, parameters=trial["parameters"], baseline=not index)
        for value in trial["values"]:
            yield events.TrialReported(
                trial=index, value=value, horizon=6, metrics=trial["metrics"]
            )
        yield events.Notice(text=trial["text"])
        if trial["state"] == "paused":
            yield events.TrialPaused(trial=index)
        else:
            why = {"error" if trial["state"] == "failed" else "reason": trial["text"]}
            yield events.TrialEnded(trial=index, state=trial["state"], **why)
    yield events.SweepClosed(outcome="finished")


@settings(max_examples=60, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(TEXT, st.sampled_from(["best", "last"]), st.lists(TRIALS, max_size=6))
def test_any_values_get_through(metric, score, trials):
    with tempfile.TemporaryDirectory() as parent, contextlib.redirect_stdout(io.StringIO()) as out:
        folder, state = create(Path(parent), "sweep"), SweepState()
        display = LiveDisplay(state)
        with contextlib.closing(JournalWriter(folder)) as journal:
            for event in story(metric, score, trials):
                journal.append(event)
                display.on_event(event)
        display.close()
        print(Board(SweepProgress(state), 100).whole().plain)
        say(summarize(write_results(folder), metric, folder))
        write_reports(folder, strict=True)
        status = json.loads(Status(folder).as_json(), parse_constant=pytest.fail)
    assert status["trials"] == len(trials)
    assert out.getvalue().replace("\n", "").isprintable()


def test_a_mapping_that_looks_like_a_tag_is_read_back():
    data = {"a": {"$float": "x"}, "b": {"$items": 1}, "c": {(1, 2): None}}
    assert decode(encode(data)) == data


def test_a_sweep_of_only_nan_has_no_best(tmp_path):
    results = write_results(written(tmp_path, [{"parameters": {}, "values": [math.nan]}] * 2))
    assert "There is no best trial: every value of loss was NaN" in summarize(results, "loss", None)
    assert not (tmp_path / "best.yaml").exists()


FRAMES = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    g()\n'
CAUSED = "\n\nThe above exception was the direct cause of the following exception:\n\n"
DURING = "\n\nDuring handling of the above exception, another exception occurred:\n\n"
HYDRA = "\n\nSet the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.\n"
ROOT = "ValueError: width 7"
ERRORS = {
    "plain": f"{FRAMES}{ROOT}\nmore words",
    "coloured": FRAMES.replace('"a.py"', '\x1b[35m"a.py"\x1b[0m')
    + "\x1b[1mValueError\x1b[0m: width 7",
    "chained": f"{FRAMES}{ROOT}{CAUSED}{FRAMES}KeyError: 1{CAUSED}{FRAMES}RuntimeError: no",
    "hydra": f"Error executing job with overrides: ['a=1']\n{FRAMES}{ROOT}{HYDRA}",
    "ddp": "".join(f"[rank1]: {line}\n" for line in f"{FRAMES}{ROOT}".splitlines()),
    "rich": f"╭─ Traceback ─╮\n│ a.py:1 in f │\n╰─────────────╯\n{ROOT}\n",
    "loader": f"{FRAMES}ValueError: Caught in a worker.\nOriginal {FRAMES}{ROOT}\n",
    "next line": f"{FRAMES}ValueError:\n   width 7",
}


@pytest.mark.parametrize("style", ERRORS)
def test_the_root_exception_is_shown_and_grouped(style):
    assert root_cause(ERRORS[style]) == ROOT
    assert cause_key(ERRORS[style]) == cause_key("ValueError: width -1.5e-07") != cause_key("No.")


def test_errors_that_wrap_another_name_it():
    instantiating = f"Error in call to target 'a.B':\nValueError('width 7')\nfull_key: b{HYDRA}"
    assert root_cause(instantiating) == "ValueError('width 7')"
    both = root_cause(f"{FRAMES}{ROOT}{DURING}{FRAMES}OSError: full")
    assert both == f"OSError: full (while handling {ROOT})"


def test_the_summary_names_causes_own_files_and_doubts(tmp_path):
    trials = [
        {"values": [2.0, 1.0], "recovered": True},
        {"values": [3.0], "state": "stopped", "reason": "too slow"},
        *({"values": [], "state": "failed", "error": error} for error in ERRORS.values()),
    ]
    folder = written(Path("sweep"), [{"parameters": {}} | trial for trial in trials])
    (folder / "trials/0/plots").mkdir(parents=True)
    for name in ("output.log", "hpo-best-2.ckpt", "model.pt"):
        (folder / "trials/0" / name).write_text("")
    written_results = write_results(folder)
    text = summarize(written_results, "val_loss", folder)
    assert written_results[0]["recovered"]
    assert f"8 failed with {ROOT}\n" in text
    assert "Trial 0 was recovered" in text
    assert "Trial 1: too slow: 2nd of 2 after epoch 1, with 3 against trial 0's 2." in text
    assert "sweep/trials/0 (model.pt, plots/)" in text
