"""Small models for the tests. Sweep workers import them by name."""

import atexit
import ctypes
import os
import random
import signal
import sys
import time
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path

import lightning.pytorch as unified
import numpy as np
import pytorch_lightning as pl
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, IterableDataset, TensorDataset
from torchmetrics import MeanMetric

from lightning_hpo import current_trial


@atexit.register
def _let_gloo_finish():
    """torch aborts if one of its threads still needs the GIL once Python has begun to shut down."""
    if torch.distributed.is_initialized():
        time.sleep(1)


def rows(count, seed=0):
    inputs = torch.randn(count, 4, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(inputs, inputs.sum(1, keepdim=True).tanh())


class _Regressor:
    """Draws on every random generator, so that an inexact resume shows."""

    def __init__(
        self,
        lr: float = 0.05,
        width: int = 8,
        scheduler: str = "none",
        loader_workers: int = 0,
        persistent: bool = False,
        own_generator: bool = False,
        epoch_seconds: float = 0.0,
    ):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(
            nn.Linear(4, width),
            nn.BatchNorm1d(width),
            nn.Tanh(),
            nn.Dropout(0.2),
            nn.Linear(width, 1),
        )
        self.lr, self.scheduler, self.epoch_seconds = lr, scheduler, epoch_seconds
        self.loading = {"num_workers": loader_workers, "persistent_workers": persistent}
        self.own_generator = own_generator
        self.batches_seen = 0

    def training_step(self, batch):
        inputs, targets = batch
        time.sleep(self.epoch_seconds / 4)
        self.batches_seen += 1
        noise = (random.random() + np.random.rand()) / (10 + self.batches_seen)
        loss = nn.functional.mse_loss(self.layers(inputs + noise), targets)
        self.log("train_loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch):
        inputs, targets = batch
        self.log("val_loss", nn.functional.mse_loss(self.layers(inputs), targets), sync_dist=True)

    def train_dataloader(self):
        return DataLoader(
            rows(32),
            batch_size=8,
            shuffle=True,
            **self.loading,
            generator=torch.Generator().manual_seed(1) if self.own_generator else None,
        )

    def val_dataloader(self):
        return DataLoader(rows(16, seed=1), batch_size=16)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.lr)
        kind = self.scheduler
        if kind == "none":
            return optimizer
        if kind == "cosine":
            schedule = {"scheduler": lr_scheduler.CosineAnnealingLR(optimizer, 6)}
        elif kind == "one_cycle":
            steps = self.trainer.estimated_stepping_batches
            cycle = lr_scheduler.OneCycleLR(optimizer, self.lr, total_steps=steps)
            schedule = {"scheduler": cycle, "interval": "step"}
        else:
            plateau = lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.5)
            schedule = {"scheduler": plateau, "monitor": "val_loss"}
        return {"optimizer": optimizer, "lr_scheduler": schedule}


class Regressor(_Regressor, pl.LightningModule):
    pass


class UnifiedRegressor(_Regressor, unified.LightningModule):
    pass


class _Scripted:
    """Logs `val_acc` from a list, in the hook that `where` names. None logs nothing."""

    def __init__(self, curve, where="validation", batches=4, name="val_acc"):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(1))
        self.curve, self.where, self.batches, self.name = list(curve), where, batches, name
        self.logged = 0
        self.hooks = []

    def _log_next(self, where):
        if where != self.where or self.trainer.state.fn != "fit" or self.trainer.sanity_checking:
            if where == self.where:
                self.log(self.name, -1.0)
            return
        value = self.curve[min(self.logged, len(self.curve) - 1)]
        self.logged += 1
        if value is not None:
            self.log(self.name, value)

    def training_step(self, batch):
        return self.weight.sum()

    def validation_step(self, batch):
        self.log("other", 1.0)
        self._log_next("validation")

    def on_train_epoch_end(self):
        self._log_next("epoch_end")

    def on_train_end(self):
        self.hooks.append("on_train_end")

    def teardown(self, stage):
        self.hooks.append("teardown")

    def on_save_checkpoint(self, checkpoint):
        checkpoint["logged"] = self.logged

    def on_load_checkpoint(self, checkpoint):
        self.logged = checkpoint["logged"]

    def train_dataloader(self):
        return DataLoader(rows(self.batches))

    def val_dataloader(self):
        return DataLoader(rows(1))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Scripted(_Scripted, pl.LightningModule):
    pass


class UnifiedScripted(_Scripted, unified.LightningModule):
    pass


