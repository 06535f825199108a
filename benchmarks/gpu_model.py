"""The small model of the GPU benchmark, which notes when it trains."""

import os
import time
from pathlib import Path

import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

LOG_VARIABLE = "GPU_BENCHMARK_LOG"


def rows(count, seed):
    features = torch.rand(count, 64, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(features, features[:, :10].argmax(1))


class Mlp(pl.LightningModule):
    def __init__(self, lr: float = 0.01):
        super().__init__()
        self.lr, self.times = lr, [time.time()]
        self.layers = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def training_step(self, batch):
        return nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch))

    def on_train_batch_end(self, *_):
        if self.global_step == 1:
            self.times.append(time.time())

    def on_train_end(self):
        """When it was built, took its first step and ended."""
        with Path(os.environ[LOG_VARIABLE]).open("a") as log:
            print(*self.times, time.time(), file=log)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.lr, momentum=0.9)

    def train_dataloader(self):
        return DataLoader(rows(1200, seed=0), batch_size=32, shuffle=True)

    def val_dataloader(self):
        return DataLoader(rows(600, seed=1), batch_size=600)
