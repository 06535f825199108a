"""Shared by the tests that run sweeps."""

import dataclasses
import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
import yaml

from lightning_hpo import Decision, GridSampler, LightningExecutor
from lightning_hpo.runtime.messages import Waiting
from lightning_hpo.storage.events import to_line
from lightning_hpo.storage.journal import read_events
from lightning_hpo.sweep.coordinator import Coordinator

EXAMPLES = Path(__file__).parent.parent / "examples"
FOLDER = Path("results/sweep")


def config_for(model="Regressor", epochs=4, trainer=None, **arguments):
    return {
        "model": {"class_path": f"models.{model}", "init_args": arguments},
        "trainer": {"max_epochs": epochs, "logger": False, **(trainer or {})},
    }


def categories(**values):
    return {f"model.{name}": {"type": "category", "values": each} for name, each in values.items()}


def run_grid(config, parameters, kind=LightningExecutor, execute=None, **options):
    """The results in trial order."""
    sampler = GridSampler("minimize", parameters)
    executor = kind(sampler, "combined", "val_loss", "validation", **options)
    results = executor.execute(config, **{"gpus": -1, "experiment_name": "sweep"} | (execute or {}))
    return sorted(results, key=lambda result: result["trial_id"])


def pause_at(steps, monkeypatch, lets_go=False):
    """Pause each trial once at each of these steps, and go on with it as soon as possible."""
    handle, paused = Coordinator._handle, set()

    def pausing(coordinator, trial_id, message):
        process = coordinator._processes[trial_id]
        verdict = handle(coordinator, trial_id, message)
        if isinstance(message, Waiting) and lets_go:
            coordinator._let_go(process, save=True)
        key = (coordinator, trial_id, process.trial.steps)
        is_due = process.trial.steps in steps and key not in paused
        if is_due and verdict and verdict.decision is Decision.CONTINUE and message.can_pause:
            paused.add(key)
            process.decision = Decision.PAUSE
            coordinator._queue.append(process.trial)
            return dataclasses.replace(verdict, decision=Decision.PAUSE)
        return verdict

    monkeypatch.setattr(Coordinator, "_handle", pausing)


def write_sweep(config, path="sweep.yaml", **hyperopt):
    hyperopt = {"metric": "val_loss", "goal": "minimize", **hyperopt}
    Path(path).write_text(yaml.safe_dump(config | {"hyperopt": hyperopt}))


def start(*arguments, file="sweep.yaml", **options):
    command = [sys.executable, "-m", "lightning_hpo", "sweep", file, "--gpus=-1", *arguments]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, **streams | options)


def finish(process, code=0):
    output, _ = process.communicate(timeout=200)
    assert process.returncode == code, output
    return output


def events(kind, folder=FOLDER):
    """As dicts, like the journal's lines."""
    return [to_line(event) for event in read_events(folder) if event.kind == kind]


def saved_results(folder=FOLDER, key="trial_id"):
    text = (folder / "hyperopt_statistics.json").read_text()
    results = json.loads(text, parse_constant=lambda name: 1 / 0)["hyperopt_results"]
    return sorted(results, key=lambda result: result[key])


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def all_gone(processes):
    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(is_gone, processes))
