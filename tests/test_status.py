"""The `status` and `report` commands."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from test_live import mixed_story

from lightning_hpo.cli import main
from lightning_hpo.core.trial import State
from lightning_hpo.storage.folder import create, held
from lightning_hpo.storage.history import RunJournal
from lightning_hpo.storage.journal import JournalWriter

OLD_SWEEP = Path(__file__).parent / "fixtures/version_1/results/sweep"


@pytest.fixture
def status(capsys):
    def both_forms(folder):
        assert main(["status", str(folder)]) == 0
        text = capsys.readouterr().out
        assert main(["status", str(folder), "--json"]) == 0
        return text, json.loads(capsys.readouterr().out, parse_constant=lambda name: 1 / 0)

    return both_forms


def write(story, name="story"):
    folder = create(Path("results"), name)
    journal = JournalWriter(folder)
    for event in story:
        journal.append(event)
    journal.close()
    return folder


def test_a_sweep_is_running_while_it_holds_its_lock_and_dead_without(status):
    folder = write(mixed_story())
    with held(folder):
        text, data = status(folder)
    assert text.startswith("story  running")
    assert "\x1b" not in text
    assert data["counts"] == {"running": 1, "paused": 1, "completed": 1, "stopped": 1, "failed": 1}
    assert (data["state"], data["spent"], data["best"]["trial_id"]) == ("running", 2.5, 0)
    assert [(each["trial_id"], each["node"]) for each in data["running"]] == [(4, "far")]

    text, data = status(folder)
    assert text.startswith("story  dead")
    assert "--resume" in text
    assert (data["running"], data["seconds_left"], data["counts"]["queued"]) == ([], None, 1)


@pytest.mark.parametrize(("outcome", "paused"), [("finished", None), ("interrupted", 1)])
def test_a_sweep_that_has_closed(outcome, paused, status):
    story = mixed_story()
    story.add("close", outcome=outcome)
    text, data = status(write(story))
    assert text.startswith(f"story  {outcome}")
    assert (data["state"], data["counts"].get("paused")) == (outcome, paused)


def test_a_sweep_that_has_yet_to_write(status):
    folder = create(Path("results"), "new")
    assert status(folder)[1]["state"] == "empty"
    assert main(["report", str(folder)]) == 1
    with held(folder):
        assert status(folder)[1]["state"] == "running"


def test_an_old_read_only_folder_is_left_as_it_is_and_nothing_slow_is_imported():
    folder = shutil.copytree(OLD_SWEEP, Path("sweep"))
    before = {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}
    (folder / "journal").chmod(0o555)
    code = "import sys; from lightning_hpo.cli import main; main(['status', 'sweep']); "
    code += "sys.exit(bool({'torch', 'numpy', 'yaml', 'filelock'} & set(sys.modules)))"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    (folder / "journal").chmod(0o755)
    assert "2 completed, 4 stopped, 5 failed" in output
    assert {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))} == before


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_closed_pipe_is_no_error(options):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "lightning_hpo", "status", OLD_SWEEP, *options]
    process = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=True)
    os.close(writer)
    assert not process.stderr


def test_runs_launched_by_hand_and_killed_at_any_byte(status):
    Path("runs/journal").mkdir(parents=True)
    for second, (metric, value) in enumerate([("other", 0.0), ("loss", 2.0), ("loss", 1.0)]):
        name = f"run-20260101-00000{second}-a"
        run = RunJournal(Path("runs"), name, metric, "minimize", {"lr": value})
        run.report(value, None, 1.0)
        run.end(State.COMPLETED, None, None)
    text, data = status("runs")
    assert text.startswith("Runs launched by hand")
    assert (data["state"], data["counts"]) == ("history", {"completed": 2})
    assert data["best"]["parameters"] == {"lr": 1.0}

    path = Path(f"runs/journal/{name}.jsonl")
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        counts = status("runs")[1]["counts"]
        has_started = path.read_bytes().count(b"\n") >= 2
        assert counts == {"completed": 1} | ({"unfinished": 1} if has_started else {})


def test_an_output_directory_stands_for_its_newest_sweep(status):
    newer, older = write(mixed_story(), "a"), write(mixed_story(), "b")
    for path in (older / "journal", older / "journal/0001.jsonl"):
        os.utime(path, (0, 0))
    assert f"Folder: {newer}" in status("results")[0]


@pytest.mark.parametrize("command", ["status", "report"])
@pytest.mark.parametrize(
    ("path", "problem"), [("nowhere", "No such"), ("file", "Not a dir"), (".", "not a sweep's")]
)
def test_a_folder_that_is_no_sweep(command, path, problem, capsys):
    Path("file").touch()
    assert main([command, path]) == 2
    assert problem in capsys.readouterr().err


def test_report_rebuilds_the_results_unless_the_sweep_runs(capsys):
    folder = shutil.copytree(OLD_SWEEP, Path("sweep"))
    (folder / "best.yaml").unlink()
    with held(folder):
        assert main(["report", "sweep"]) == 0
    assert Path(capsys.readouterr().out.strip()).exists()
    assert not (folder / "best.yaml").exists()
    assert main(["report", "sweep"]) == 0
    assert (folder / "best.yaml").read_text() == (OLD_SWEEP / "best.yaml").read_text()
