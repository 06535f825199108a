"""How many trials of a small model one GPU gets through in an hour. Skips without a GPU.

    python -m benchmarks.gpu

The same trials run packed as the sweep sees fit, and one at a time. If Ray is installed they also
run under Ray Tune: one to a GPU, as its guide has it, and as many as we packed, in reused actors.
Start-up is included. Runs of one trial at a time are cut short, and scaled to the full number.
"""

import argparse
import importlib.util
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch
import yaml

from benchmarks.gpu_model import LOG_VARIABLE
from benchmarks.processes import environment, kill_family, on_loopback_only

TRAINER = {
    "logger": False,
    "enable_progress_bar": False,
    "enable_checkpointing": False,
    "enable_model_summary": False,
}
MOST_SECONDS = 180
say = partial(print, flush=True)


@dataclass
class Run:
    seconds: float
    times: np.ndarray  # a row for each trial: when it was built, took its first step and ended

    def training_at(self, second):
        return int(((self.times[:, 1] <= second) & (second < self.times[:, 2])).sum())

    @property
    def most_at_once(self):
        return max(map(self.training_at, self.times[:, 1]))

    def seconds_for(self, trials):
        """Each further trial adds the usual time from one end to the next."""
        further = trials - len(self.times)
        return self.seconds + further * np.median(np.diff(np.sort(self.times[:, 2])))

    def describe(self):
        built, stepped, ended = self.times.T
        counts = (self.training_at(second) for second in np.arange(stepped.min(), ended.max()))
        return (
            f"  {len(built)} trials in {self.seconds:.1f} s: the first step came at "
            f"{stepped.min():.1f} s, and the last at {ended.max():.1f} s.\n"
            f"  The median trial took {np.median(stepped - built):.2f} s to its first step, and "
            f"then {np.median(ended - stepped):.2f} s.\n"
            f"  Trials that were training, second by second: {' '.join(map(str, counts))}"
        )


def timed(command, folder):
    log, output = Path(folder, "times"), Path(folder, "output")
    work = Path(folder, "work")
    began = time.time()
    with output.open("w") as file:
        # Ray lowers its workers' priority, which would count against it on a busy machine.
        variables = environment(**{LOG_VARIABLE: log, "RAY_worker_niceness": 0})
        process = psutil.Popen(command, cwd=work, env=variables, stdout=file, stderr=file)
    try:
        if process.wait(MOST_SECONDS):
            raise subprocess.SubprocessError(output.read_text()[-3000:])
    except psutil.TimeoutExpired:
        kill_family(process)
        if not log.exists():
            sys.exit(f"No trial ended in {MOST_SECONDS} s.\n{output.read_text()[-3000:]}")
        say(f"  Cut off after {MOST_SECONDS} s. Its figure is a rough one.")
    return Run(time.time() - began, np.loadtxt(log, ndmin=2) - began)


def rates(trials):
    return np.geomspace(1e-3, 0.3, trials).tolist()


def time_sweep(trials, gpu, epochs, *options):
    parameters = {"model.lr": {"type": "category", "values": rates(trials)}}
    config = {
        "model": "benchmarks.gpu_model.Mlp",
        "trainer": TRAINER | {"max_epochs": epochs},
        "hyperopt": {"metric": "val_loss", "sampler": "grid", "parameters": parameters},
    }
    command = [sys.executable, "-m", "lightning_hpo", "sweep", "sweep.yaml", f"--gpus={gpu}"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "work").mkdir()
        Path(folder, "work/sweep.yaml").write_text(yaml.safe_dump(config))
        return timed([*command, *options], folder)


def time_ray(trials, gpu, epochs, at_once=None):
    code = f"from benchmarks.gpu_ray import run; run({rates(trials)}, {gpu}, {at_once}, "
    code += f"{TRAINER | {'max_epochs': epochs}})"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "work").mkdir()
        return timed(on_loopback_only([sys.executable, "-c", code]), folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=96)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--workers", type=int, nargs="*", default=[], help="also try these")
    parser.add_argument("--only-packed", action="store_true")
    parser.add_argument("--cpu", action="store_true", help="try the benchmark out on the CPU")
    arguments = parser.parse_args()
    if not arguments.cpu and not torch.cuda.device_count():
        return say("Skipped: there is no GPU.")
    trials, epochs, gpu = arguments.trials, arguments.epochs, -1 if arguments.cpu else 0

    def show(name, run, packed):
        seconds = run.seconds_for(trials)
        ratio = seconds / packed.seconds_for(trials)
        say(f"{name}: {3600 * trials / seconds:.0f} trials an hour; packed is {ratio:.2f}x that")
        say(run.describe())

    packed = time_sweep(trials, gpu, epochs)
    at_once = packed.most_at_once
    show(f"Packed, up to {at_once} at a time", packed, packed)
    for count in arguments.workers:
        show(f"{count} workers", time_sweep(trials, gpu, epochs, f"--workers={count}"), packed)
    if arguments.only_packed:
        return None
    show("One at a time", time_sweep(min(trials, 6), gpu, epochs, "--workers=1"), packed)
    if importlib.util.find_spec("ray"):
        show("Ray Tune, one to a GPU", time_ray(min(trials, 4), gpu, epochs), packed)
        name = f"Ray Tune, {at_once} to a GPU in reused actors"
        show(name, time_ray(trials, gpu, epochs, at_once), packed)
    return None


if __name__ == "__main__":
    main()
