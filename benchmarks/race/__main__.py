"""Race the default search against Optuna and Ray Tune. Nothing else should be running.

    python -m benchmarks.race results/race --seeds 8 --seconds 40 --peers optuna-asha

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
from benchmarks.race.loop import NoisyLoop
from benchmarks.race.peers import PEERS
from benchmarks.race.record import TIME
from benchmarks.race.tasks import TASKS
from lightning_hpo.workers.hardware import Host


def sweep_file(task, seed, seconds):
    if task is NoisyLoop:
        program = {"command": f"python -m {task.__module__} --seed {seed}"}
        parameters = dict(task.space)
    else:
        model = f"{task.__module__}.{task.__name__}"
        program = {"seed_everything": seed, "model": model, "trainer": task.trainer_options}
        parameters = {f"model.{name}": spec for name, spec in task.space}
    hyperopt = {"metric": "val_loss", "time_limit": seconds, "parameters": parameters}
    return yaml.safe_dump({**program, "hyperopt": hyperopt}, sort_keys=False)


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
    (folder / "sweep.yaml").write_text(sweep_file(TASKS[task], seed, seconds))
    options = [f"--workers={workers}", f"--random-seed={seed}"]
    return [sys.executable, "-m", "lightning_hpo", "sweep", "sweep.yaml", *options]


def run(contestant, task, seed, seconds, data, log):
    """The record's rows, with seconds since the launch as their time."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        # In the project, each trial would write a record of its own.
        folder, record = Path(name, "project"), Path(name, "record.csv")
        folder.mkdir()
        record.touch()
        command = command_for(contestant, task, seed, seconds, folder)
        # Ray would otherwise run its workers at a low priority.
        variables = environment(RACE_DATA=data, RACE_RECORD=record, RAY_worker_niceness=0)
        began = time.time()
        process = psutil.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)
        try:
            with suppress(psutil.TimeoutExpired):
                if code := process.wait(seconds):
                    raise subprocess.CalledProcessError(code, command)
        finally:
            kill_family(process)
        if not record.read_text():
            raise SystemExit(f"{contestant} never validated {task}; see {log.name}")
        rows = np.loadtxt(record, delimiter=",", ndmin=2)
    rows[:, TIME] -= began
    return rows[rows[:, TIME] <= seconds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=8, help="how many")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seconds", type=int, default=40)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=list(TASKS))
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
    arguments = parser.parse_args()
    folder, seconds = arguments.folder.absolute(), arguments.seconds
    folder.mkdir(parents=True, exist_ok=True)
    for task in arguments.tasks:
        if not (folder / f"{task}.pt").exists():
            torch.save(TASKS[task].load_data(), folder / f"{task}.pt")
    contestants = [scoring.OURS, *arguments.peers]
    runs = {task: {contestant: [] for contestant in contestants} for task in arguments.tasks}
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    # Contestants take turns, so that a change in the machine's speed hits all alike.
    for seed, task, contestant in itertools.product(seeds, runs, contestants):
        path = folder / f"{task}.{contestant}.{seconds}s.{seed}.npy"
        if not path.exists():
            with path.with_suffix(".log").open("w") as log:
                np.save(path, run(contestant, task, seed, seconds, folder, log))
        runs[task][contestant].append(np.load(path))
    print(scoring.table(runs, seconds))
    scoring.plot(runs, seconds, folder / "race.png")


main()
