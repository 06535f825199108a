"""The CUDA tests, and then how many trials an hour one GPU gets through. Skips without a GPU.

    python -m benchmarks.gpu

The same trials of a small model run one at a time, packed as the sweep sees fit and, if Ray is
installed, under Ray Tune with as many to the GPU. Start-up is included.
"""

import argparse
import importlib.util
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import yaml

from benchmarks.processes import ROOT, environment, on_loopback_only
from lightning_hpo.storage.journal import read_events

TRAINER = {"max_epochs": 30, "logger": False, "enable_progress_bar": False}


def rates(trials):
    return np.geomspace(1e-3, 0.3, trials).tolist()


def seconds_for(command, folder):
    began = time.monotonic()
    subprocess.run(command, cwd=folder, env=environment(), check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - began


def time_sweep(trials, gpu, *options):
    """Its seconds, and the most trials that it ran at once."""
    parameters = {"model.lr": {"type": "category", "values": rates(trials)}}
    config = {
        "model": "examples.digits.Classifier",
        "data": "examples.digits.Digits",
        "trainer": TRAINER,
        "hyperopt": {"metric": "val_loss", "sampler": "grid", "parameters": parameters},
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sweep.yaml").write_text(yaml.safe_dump(config))
        command = [sys.executable, "-m", "lightning_hpo", "sweep", "sweep.yaml", f"--gpus={gpu}"]
        seconds = seconds_for([*command, *options], folder)
        kinds = [event.kind for event in read_events(Path(folder, "results/sweep"))]
    changes = ((kind == "start") - (kind in ("end", "cut")) for kind in kinds)
    return seconds, max(itertools.accumulate(changes))


def time_ray(trials, gpu, at_once):
    code = f"from benchmarks.gpu import run_ray; run_ray({trials}, {gpu}, {at_once})"
    with tempfile.TemporaryDirectory() as folder:
        return seconds_for(on_loopback_only([sys.executable, "-c", code]), folder)


def run_ray(trials, gpu, at_once):
    import pytorch_lightning as pl
    import ray
    from ray import tune

    from examples.digits import Classifier, Digits

    def train(parameters):
        trainer = pl.Trainer(accelerator="cpu" if gpu < 0 else "cuda", devices=1, **TRAINER)
        trainer.fit(Classifier(**parameters), Digits())
        return {"val_loss": float(trainer.callback_metrics["val_loss"])}

    ray.init(num_cpus=at_once, num_gpus=int(gpu >= 0), include_dashboard=False)
    results = tune.Tuner(
        tune.with_resources(train, {"cpu": 1, "gpu": (gpu >= 0) / at_once}),
        param_space={"lr": tune.grid_search(rates(trials))},
        tune_config=tune.TuneConfig(reuse_actors=True),
        run_config=tune.RunConfig(storage_path=str(Path.cwd()), verbose=0),
    ).fit()
    sys.exit(results.num_errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=48)
    parser.add_argument("--cpu", action="store_true", help="try the benchmark out on the CPU")
    arguments = parser.parse_args()
    trials, gpu, failed = arguments.trials, -1 if arguments.cpu else 0, 0
    if not arguments.cpu:
        if not torch.cuda.is_available():
            return print("Skipped: there is no GPU.")
        failed = subprocess.call([sys.executable, "-m", "pytest", "tests/test_cuda.py"], cwd=ROOT)
        print(torch.cuda.get_device_name(0))
    alone, _ = time_sweep(trials, gpu, "--workers=1")
    packed, at_once = time_sweep(trials, gpu)
    times = {"One at a time": alone, f"Packed, {at_once} at a time": packed}
    if importlib.util.find_spec("ray"):
        times[f"Ray Tune, {at_once} at a time"] = time_ray(trials, gpu, at_once)
    for name, seconds in times.items():
        hourly = 3600 * trials / seconds
        print(f"{name}: {hourly:.0f} trials an hour; packed is {seconds / packed:.1f}x as fast")
    return failed


if __name__ == "__main__":
    sys.exit(main())
