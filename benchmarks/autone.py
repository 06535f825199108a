"""Does autone save time over bayes? Real sweeps, with the same budget and no assessor.

    python -m benchmarks.autone svm|mlp|short-mlp [--seeds 10] [--budget 10]

Time is the trials' own CPU time (`time.process_time`), from building the model to its last score,
so what a trial costs whatever its share of the data is counted. A sweep's loss is the best so far
on all the data.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import logging
import math
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import lightning.pytorch as pl
import numpy as np
import torch
from sklearn.svm import SVC

from benchmarks.race import data
from benchmarks.race.tasks import TRAINER, Mlp, log_range
from lightning_hpo import tune

DIAMONDS = data.diamonds()
DIGITS = [(images.flatten(1).numpy(), labels.numpy()) for images, labels in data.digits()]


class Network(Mlp):
    def setup(self, stage):
        self.splits = DIAMONDS

    def validation_step(self, batch):
        self.log("val_loss", self.loss(*batch), batch_size=1)


def fit_network(epochs, parameters):
    torch.set_num_threads(1)  # a waiting thread spins, which counts as CPU time
    pl.Trainer(**TRAINER | {"max_epochs": epochs}).fit(Network(**parameters))


def fit_svm(parameters):
    (images, labels), validation, _ = DIGITS
    rows = round(parameters.get("fraction", 1) * len(labels))
    model = SVC(C=parameters["C"], gamma=parameters["gamma"]).fit(images[:rows], labels[:rows])
    return 1 - model.score(*validation)


WIDE = log_range(math.exp(-10), math.exp(10))
TASKS = {  # the training, the space and autone's options
    "svm": (fit_svm, {"C": WIDE, "gamma": WIDE}, {"fraction_parameter": "fraction"}),
    "mlp": (partial(fit_network, 8), {k: v for k, v in Mlp.space if k != "batch_size"}, {}),
    "short-mlp": (partial(fit_network, 3), dict(Mlp.space), {}),
}


def sweep(task: str, sampler: str, budget: int, seed: int) -> np.ndarray:
    """After each trial: the CPU seconds so far, and the best loss so far."""
    fit, space, own_options = TASKS[task]
    options = {"executor": "serial", "gpus": -1, "random_seed": seed}
    options["sampler"] = {"type": sampler, **(own_options if sampler == "autone" else {})}
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder, "seconds")

        def train(parameters):
            began = time.process_time()
            score = fit(parameters)
            with record.open("a") as file:
                print(time.process_time() - began, file=file)
            return score

        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            options["output_directory"] = folder
            results = tune(train, space, "val_loss", "minimize", budget, **options)
        seconds = np.loadtxt(record)
    trials = sorted(results, key=lambda trial: trial["trial_id"])
    losses = [np.inf if "data_fraction" in each else each["metric_score"] for each in trials]
    return np.c_[seconds.cumsum(), np.fmin.accumulate(np.array(losses, float))]


def median_loss(sweeps: list[np.ndarray], seconds: float) -> float:
    """A sweep that has ended keeps its last loss."""
    return np.median([each[each[:, 0] <= seconds, 1].min(initial=np.inf) for each in sweeps])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--budget", type=int, default=10)
    args = parser.parse_args()
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    sweep(args.task, "random", 1, 0)  # the first training also pays for imports
    sweeps: dict[str, list[np.ndarray]] = {"bayes": [], "autone": []}
    for seed in range(args.first_seed, args.first_seed + args.seeds):
        for name, own in sweeps.items():
            own.append(sweep(args.task, name, args.budget, seed))
            seconds, loss = own[-1][-1]
            print(f"seed {seed} {name:7} {loss:.5f} in {seconds:.1f} s", flush=True)
    times = np.unique([row[0] for own in sweeps.values() for each in own for row in each])
    curves = {name: np.array([median_loss(own, t) for t in times]) for name, own in sweeps.items()}
    whole = np.median([each[-1, 0] for each in sweeps["bayes"]])
    print("After seconds   bayes's median loss   autone's   seconds until autone has bayes's")
    for seconds in whole * np.array([0.25, 0.5, 0.75, 1]):
        target, own = (median_loss(sweeps[name], seconds) for name in sweeps)
        needed = [times[curve <= target].min(initial=np.inf) for curve in curves.values()]
        print(f"{seconds:13.1f}{target:22.5f}{own:11.5f}{needed[1]:10.1f} against {needed[0]:.1f}")


if __name__ == "__main__":
    main()
