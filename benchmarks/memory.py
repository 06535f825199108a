"""The memory of a sweep with 30 paused trials, whose function refers to a large data set.

    python -m benchmarks.memory --gigabytes 2

Memory is the sum of the processes' proportional set sizes, which counts a shared page once.
"""

import argparse
import contextlib
import io
import tempfile
import threading
import time
from pathlib import Path

import psutil
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

from examples.digits import Classifier
from lightning_hpo import tune
from lightning_hpo.core.trial import State
from lightning_hpo.storage.state import SweepState

PAUSED = 30
FEATURES = 64
SPACE = {"lr": {"type": "float", "low": 1e-4, "high": 1, "scale": "log"}}


def megabytes(process):
    with contextlib.suppress(psutil.Error):
        return process.memory_full_info().pss / 2**20
    return 0.0


def watch(folder, lines):
    caller = psutil.Process()
    while not lines:
        time.sleep(0.5)
        trials = SweepState.read(folder).trials
        paused = sum(trial.state is State.PAUSED for trial in trials)
        if paused >= PAUSED:
            (server,) = caller.children()
            sizes = [megabytes(each) for each in (caller, server, *server.children())]
            lines.append(f"{paused} trials are paused, and {len(sizes) - 2} processes alive.")
            lines.append(f"In all {sum(sizes):.0f} MB, of which {sizes[0]:.0f} are the caller's.")
            own = sorted(each.memory_full_info().uss / 2**20 for each in server.children())
            lines.append(f"The median trial has {own[len(own) // 2]:.0f} MB to itself.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2)
    rows = int(parser.parse_args().gigabytes * 2**30 / 4 / FEATURES)
    inputs = torch.randn(rows, FEATURES)
    data = TensorDataset(inputs, inputs[:, :10].argmax(1))

    def train(parameters):
        inputs.sum()  # every trial reads all of it
        sampler = RandomSampler(data, replacement=True, num_samples=1024)
        validation = DataLoader(TensorDataset(*data[:512]), 512)
        trainer = pl.Trainer(max_epochs=81, logger=False, enable_progress_bar=False)
        trainer.fit(Classifier(**parameters), DataLoader(data, 64, sampler=sampler), validation)

    lines = []
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        threading.Thread(target=watch, args=[Path(folder, "hyperopt"), lines], daemon=True).start()
        tune(train, SPACE, "val_loss", num_samples=45, gpus=-1, output_directory=folder)
    print("\n".join(lines) or f"Fewer than {PAUSED} trials were paused at once.")


if __name__ == "__main__":
    main()
