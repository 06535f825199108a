"""Kill a sweep's processes with SIGKILL at random moments, and compare with an unbroken sweep.

    python -m benchmarks.kills --kills 100

The victim is the coordinator, a worker, the fork server or all at once. A sweep that gets to its
end is compared and followed by a new one, until all the kills are spent.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import torch
import yaml

from lightning_hpo.storage.journal import read_events

ROOT = Path(__file__).parent.parent
VICTIMS = ("coordinator", "coordinator", "worker", "worker", "fork server", "all")


def write_sweep(path, epochs, epoch_seconds):
    """Slow trials save checkpoints on the way, and quick ones start and end often."""
    values = {"model.lr": [0.003, 0.01, 0.03, 0.1], "model.epoch_seconds": epoch_seconds}
    config = {
        "model": {"class_path": "tests.models.Regressor", "init_args": {"scheduler": "one_cycle"}},
        "trainer": {"max_epochs": epochs, "logger": False},
        "hyperopt": {
            "metric": "val_loss",
            "sampler": "grid",
            "parameters": {k: {"type": "category", "values": v} for k, v in values.items()},
        },
    }
    path.write_text(yaml.safe_dump(config))


def start(sweep_file, folder):
    command = [sys.executable, "-m", "lightning_hpo", "sweep", str(sweep_file), "--gpus=-1"]
    command += ["--workers=2", "--resume", str(folder)]
    return psutil.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL)


def journals(folder):
    return len(list(folder.glob("journal/*.jsonl")))


def kill_one(sweep, victim, rng):
    """Returns the processes that the sweep had, or None if there was no such victim."""
    family = [sweep, *sweep.children(recursive=True)]
    servers = sweep.children()
    workers = [worker for server in servers for worker in server.children()]
    chosen = {
        "coordinator": [sweep],
        "worker": rng.sample(workers, min(len(workers), 1)),
        "fork server": servers,
        "all": family,
    }[victim]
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
                if sweep.poll() is None and (family := kill_one(sweep, victim, rng)):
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
    run_with_kills(sweep_file, scratch / "unbroken", 0, rng, 0)
    while done.total() < arguments.kills:
        folder = scratch / f"killed-{len(different)}"
        done += run_with_kills(sweep_file, folder, arguments.kills - done.total(), rng, 6.0)
        different.append(outcome(folder) != outcome(scratch / "unbroken"))
        resumed += sum(each.kind == "start" and each.step > 0 for each in read_events(folder))
        print(f"{folder}: {'DIFFERENT' if different[-1] else 'same'}", flush=True)
    print(f"{done.total()} kills {dict(done)}; {resumed} starts from a checkpoint")
    print(f"{sum(different)} of {len(different)} sweeps differed from the unbroken one")
    return any(different)


if __name__ == "__main__":
    sys.exit(main())
