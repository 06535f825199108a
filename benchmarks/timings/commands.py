"""Times whole commands, from their launch."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.processes import environment, on_loopback_only
from benchmarks.timings.ways_in import write_sweep
from lightning_hpo.storage.journal import JournalWriter, read_events

OURS = [sys.executable, "-m", "lightning_hpo"]
REPORTS = 30
OPTUNA_RESUME = """
import optuna
storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("log"))
study = optuna.load_study(study_name="s", storage=storage)
study.ask().suggest_float("lr", 1e-3, 0.5, log=True)
"""


class Timing(NamedTuple):
    seconds: float
    first_trial: float | None  # seconds until a model began to train
    peak_mb: float  # of the command's own process


def timed(command):
    with tempfile.NamedTemporaryFile("r") as starts, tempfile.TemporaryFile("r") as output:
        began, peak_kb = time.time(), 0
        process = subprocess.Popen(
            command, env=environment(FIRST_TRIAL_FILE=starts.name), stdout=output, stderr=output
        )
        status = os.open(f"/proc/{process.pid}/status", os.O_RDONLY)
        while process.poll() is None:
            _, found, rest = os.pread(status, 4096, 0).partition(b"VmHWM:")
            peak_kb = int(rest.split()[0]) if found else peak_kb
            time.sleep(0.01)
        seconds, first = time.time() - began, starts.readline()
        os.close(status)
        if process.returncode:
            output.seek(0)
            raise RuntimeError(output.read()[-3000:])
        return Timing(seconds, float(first) - began if first else None, peak_kb / 1024)


def way_in(name, trials):
    command = [sys.executable, "-m", "benchmarks.timings.ways_in", name, str(trials)]
    return timed(on_loopback_only(command) if name == "ray_tune" else command)


def made_up_trials(count):
    for lr in np.exp(np.random.default_rng(0).uniform(np.log(1e-3), np.log(0.5), count)).tolist():
        yield lr, [abs(np.log(lr / 0.05)).item() + 1 / step for step in range(1, REPORTS + 1)]


def write_long_sweep(trials):
    """A real sweep of one trial, whose journal then gets made-up trials that all ran in full."""
    config = {"model": "benchmarks.timings.tiny.Tiny", "trainer": {"max_epochs": REPORTS}}
    timed([*OURS, *write_sweep(1, config, sampler=None)])
    header, start, *_, report, end, _ = read_events(folder := Path("results/sweep"))
    journal = JournalWriter(folder)
    journal.append(header)
    for trial, (lr, curve) in enumerate(made_up_trials(trials - 1), 1):
        own = {"trial": trial, "time": 10.0 * trial, "spent": trial}
        journal.append(replace(start, **own, parameters={"model.lr": lr}, baseline=False))
        for epoch, value in enumerate(curve, 1):
            logged = {"value": value, "epoch": epoch, "metrics": {"val_loss": value}}
            journal.append(replace(report, **own, **logged))
        journal.append(replace(end, **own))
    journal.close()
    return [*OURS, *write_sweep(trials + 1, config, sampler=None), "--resume"]


def write_long_study(trials):
    import optuna

    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("log"))
    scale = {"lr": optuna.distributions.FloatDistribution(1e-3, 0.5, log=True)}
    optuna.create_study(storage=storage, study_name="s").add_trials(
        optuna.trial.create_trial(
            params={"lr": lr},
            distributions=scale,
            value=curve[-1],
            intermediate_values=dict(enumerate(curve)),
        )
        for lr, curve in made_up_trials(trials)
    )
    return [
        sys.executable,
        "-c",
        OPTUNA_RESUME + "from benchmarks.timings.tiny import *; train({})",
    ]
