import json
import math
import shutil
from contextlib import closing
from pathlib import Path

import pytest
import torch
from sweeps import FOLDER, events, saved_results

from lightning_hpo import SweepError
from lightning_hpo.cli import main
from lightning_hpo.core.trial import State
from lightning_hpo.storage.encoding import decode, encode
from lightning_hpo.storage.events import (
    Notice,
    SweepClosed,
    SweepSettings,
    SweepStarted,
    TrialCut,
    TrialEnded,
    TrialPaused,
    TrialReported,
    TrialStarted,
)
from lightning_hpo.storage.folder import create
from lightning_hpo.storage.journal import JournalWriter, read_events
from lightning_hpo.storage.results import write_results
from lightning_hpo.storage.state import SweepState

VERSION_1 = Path(__file__).parent / "fixtures/version_1"


@pytest.fixture
def journal():
    shutil.copytree(VERSION_1, ".", dirs_exist_ok=True)
    return max(FOLDER.glob("journal/*.jsonl"))


def test_a_version_1_folder_gives_the_results_that_it_gave_then(journal):
    then = saved_results()
    assert {result["status"] for result in then} == {"completed", "stopped", "failed"}
    for name in ("hyperopt_statistics.json", "best.yaml", "best.ckpt"):
        (FOLDER / name).unlink()
    write_results(FOLDER)
    assert saved_results() == then
    assert (FOLDER / "best.yaml").read_text() == (VERSION_1 / FOLDER / "best.yaml").read_text()
    assert "state_dict" in torch.load(FOLDER / "best.ckpt")


def test_a_version_1_folder_resumes(journal, capsys):
    then, starts = saved_results(), len(events("start"))
    Path("sweep.yaml").write_text(Path("sweep.yaml").read_text().replace("budget: 4", "budget: 7"))
    assert main(["sweep", "sweep.yaml", "--gpus=-1", "--resume"]) == 0
    for before, after in zip(then, saved_results(), strict=False):
        assert after["parameters"] == before["parameters"]
        if before["parameters"]["model.lr"] < 0.01:  # or it shows which build of torch trained it
            assert after["curve"][:1] == pytest.approx(before["curve"][:1], rel=0.02)
        assert before["status"] == "stopped" or after == before
    assert len(events("start")) > starts
    assert "save that state" not in capsys.readouterr().out


def test_a_journal_cut_at_any_byte_holds_its_whole_lines(journal):
    content = journal.read_bytes()
    ends = [at + 1 for at, byte in enumerate(content) if byte == ord("\n")]
    for begin, end in zip([0, *ends], ends, strict=False):
        journal.write_bytes(content[:begin])
        whole_lines = repr(SweepState.read(FOLDER))
        for cut in (begin + 1, (begin + end) // 2, end - 1):
            journal.write_bytes(content[:cut])
            assert repr(SweepState.read(FOLDER)) == whole_lines


def test_damage_in_the_middle_is_not_passed_over(journal):
    lines = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join([*lines[:2], b"\xff\0\n", *lines[3:]]))
    with pytest.raises(SweepError, match="damaged at line 3"):
        SweepState.read(FOLDER)


def test_a_later_version_is_refused(journal):
    journal.write_text(journal.read_text().replace('"version":1', '"version":99'))
    with pytest.raises(SweepError, match="version 99"):
        SweepState.read(FOLDER)


def test_every_event_is_read_as_it_was_written_and_reduced():
    settings = SweepSettings(metric="loss", goal="minimize", score="last")
    story = [
        SweepStarted(id="x", hyperopt=settings, argv=["a"], function_digest="f"),
        TrialStarted(trial=0, parameters={"lr": 1}, gpus=[0]),
        TrialReported(trial=0, value=3.0, unit="step", global_step=50, epoch=0.0),
        TrialPaused(trial=0),
        TrialStarted(trial=0, parameters={"lr": 1}, gpus=[0], step=1, woken=True),
        TrialReported(trial=0, value=2.0, unit="step", global_step=100, recovered=True),
        TrialReported(trial=0, value=1.0, unit="step", global_step=150),
        TrialCut(trial=0, cause="killed", trains_again=True),
        TrialStarted(trial=0, parameters={"lr": 1}, gpus=[0], time=2.0, spent=0.5),
        TrialEnded(trial=0, state=State.STOPPED),
        Notice(text="hello"),
        SweepClosed(outcome="finished"),
    ]
    folder = create(Path(), "sweep")
    with closing(JournalWriter(folder)) as writer:
        for event in story:
            writer.append(event)
    assert list(read_events(folder)) == story

    state = SweepState.of(story[:8])
    details = state.details[0]
    assert (state.trials[0].starts, state.retrainings, state.trials[0].recovered) == (
        1,
        {0: 1},
        True,
    )
    assert (details.unit, details.positions) == ("step", [50, 100, 150])
    state = SweepState.read(folder)
    assert (state.trials[0].starts, state.trials[0].recovered) == (2, False)
    assert (state.outcome, state.spent, state.running) == ("finished", 0.5, {})


def test_values_survive_as_strict_json():
    data = {"a": [math.inf, -math.inf, 1e-5, 1, True, None, "é\n"], "b": {1: 0.5, "2": {None: 1}}}
    assert decode(encode(data)) == data
    assert math.isnan(decode(encode(math.nan)))
    json.loads(encode([math.nan, data]), parse_constant=pytest.fail)
