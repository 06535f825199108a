"""What a sweep costs and saves beside a plain loop over the same trials.

    python -m benchmarks.overhead

Imports are left out on both sides: a sweep is timed from the start of its first trial.
"""

import contextlib
import io
import logging
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch

from examples.digits import Classifier, Digits
from lightning_hpo import GridSampler, LightningExecutor
from lightning_hpo.storage.journal import read_events

RATES = np.geomspace(1e-3, 0.3, 16).tolist()
REPEATS = 3
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


class Best(pl.Callback):
    score = 0.0

    def on_validation_end(self, trainer, pl_module):
        if not trainer.sanity_checking:
            self.score = max(self.score, float(trainer.callback_metrics["val_acc"]))


def plain_loop(epochs):
    """It saves no weights, where a sweep saves the best."""
    began, scores = time.monotonic(), []
    for lr in RATES:
        pl.seed_everything(42)
        options = QUIET | {"enable_checkpointing": False, "callbacks": [best := Best()]}
        pl.Trainer(max_epochs=epochs, accelerator="cpu", **options).fit(Classifier(lr), Digits())
        scores.append(best.score)
    return time.monotonic() - began, scores


def sweep(epochs, workers):
    config = {
        "model": "examples.digits.Classifier",
        "data": "examples.digits.Digits",
        "trainer": QUIET | {"max_epochs": epochs},
    }
    sampler = GridSampler("maximize", {"model.lr": {"type": "category", "values": RATES}})
    executor = LightningExecutor(sampler, "combined", "val_acc", "validation", num_workers=workers)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        results = executor.execute(config, gpus=-1, output_directory=folder)
        times = [event.time for event in read_events(Path(folder, "hyperopt"))]
    results.sort(key=lambda result: result["trial_id"])
    return times[-1] - times[1], [result["metric_score"] for result in results]


def compare(epochs, workers):
    """The median seconds of the loop and of the sweep, and whether their scores are the same."""
    pairs = [(plain_loop(epochs), sweep(epochs, workers)) for _ in range(REPEATS)]
    seconds = (statistics.median(run[0] for run in side) for side in zip(*pairs, strict=True))
    return *seconds, all(loop[1] == swept[1] for loop, swept in pairs)


def main():
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    plain_loop(1)  # Lightning's first fit imports more
    loop, swept, same = compare(epochs=1, workers=1)
    extra = (swept - loop) / len(RATES)
    print(f"A trial's start costs {extra:.3f} s more than in a loop; same scores: {same}")
    loop, swept, same = compare(epochs=40, workers=2)
    print(f"{len(RATES)} trials: loop {loop:.1f} s, 2 workers {swept:.1f} s, {loop / swept:.2f}x")
    print(f"Same scores: {same}")


if __name__ == "__main__":
    main()
