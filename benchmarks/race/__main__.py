"""Race the default search against Optuna and Ray Tune. Nothing else should be running.

    python -m benchmarks.race results/race --seeds 5 --seconds 45

Runs that the folder already holds are kept, so the same command adds seeds or only reports.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import torch
import yaml

from benchmarks.processes import environment, kill_family, on_loopback_only
from benchmarks.race import scoring
from benchmarks.race.peers import PEERS
from benchmarks.race.tasks import TASKS, TRAINER
from lightning_hpo.workers.hardware import Host


def command_for(contestant, task, seed, seconds, folder):
    workers = str(Host.here().cores)
    if contestant in PEERS:
        command = [
            sys.executable,
            "-m",
            "benchmarks.race.peers",
            contestant,
            task,
            str(seed),
            workers,
        ]
        return on_loopback_only(command) if contestant.startswith("ray") else command
    parameters = {f"model.{name}": spec for name, spec in TASKS[task].space}
    config = {
        "seed_everything": seed,
        "model": f"benchmarks.race.tasks.{task}",
        "trainer": TRAINER,
        "hyperopt": {"metric": "val_loss", "time_limit": seconds, "parameters": parameters},
    }
    (folder / "sweep.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return [sys.executable, "-m", "lightning_hpo", "sweep", "sweep.yaml", "--workers", workers]


def run(contestant, task, seed, seconds, data, log):
    """A row for each validation: seconds since the launch, epoch, validation and test loss."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        # In the project, each trial would write a record of its own.
        folder, record = Path(name, "project"), Path(name, "record.csv")
        folder.mkdir()
        command = command_for(contestant, task, seed, seconds, folder)
        variables = environment(RACE_DATA=data, RACE_RECORD=record)
        began = time.time()
        process = psutil.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)
        with suppress(psutil.TimeoutExpired):
            if code := process.wait(seconds):
                raise subprocess.CalledProcessError(code, command)
        kill_family(process)
        rows = np.loadtxt(record, delimiter=",", ndmin=2)
    rows[:, 0] -= began
    return rows[rows[:, 0] <= seconds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=45)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=list(TASKS))
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
    arguments = parser.parse_args()
    folder, seconds = arguments.folder.absolute(), arguments.seconds
    folder.mkdir(parents=True, exist_ok=True)
    for task in arguments.tasks:
        torch.save(TASKS[task].load_data(), folder / f"{task}.pt")
    contestants = [scoring.OURS, *arguments.peers]
    runs = {task: {contestant: [] for contestant in contestants} for task in arguments.tasks}
    # Contestants take turns, so that a change in the machine's speed hits all alike.
    for seed, task, contestant in itertools.product(range(arguments.seeds), runs, contestants):
        path = folder / f"{task}.{contestant}.{seconds}s.{seed}.npy"
        if not path.exists():
            with path.with_suffix(".log").open("w") as log:
                np.save(path, run(contestant, task, seed, seconds, folder, log))
        runs[task][contestant].append(np.load(path))
    print(scoring.table(runs, seconds))
    scoring.plot(runs, seconds, folder / "race.png")


main()