class Troublemaker(Regressor):
    """Misbehaves in its second epoch."""

    def __init__(self, trouble: str = "none", lr: float = 0.05):
        super().__init__(lr)
        self.trouble = trouble

    def on_train_epoch_start(self):
        if self.current_epoch == 0:
            Path(self.trainer.default_root_dir, "pid").write_text(str(os.getpid()))
        elif self.current_epoch == 1:
            getattr(self, f"_{self.trouble}", lambda: None)()

    def _raise(self):
        raise RuntimeError(f"no luck at {self.lr}")

    def _segfault(self):
        ctypes.string_at(0)

    def _exit(self):
        sys.exit(0)

    def _hard_exit(self):
        os._exit(0)

    def _hang(self):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        (current_trial().folder / "hanging").touch()
        ctypes.PyDLL(None).sleep(600)  # with the GIL held

    def _flood(self):
        for _ in range(600):
            print("x" * 100_000)

    def _odd_metric(self):
        self.trainer.callback_metrics.update(plain=0.5, text="high", several=torch.ones(2))

    def _odd_signal(self):
        os.kill(os.getpid(), 35)

    def _settings(self):
        torch.set_default_dtype(torch.float64)
        os.chdir("/")

    def _nan(self):
        self.layers[0].weight.data.fill_(float("nan"))

    def _killed_once(self, number=signal.SIGKILL):
        marker = current_trial().folder / "hpo-killed"  # such a name outlasts training again
        if not marker.exists():
            marker.touch()
            os.kill(os.getpid(), number)

    def _interrupted_once(self):
        self._killed_once(signal.SIGINT)


class Assembled(pl.LightningModule):
    """Takes its network, data and optimizer from the config."""

    def __init__(self, network: nn.Module, flag: bool = False, sizes: list[int] | None = None):
        super().__init__()
        self.network = network

    def training_step(self, batch):
        return nn.functional.mse_loss(self.network(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch))
        self.log("lr", self.trainer.optimizers[0].param_groups[0]["lr"])
        self.log("batch_size", float(self.trainer.datamodule.batch_size))
        self.log("has_bias", float(self.network.bias is not None))


class Data(pl.LightningDataModule):
    def __init__(
        self, batch_size: int = 8, download_to: str | None = None, setup_seconds: float = 0
    ):
        super().__init__()
        self.batch_size, self.download_to, self.setup_seconds = (
            batch_size,
            download_to,
            setup_seconds,
        )

    def prepare_data(self):
        if self.download_to and not Path(self.download_to).exists():
            Path(f"{self.download_to}.begun").touch(exist_ok=False)
            time.sleep(0.5)
            Path(self.download_to).touch()

    def setup(self, stage):
        time.sleep(self.setup_seconds)

    def train_dataloader(self):
        return DataLoader(rows(32), self.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(rows(16, seed=1), 16)


class Hog(Regressor):
    """Holds this many MB on its device."""

    def __init__(self, mb: int = 1):
        super().__init__()
        self.mb = mb

    def on_train_start(self):
        self.ballast = torch.empty(self.mb * 2**20, dtype=torch.uint8, device=self.device)

    def on_validation_epoch_end(self):
        self.log("on_gpu", float(self.device.type == "cuda"))


class SelfStarter(Regressor):
    """Has start hooks that change it, and hyper-parameters that are not plain data."""

    def __init__(self, schedule: Callable = lambda step: step, options: dict = {"a": 1, "b": 2}):  # noqa: B006
        super().__init__()
        self.hparams["fraction"] = Fraction(1, 3)
        self.options, self.mean = options, MeanMetric()

    def on_fit_start(self):
        nn.init.ones_(self.layers[0].weight)

    def on_train_start(self):
        self.trainer.optimizers[0].param_groups[0]["lr"] /= 2

    def on_validation_epoch_end(self):
        self.mean.update(torch.ones(1, device=self.device))
        self.log_dict({name: float(value) for name, value in self.options.items()})


class Spoiler(pl.Callback, unified.Callback):
    def on_train_epoch_start(self, trainer, pl_module):
        if trainer.current_epoch == trainer.max_epochs - 1:
            pl_module.layers[-1].bias.data += 100


class Tested(Regressor):
    def test_step(self, batch):
        inputs, targets = batch
        self.log("test_loss", nn.functional.mse_loss(self.layers(inputs), targets))

    def test_dataloader(self):
        return DataLoader(rows(16, seed=2), batch_size=16)

    def on_validation_epoch_end(self):
        self.log_dict({"size": float(self.hparams.width), "batches": float(self.batches_seen)})


class Stepwise(Regressor):
    """Is best in the middle of its first epoch, and logs its training loss for each step."""

    def training_step(self, batch, batch_idx):
        self.log("train_loss", float(batch_idx + self.current_epoch))
        return self.layers(batch[0]).sum()

    def validation_step(self, batch):
        self.log("val_loss", 1.0 if self.global_step == 2 else 5.0)


class Streaming(Tested):
    def train_dataloader(self):
        class Stream(IterableDataset):
            def __iter__(self):
                return iter(rows(320))

        return DataLoader(Stream(), batch_size=8)
