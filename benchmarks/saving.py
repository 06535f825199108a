"""What it costs to keep large weights: the share of the time, the bytes written and the disk used.

    python -m benchmarks.saving [--weights-mb 500] [--disk-limit 2500] [--epoch-seconds 1]

The worst case: every epoch is a new best, and each trial beats the last. An epoch is a sleep, so
the time that it should take is known. All else from a trial's first batch until its code returns
counts as saving. It needs Linux's /proc.
"""

import argparse
import json
import os
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytorch_lightning as pl
import torch

from lightning_hpo import current_trial, tune

MB = 2**20


class Large(pl.LightningModule):
    def __init__(self, given, rank):
        super().__init__()
        self.given, self.rank = given, rank
        self.body = torch.nn.Parameter(torch.ones(given.weights_mb * MB // 4), requires_grad=False)
        self.head = torch.nn.Linear(1, 1)

    def on_train_start(self):
        self.began, self.cpu_before = time.monotonic(), time.process_time()

    def training_step(self, batch):
        time.sleep(self.given.epoch_seconds)
        return self.head(batch).sum()

    def validation_step(self, batch):
        self.log("val_loss", 1 / (1 + self.current_epoch + self.rank * self.given.epochs))

    def configure_optimizers(self):
        return torch.optim.SGD(self.head.parameters(), 0.1)

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.ones(1, 1))

    val_dataloader = train_dataloader


def train(given, rank):
    model = Large(given, rank)
    quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_checkpointing"), False)
    pl.Trainer(max_epochs=given.epochs, accelerator="cpu", **quiet).fit(model)
    cost = [time.monotonic() - model.began, time.process_time() - model.cpu_before]
    cost += [psutil.Process().io_counters().write_chars]
    (current_trial().folder / "cost.json").write_text(json.dumps(cost))


def watch_disk(sizes):
    while True:
        with suppress(FileNotFoundError):
            files = [path.stat() for path in Path("results").rglob("*.ckpt*")]
            sizes.append(sum({each.st_ino: each.st_size for each in files}.values()))
        time.sleep(0.05)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--weights-mb", type=int, default=500)
    parser.add_argument("--disk-limit", type=float, default=2500, help="in MB")
    parser.add_argument("--epoch-seconds", type=float, default=1)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--trials", type=int, default=3)
    given, sizes = parser.parse_args(), [0]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        threading.Thread(target=watch_disk, args=[sizes], daemon=True).start()
        space = {"rank": {"type": "category", "values": list(range(given.trials))}}
        options = {"sampler": "grid", "gpus": -1, "num_workers": 1}
        options["executor"] = {"disk_limit": given.disk_limit}
        results = tune(lambda values: train(given, values["rank"]), space, "val_loss", **options)
        costs = [json.loads(path.read_text()) for path in results.folder.rglob("cost.json")]
    seconds, cpu, written = map(sum, zip(*costs, strict=True))
    training = given.trials * given.epochs * given.epoch_seconds
    print(
        f"\n{seconds - training:.1f} s of {seconds:.1f} s were not training "
        f"({1 - training / seconds:.1%}), with {cpu:.1f} s of CPU. "
        f"The trials wrote {written / MB:.0f} MB. At most "
        f"{max(sizes) / MB:.0f} MB were on disk, with a disk_limit of {given.disk_limit:.0f}."
    )


if __name__ == "__main__":
    main()
