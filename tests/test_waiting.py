"""Any training can pause, since a paused trial is a process that waits."""

import math
import multiprocessing
import os
import signal
import socket
import statistics
import sys
import threading
import time
from argparse import Namespace
from pathlib import Path

import lightning_fabric
import models
import numpy as np
import psutil
import pytest
import pytorch_lightning as pl
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sweeps import (
    FOLDER,
    all_gone,
    config_for,
    descendants,
    events,
    finish,
    pause_at,
    start,
    wait_until,
    write_sweep,
)

from lightning_hpo import current_trial, report, tune
from lightning_hpo.runtime.messages import Waiting
from lightning_hpo.sweep.coordinator import Coordinator
from lightning_hpo.workers.memory import MemoryGuard

QUIET = {"logger": False, "enable_progress_bar": False, "accelerator": "cpu"}
SPACE = {"model.lr": {"type": "float", "low": 1e-4, "high": 1, "scale": "log"}}


def grid(train, values, **options):
    space = {"way": {"type": "category", "values": values}}
    options = {"sampler": "grid", "gpus": -1, "experiment_name": "sweep"} | options
    return sorted(tune(train, space, **options), key=lambda trial: trial["trial_id"])


def starts_of(trial_id):
    return [(e["step"], "woken" in e) for e in events("start") if e["trial"] == trial_id]


def plain_loop(fabric=None, tell=report):
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    if fabric is not None:
        model, optimizer = fabric.setup(model, optimizer)
    for _ in range(5):
        optimizer.zero_grad()
        loss = model(torch.randn(8, 4)).square().mean()
        fabric.backward(loss) if fabric else loss.backward()
        optimizer.step()
        tell(loss.item(), horizon=5, weights=model)


def train(parameters, tell=report, callbacks=()):
    way = parameters["way"]
    if way in ("loop", "fabric"):
        return plain_loop(
            lightning_fabric.Fabric(accelerator="cpu") if way == "fabric" else None, tell
        )
    limits = {"max_epochs": 5} if way == "epochs" else {"max_steps": 15, "val_check_interval": 3}
    model = models.Streaming() if way == "stream" else models.Regressor()
    pl.Trainer(callbacks=list(callbacks), **limits, **QUIET).fit(model)


def alone(way):
    curve = []

    class Recorder(pl.Callback):
        def on_validation_end(self, trainer, pl_module):
            if not trainer.sanity_checking:
                curve.append(float(trainer.callback_metrics["val_loss"]))

    pl.seed_everything(42)
    train({"way": way}, lambda value, **_: curve.append(value), [Recorder()])
    return curve


@pytest.mark.parametrize("lets_go", [False, True])
def test_any_training_pauses_and_gives_the_curve_that_it_would_alone(lets_go, monkeypatch):
    pause_at((2,), monkeypatch, lets_go)
    ways = ["epochs", "steps", "stream", "loop", "fabric"]
    results = grid(train, ways, metric="val_loss")
    assert [trial["curve"] for trial in results] == list(map(alone, ways))
    for trial_id, way in enumerate(ways):
        step = 0 if lets_go and way in ("loop", "fabric") else 2  # they have no checkpoints
        assert starts_of(trial_id) == [(0, False), (step, not lets_go)]


def test_the_ranks_of_fabric_wait_together(monkeypatch):
    def train(parameters):
        fabric = lightning_fabric.Fabric(accelerator="cpu", devices=2)
        fabric.launch()
        plain_loop(fabric)

    pause_at((2, 3), monkeypatch)
    first, second = grid(train, [1, 2], executor={"gpus_per_trial": 2})
    assert first["curve"] == second["curve"]
    assert starts_of(0) == [(0, False), (2, True), (3, True)]


def test_waiting_counts_against_neither_the_timeout_nor_max_time(monkeypatch):
    def train(parameters):
        pl.Trainer(max_epochs=3, max_time={"seconds": 4}, **QUIET).fit(models.Regressor())

    pause_at((1,), monkeypatch)
    handle = Coordinator._handle

    def slow_to_wake(coordinator, trial_id, message):
        time.sleep(5 * isinstance(message, Waiting))
        return handle(coordinator, trial_id, message)

    monkeypatch.setattr(Coordinator, "_handle", slow_to_wake)
    (trial,) = grid(train, [0], metric="val_loss", executor={"trial_timeout": 4})
    assert (trial["status"], len(trial["curve"])) == ("completed", 3)


def test_waiting_trials_may_be_killed_and_never_outlive_the_sweep(importable_tests):
    write_sweep(config_for(epochs=27, epoch_seconds=0.3), parameters=SPACE, budget=20)
    sweep = start("--workers=1")
    wait_until(lambda: len({event["trial"] for event in events("pause")}) >= 3)
    (server,) = psutil.Process(sweep.pid).children()
    for process in server.children():
        process.kill()
    reports = len(events("report"))
    wait_until(lambda: len(events("report")) > reports + 5)
    family = descendants(sweep)
    sweep.kill()
    finish(sweep, -signal.SIGKILL)
    wait_until(lambda: all_gone(family), seconds=10)
    assert not any(event["error"] for event in events("end"))


