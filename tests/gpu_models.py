"""Models for the tests on a GPU, real or fake."""

import ctypes
import json
import os
import time
from pathlib import Path

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

from lightning_hpo import current_trial

IS_FAKE = "libfake" in os.environ.get("LD_PRELOAD", "")


def allocate(mb, device="cuda"):
    return torch.empty(mb * 2**20, dtype=torch.uint8, device=device)


def note(**facts):
    """For the test to read with `notes`."""
    with (current_trial().folder / "notes.jsonl").open("a") as file:
        print(json.dumps(facts), file=file)


def notes(folder, trial_id):
    lines = Path(folder, "trials", str(trial_id), "notes.jsonl").read_text().splitlines()
    return list(map(json.loads, lines))


class Ballast(pl.LightningModule):
    """Takes memory and time. Its metric comes from the host, since fake kernels do nothing.

    Each batch holds `mb`, spends `idle` seconds on the host and, on the fake, `busy` on the GPU.
    """

    def __init__(
        self, lr: float = 0.1, mb: int = 1, batches: int = 2, idle: float = 0.0, busy: float = 0.0
    ):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        ballast = allocate(self.hparams.mb, self.device)
        time.sleep(self.hparams.idle)
        if self.hparams.busy:
            ctypes.CDLL("libcuda.so.1").fake_compute(ctypes.c_double(self.hparams.busy))
        del ballast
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
