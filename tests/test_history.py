"""Runs in separate processes, which share a history folder."""

import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from models import Regressor, Scripted
from sweeps import EXAMPLES
from test_callback import GOOD, HOPELESS, Spy, fit

from lightning_hpo import AssessorCallback, ConfigError
from lightning_hpo.storage.history import HistoryReader


def run(curve, monitor="val_acc", assessor=None, model=Scripted, **options):
    callback = AssessorCallback(assessor, monitor, history="runs", **options)
    fit(model(curve, name=monitor), callback, max_epochs=20)
    return callback


def recorded(metric="val_acc", goal="maximize"):
    return [trial for _, trial in HistoryReader(Path("runs"), metric, goal).news()]


def in_processes(*jobs):
    processes = [multiprocessing.get_context("fork").Process(target=job) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def test_the_example_learns_from_an_earlier_process():
    first, second = (
        subprocess.check_output([sys.executable, EXAMPLES / "by_hand.py", lr], text=True)
        for lr in ("0.1", "0.0001")
    )
    assert first.count("No finished run to compare val_acc with yet") == 1
    assert "Stopping" not in first
    assert "Stopping" in second
    assert "No finished run" not in second


def test_thirty_two_at_once_lose_nothing():
    curves = [[number / 32] * 20 for number in range(32)]
    assert (
        in_processes(*(lambda curve=curve: run(curve, assessor=Spy()) for curve in curves))
        == [0] * 32
    )
    assert sorted(trial.values for trial in recorded()) == curves
    assert {trial.state for trial in recorded()} == {"completed"}


def test_a_run_learns_of_one_that_finishes_meanwhile():
    class Overtaken(Scripted):
        def on_train_epoch_start(self):
            if self.current_epoch == 3:
                in_processes(lambda: run(GOOD))

    assert run(HOPELESS, model=Overtaken).stopped


@pytest.mark.parametrize("other", [{"monitor": "val_f1"}, {"monitor": "score", "mode": "min"}])
def test_runs_with_another_metric_or_direction_are_not_compared(other):
    run(GOOD, **other)
    spy = Spy()
    run(HOPELESS, "score", spy)
    assert spy.ends == [True]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_run_never_counts_as_finished(number, capsys):
    class Doomed(Scripted):
        def on_train_epoch_start(self):
            if self.current_epoch == 15:
                os.kill(os.getpid(), number)

    in_processes(lambda: run(GOOD, model=Doomed))
    (trial,) = recorded()
    assert len(trial.values) >= 15
    assert trial.state != "completed"
    run(GOOD)
    assert "No finished run" in capsys.readouterr().out


def test_an_assessor_hears_of_each_run_once():
    spy = Spy()
    run(GOOD)
    for _ in range(3):
        run(GOOD, assessor=spy)
    assert spy.ends == [True] * 4


def test_hparams_are_recorded_whatever_they_hold():
    model = Regressor(lr=np.float32(0.5))
    model.hparams.update(path=Path("data"), head={"sizes": (1, 2)})
    fit(model, AssessorCallback(None, "val_loss", "min", history="runs"), max_epochs=1)
    (trial,) = recorded("val_loss", "minimize")
    wanted = {"model.lr": 0.5, "model.width": 8, "model.path": "data", "model.head.sizes": [1, 2]}
    assert wanted.items() <= trial.parameters.items()


def test_a_damaged_run_harms_no_other():
    run(GOOD)
    Path("runs/journal/run-0.jsonl").write_bytes(b"\0\0\n\0\n")
    assert run(HOPELESS).stopped


def test_a_folder_that_cannot_be_written_to_is_an_error_before_training():
    Path("runs").touch()
    with pytest.raises(ConfigError, match="history: cannot write to"):
        run(GOOD)