def test_a_trial_inherits_the_callers_settings_and_data_but_nothing_of_other_trials(monkeypatch):
    Path("options.py").write_text("SCALE = 1\nseen = []\n")
    monkeypatch.syspath_prepend(Path.cwd())
    import options

    options.SCALE = 3
    array, tensor = np.ones(2**20), torch.ones(2**20)
    half = tensor[2**19 :]

    def train(parameters):
        trial = current_trial()
        assert (trial.parameters, trial.seed) == (parameters, 42)
        assert trial.folder == FOLDER.absolute() / "trials" / str(parameters["way"])
        assert torch.get_default_dtype() is torch.float64
        options.seen.append(os.getpid())
        array[0] += 1
        tensor[-1] += 1
        return options.SCALE * len(options.seen) * array[0] * float(half[-1])

    torch.set_default_dtype(torch.float64)
    try:
        results = grid(train, [0, 1, 2], num_workers=1)
    finally:
        torch.set_default_dtype(torch.float32)
    assert [trial["metric_score"] for trial in results] == [3 * 2 * 2] * 3
    assert (array[0], tensor[-1], current_trial()) == (1, 1, None)


SETTINGS = """
import dataclasses, math, pathlib, tempfile
import numpy as np

class Defaults:
    epochs = 1

@dataclasses.dataclass
class Options:
    width: int = 1
    rate: float = 0

options, table, names, data = Options(), {"old": 1}, [], np.ones(2**18)
SCALE, ACTIVATION, ARGUMENTS = 1, math.sin, None
HOME, FOLDER = pathlib.Path(__file__).parent, pathlib.Path("a")
SCRATCH = tempfile.TemporaryDirectory(); SCRATCH_NAME = SCRATCH.name

def set_up(scale):
    global SCALE
    SCALE = scale

def seen():
    constants = SCALE, ACTIVATION(0.5), ARGUMENTS, FOLDER
    return Defaults.epochs, options, table, names, data.sum(), constants
"""


@pytest.mark.parametrize("executor", ["lightning", "serial"])
def test_a_trial_finds_the_users_modules_as_the_caller_has_set_them(executor, monkeypatch):
    Path("preferences.py").write_text(SETTINGS)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "preferences", raising=False)
    import preferences
    from preferences import options

    preferences.Defaults.epochs, options.width, preferences.table = 2, 3, {"new": {"depth": 4}}
    preferences.names.append("age")
    preferences.data *= 5
    preferences.set_up(6)
    preferences.ACTIVATION, preferences.ARGUMENTS = statistics.NormalDist, Namespace(size=7)
    preferences.FOLDER, preferences.API_KEY = Path("b"), "not to be copied"
    expected, argv, scratch = repr(preferences.seen()), list(sys.argv), preferences.SCRATCH_NAME

    def train(parameters):
        assert (repr(preferences.seen()), sys.argv) == (expected, argv)
        assert (scratch == preferences.SCRATCH_NAME) == (executor == "serial")
        if executor != "serial":
            assert Path(preferences.__file__).parent == preferences.HOME
        options.rate = parameters["way"]
        return preferences.options.rate

    assert [trial["metric_score"] for trial in grid(train, [1, 2], executor=executor)] == [1, 2]
    assert preferences.options is options
    assert b"not to be" not in (FOLDER / "journal/recipe.pickle").read_bytes()


def test_a_stopped_trial_does_not_wait_for_helpers_that_its_code_would_have_ended():
    def train(parameters):
        done = multiprocessing.get_context("fork").Event()
        multiprocessing.get_context("fork").Process(target=done.wait).start()
        threading.Thread(target=done.wait).start()
        report(parameters["way"] or math.nan, horizon=2)
        report(1, horizon=2)
        done.set()

    assert [trial["status"] for trial in grid(train, [0, 1])] == ["stopped", "completed"]


def test_weights_that_are_held_in_memory_outlive_a_trial_that_cannot_leave_in_time(monkeypatch):
    def train(parameters):
        from lightning_hpo.runtime import weights

        weights.SHARE = weights._GRACE_SECONDS = 0  # as if they were large
        report(1, horizon=2, weights=torch.nn.Linear(1, 1))
        time.sleep(600)

    judge = Coordinator._judge

    def wind_down_once_they_are_held(coordinator, process, message):
        threading.Timer(1, coordinator.wind_down, [2]).start()
        return judge(coordinator, process, message)

    monkeypatch.setattr(Coordinator, "_judge", wind_down_once_they_are_held)
    grid(train, [0])
    assert set(torch.load(FOLDER / "best.ckpt")) == {"weight", "bias"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of locks")
def test_a_trial_that_holds_a_fixed_port_or_a_shared_lock_does_not_wait(
    monkeypatch, tmp_path_factory
):
    outside = tmp_path_factory.mktemp("outside")

    def train(parameters):
        import fcntl

        way = parameters["way"]
        with (
            socket.socket() as listener,
            (outside / "lock" if way == "lock" else Path("lock")).open("w") as file,
        ):
            fcntl.flock(file, fcntl.LOCK_EX)
            listener.bind(("127.0.0.1", 20_000 + os.getpid() % 10_000 if way == "port" else 0))
            listener.listen()
            for _ in range(2):
                report(1, horizon=2)

    pause_at((1,), monkeypatch)
    grid(train, ["port", "lock", "its own"])
    assert [len(starts_of(trial_id)) for trial_id in range(3)] == [1, 1, 2]


class Host:
    total_mb = 10_000

    def __init__(self, available_mb):
        self.available_mb = lambda: available_mb


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.floats(1, 3000), max_size=80), st.floats(0, 10_000), st.integers(0, 4))
def test_the_likeliest_wait_within_a_share_of_memory_and_leave_room(sizes, available_mb, running):
    guard = MemoryGuard(Host(available_mb))
    for trial_id, size in enumerate(sizes):
        guard.add_waiting(trial_id, size)
    gone = guard.to_let_go(range(len(sizes)), running)
    kept = len(sizes) - len(gone)
    assert gone == list(range(kept, len(sizes)))
    assert sum(sizes[:kept]) <= Host.total_mb / 4 + 1e-6
    assert not kept or available_mb + sum(sizes[kept:]) > max(sizes) * running
