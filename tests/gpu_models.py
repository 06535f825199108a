"""Models and helpers for the tests on a GPU, real or fake."""

import itertools
import json
import os
import time
from pathlib import Path

import pytorch_lightning as pl
import torch
from sweeps import events
from torch.utils.data import DataLoader

from lightning_hpo import current_trial, tune

IS_FAKE = "libfake" in os.environ.get("LD_PRELOAD", "")
_KEPT = []


def allocate(mb, device="cuda"):
    return torch.empty(mb * 2**20, dtype=torch.uint8, device=device)


def note(**facts):
    """For the test to read with `notes`."""
    with (current_trial().folder / "notes.jsonl").open("a") as file:
        print(json.dumps(facts), file=file)


def notes(folder, trial_id):
    lines = Path(folder, "trials", str(trial_id), "notes.jsonl").read_text().splitlines()
    return list(map(json.loads, lines))


def is_first_time(name):
    """Whether no trial on this fake machine has yet asked with this name."""
    try:
        Path(f"{os.environ['FAKE_LEDGER']}.{name}").mkdir()
    except FileExistsError:
        return False
    return True


class Ballast(pl.LightningModule):
    """Takes memory and time. Its metric comes from the host, since fake kernels do nothing.

    It keeps `kept_mb` throughout. Each batch holds `mb` more, and takes `idle` seconds.
    """

    def __init__(
        self, lr: float = 0.1, mb: int = 1, batches: int = 2, idle: float = 0.0, kept_mb: int = 0
    ):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(4, 1)

    def on_fit_start(self):
        _KEPT.append(allocate(self.hparams.kept_mb, self.device))

    def training_step(self, batch):
        ballast = allocate(self.hparams.mb, self.device)
        time.sleep(self.hparams.idle)
        del ballast
        torch.cuda.empty_cache()  # or a small tensor would split the cached block
        return self.layer(batch).sum()

    def validation_step(self, batch):
        pass

    def on_validation_epoch_end(self):
        metrics = {
            "val_loss": abs(self.hparams.lr - 0.3) + 1 / (2 + self.current_epoch),
            "on_gpu": float(self.device.type == "cuda"),
        }
        self.trainer.callback_metrics.update({k: torch.tensor(v) for k, v in metrics.items()})

    def train_dataloader(self):
        return DataLoader(torch.ones(self.hparams.batches, 4))

    def val_dataloader(self):
        return DataLoader(torch.ones(1, 4))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr)


def ballast_config(epochs=2, trainer=None, **arguments):
    options = {"max_epochs": epochs, "logger": False, "enable_checkpointing": False}
    model = {"class_path": "gpu_models.Ballast", "init_args": arguments}
    return {"model": model, "trainer": options | (trainer or {})}


def tune_grid(train, values, **options):
    """The results in trial order."""
    space = {"x": {"type": "category", "values": values}}
    results = tune(train, space, sampler="grid", experiment_name="sweep", **{"gpus": 0} | options)
    return sorted(results, key=lambda result: result["trial_id"])


def statuses(results):
    return [result["status"] for result in results]


def most_at_once(gpu=0):
    starts = [event for event in events("start") if gpu in event["gpus"]]
    there = {event["trial"] for event in starts}
    changes = [(event["time"], 1) for event in starts]
    changes += [
        (event["time"], -1) for event in events("end") + events("cut") if event["trial"] in there
    ]
    return max(itertools.accumulate(change for _, change in sorted(changes)))
