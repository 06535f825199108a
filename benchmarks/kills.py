"""Kill a sweep's processes with SIGKILL at random moments, and compare with an unbroken sweep.

    python -m benchmarks.kills --kills 100

The victim is the coordinator, a running or a waiting trial, the fork server or all at once. A
sweep that gets to its end is compared and followed by a new one, until all the kills are spent.
The trials are those of a grid, and take turns: each pauses a few times, and so that the results
can be compared, all reach their end.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from benchmarks.processes import ROOT, environment
from lightning_hpo import Decision, Study, cli
from lightning_hpo.core.trial import State
from lightning_hpo.storage.folder import trial_files
from lightning_hpo.storage.journal import read_events
from lightning_hpo.storage.state import SweepState

VICTIMS = ("coordinator", "running trial", "waiting trial", "waiting trial", "fork server", "all")
PAUSES = (2, 6, 14)  # steps


def sweep_taking_turns():
    """The command line, with a study that pauses whatever the values are."""
    ask, report, restore = Study.ask, Study.report, Study.restore
    paused = []

    def asking(study, time_left=None):
        trial = ask(study, time_left) if len(paused) < 3 else None
        return trial or (paused.pop(0) if paused else None)

    def reporting(study, trial_id, *arguments, **facts):
        decision, trial = report(study, trial_id, *arguments, **facts), study.trials[trial_id]
        if trial.steps in PAUSES and trial.steps < trial.horizon and not trial.lost_steps:
            paused.append(trial)
            return Decision.PAUSE
        return decision

    def restoring(study, trials):
        trials = list(trials)
        for trial in trials:
            trial.state = trial.state if trial.state.ended else State.QUEUED
        restore(study, trials)

    Study.ask, Study.report, Study.restore = asking, reporting, restoring
    sys.exit(cli.main())


def write_sweep(path, epochs, epoch_seconds):
    """Slow trials save checkpoints on the way, and quick ones start and end often."""
    values = {"model.lr": [0.003, 0.01, 0.03, 0.1], "model.epoch_seconds": epoch_seconds}
    config = {
        "model": {"class_path": "models.Regressor", "init_args": {"scheduler": "one_cycle"}},
        "trainer": {"max_epochs": epochs, "logger": False},
        "hyperopt": {
            "metric": "val_loss",
            "sampler": "grid",
            "parameters": {k: {"type": "category", "values": v} for k, v in values.items()},
        },
    }
    path.write_text(yaml.safe_dump(config))
    shutil.copy(ROOT / "tests/models.py", path.parent)


def start(sweep_file, folder):
    code = "from benchmarks.kills import sweep_taking_turns; sweep_taking_turns()"
    command = [sys.executable, "-c", code, "sweep", str(sweep_file), "--gpus=-1"]
    command += ["--workers=2", "--resume", str(folder)]
    return psutil.Popen(
        command, cwd=sweep_file.parent, env=environment(), stdout=subprocess.DEVNULL
    )


def journals(folder):
    return len(list(folder.glob("journal/*.jsonl")))


def trial_processes(servers, folder, state):
    """A trial's process is known by the log that it has open."""
    trials = SweepState.read(folder).trials
    logs = {str(trial_files(folder, t.id).output) for t in trials if t.state is state}
    processes = [process for server in servers for process in server.children()]
    return [each for each in processes if logs & {file.path for file in each.open_files()}]


def kill_one(sweep, folder, victim, rng):
    """Returns the processes that the sweep had, or None if there was no such victim."""
    family = [sweep, *sweep.children(recursive=True)]
    servers = sweep.children()
    state = State.PAUSED if victim == "waiting trial" else State.QUEUED
    trials = trial_processes(servers, folder, state)
    chosen = {
        "coordinator": [sweep],
        "fork server": servers,
        "all": family,
    }.get(victim, rng.sample(trials, min(len(trials), 1)))
    for process in chosen:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    return family if chosen else None


def require_gone(processes):
    deadline = time.monotonic() + 30  # a fork server first finishes its imports
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    raise RuntimeError(f"{process} outlived its coordinator")
                time.sleep(0.05)


def run_with_kills(sweep_file, folder, kills, rng, longest_wait):
    """Returns how often each kind of victim was killed."""
    done = Counter()
    while True:
        journals_before, sweep = journals(folder), start(sweep_file, folder)
        # Most of a start is spent on imports, where a kill shows little.
        while rng.random() < 0.998 and journals(folder) == journals_before and sweep.poll() is None:
            time.sleep(0.05)
        while done.total() < kills and sweep.poll() is None:
            time.sleep(rng.uniform(0, longest_wait))
            victim = rng.choice(VICTIMS)
            with suppress(psutil.NoSuchProcess):
                if sweep.poll() is None and (family := kill_one(sweep, folder, victim, rng)):
                    done[victim] += 1
                    if victim in ("coordinator", "all"):
                        sweep.wait()
                        require_gone(family)
        if sweep.wait() == 0:
            return done
        if sweep.returncode != -9:
            raise RuntimeError(f"the sweep exited with code {sweep.returncode}")


def outcome(folder):
    """All that must be the same as after an unbroken sweep."""
    import torch  # not in the sweeps' own processes

    weights = torch.load(folder / "best.ckpt")["state_dict"]
    return {
        "results": json.loads((folder / "hyperopt_statistics.json").read_text()),
        "best config": (folder / "best.yaml").read_text(),
        "best weights": {name: tensor.tolist() for name, tensor in weights.items()},
        "ends": Counter(each.trial for each in read_events(folder) if each.kind == "end"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, done, different, resumed = random.Random(arguments.seed), Counter(), [], 0
    scratch = Path(tempfile.mkdtemp())
    sweep_file = scratch / "sweep.yaml"
    write_sweep(sweep_file, epochs=20, epoch_seconds=[0.0, 0.01, 0.03, 0.4])
    run_with_kills(sweep_file, scratch / "results/unbroken", 0, rng, 0)
    while done.total() < arguments.kills:
        folder = scratch / f"results/killed-{len(different)}"
        done += run_with_kills(sweep_file, folder, arguments.kills - done.total(), rng, 3.0)
        different.append(outcome(folder) != outcome(scratch / "results/unbroken"))
        starts = (each for each in read_events(folder) if each.kind == "start")
        resumed += sum(each.step > 0 and not each.woken for each in starts)
        print(f"{folder}: {'DIFFERENT' if different[-1] else 'same'}", flush=True)
    print(f"{done.total()} kills {dict(done)}; {resumed} starts from a checkpoint")
    print(f"{sum(different)} of {len(different)} sweeps differed from the unbroken one")
    return any(different)


if __name__ == "__main__":
    sys.exit(main())
