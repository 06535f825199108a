"""Shared by the tests that run sweeps."""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
import yaml

from lightning_hpo import GridSampler, LightningExecutor
from lightning_hpo.storage.events import to_line
from lightning_hpo.storage.journal import read_events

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
