"""`lightning-hpo tune` with no file, against Optuna's default with the race's hand-written spaces.

    python -m benchmarks.tune_command results/tune

Each search has one worker, and ends when its processes have used that many CPU seconds, start-up
included. Two run at a time, which takes under 8 minutes on 2 cores. Runs that the folder already
holds are kept.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import torch

from benchmarks.processes import environment, kill_family
from benchmarks.race import scoring
from benchmarks.race.record import TIME
from benchmarks.race.tasks import SCRIPT_TASKS

PEER = "optuna-default"


def command_for(contestant, task, seed):
    if contestant == PEER:
        return [sys.executable, "-m", "benchmarks.race.peers", PEER, task, str(seed), "1"]
    script = ["python", "-m", "benchmarks.race.script", "--seed", str(seed), task]
    options = ["--workers=1", "--gpus=-1", "--budget=1000", f"--random-seed={seed}"]
    return [sys.executable, "-m", "lightning_hpo", "tune", *options, "--", *script]


def cpu_seconds(process):
    """Of all its descendants. The time of one that has ended is in its parent's account."""
    seconds = 0.0
    for each in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            seconds += sum(each.cpu_times()[:4])
    return seconds


def run(contestant, task, seed, seconds, data, log):
    """The record's rows, with CPU seconds since the launch as their time."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        project, record = Path(name, "project"), Path(name, "record.csv")
        project.mkdir()
        record.touch()
        command = command_for(contestant, task, seed)
        variables = environment(RACE_DATA=data, RACE_RECORD=record)
        clock = [(time.time(), 0.0)]
        process = psutil.Popen(command, cwd=project, env=variables, stdout=log, stderr=log)
        try:
            while clock[-1][1] < seconds:
                time.sleep(0.25)
                if process.poll() is not None:
                    raise subprocess.CalledProcessError(process.returncode, command)
                clock.append((time.time(), max(cpu_seconds(process), clock[-1][1])))
        finally:
            kill_family(process)
        rows = np.loadtxt(record, delimiter=",", ndmin=2)
    rows[:, TIME] = np.interp(rows[:, TIME], *zip(*clock, strict=True))
    return rows[rows[:, TIME] < seconds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=35)
    parser.add_argument("--jobs", type=int, default=2, help="searches at a time")
    parser.add_argument(
        "--tasks", nargs="+", default=list(SCRIPT_TASKS), choices=list(SCRIPT_TASKS)
    )
    parser.add_argument("--only", choices=[scoring.OURS, PEER], help="run one side, with no table")
    arguments = parser.parse_args()
    folder, seconds = arguments.folder.absolute(), arguments.seconds
    folder.mkdir(parents=True, exist_ok=True)
    for task in arguments.tasks:
        if not (folder / f"{task}.pt").exists():
            torch.save(SCRIPT_TASKS[task].load_data(), folder / f"{task}.pt")
    contestants = [arguments.only] if arguments.only else [scoring.OURS, PEER]
    runs = {task: {contestant: [] for contestant in contestants} for task in arguments.tasks}
    cases = list(itertools.product(range(arguments.seeds), runs, contestants))

    def rows_of(case):
        seed, task, contestant = case
        path = folder / f"{task}.{contestant}.{seconds}s.{seed}.npy"
        if not path.exists():
            with path.with_suffix(".log").open("w") as log:
                np.save(path, run(contestant, task, seed, seconds, folder, log))
        return np.load(path)

    with ThreadPoolExecutor(arguments.jobs) as pool:
        for (_, task, contestant), rows in zip(cases, pool.map(rows_of, cases), strict=True):
            runs[task][contestant].append(rows)
    if not arguments.only:
        print(scoring.table(runs, seconds))


main()
