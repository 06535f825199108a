"""The models. Each writes down its own scores, so all contestants are measured alike."""

import functools
import os
import time
from pathlib import Path

import lightning.pytorch as pl
import torch
from torch import nn
from torch.nn import functional
from torch.optim import lr_scheduler
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

from benchmarks.race import data

EPOCHS = 25
TRAINER = {
    "max_epochs": EPOCHS,
    "accelerator": "cpu",
    "num_sanity_val_steps": 0,
    **dict.fromkeys(["logger", "enable_checkpointing"], False),
    **dict.fromkeys(["enable_progress_bar", "enable_model_summary"], False),
}


def log_range(low, high, kind="float"):
    return {"type": kind, "low": low, "high": high, "scale": "log"}


def options(*values):
    return {"type": "category", "values": list(values)}


DROPOUT = {"type": "float", "low": 0.0, "high": 0.5}


class Task(pl.LightningModule):
    def setup(self, stage):
        self.splits = torch.load(Path(os.environ["RACE_DATA"], f"{type(self).__name__}.pt"))

    def train_dataloader(self):
        rows = TensorDataset(*self.splits[0])
        batches = BatchSampler(RandomSampler(rows), self.hparams.batch_size, drop_last=True)
        return DataLoader(rows, batch_size=None, sampler=batches)

    def val_dataloader(self):
        return DataLoader(self.splits[1:2], batch_size=None)

    def loss(self, inputs, targets):
        return functional.cross_entropy(self.layers(inputs).flatten(0, -2), targets.flatten())

    def training_step(self, batch):
        return self.loss(*batch)

    def validation_step(self, batch):
        """The test loss goes to the race's record only; no search sees it."""
        loss = self.loss(*batch)
        self.log("val_loss", loss, batch_size=1)
        scores = (time.time(), self.current_epoch, float(loss), float(self.loss(*self.splits[2])))
        with Path(os.environ["RACE_RECORD"]).open("a") as record:
            record.write(",".join(map(str, scores)) + "\n")


class Mlp(Task):
    """Regression on a table, with a constant learning rate."""

    load_data = data.diamonds
    space = (
        ("lr", log_range(1e-4, 1e-1)),
        ("weight_decay", log_range(1e-5, 1.0)),
        ("width", log_range(16, 256, "int")),
        ("depth", {"type": "int", "low": 1, "high": 4}),
        ("dropout", DROPOUT),
        ("batch_size", log_range(128, 1024, "int")),
        ("activation", options("ReLU", "GELU", "Tanh")),
    )

    def __init__(
        self,
        lr: float = 1e-3,
        weight_decay: float = 1e-2,
        width: int = 64,
        depth: int = 2,
        dropout: float = 0.1,
        batch_size: int = 256,
        activation: str = "ReLU",
    ):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential()
        for inputs in [26, *[width] * (depth - 1)]:
            self.layers.extend(
                [nn.Linear(inputs, width), getattr(nn, activation)(), nn.Dropout(dropout)]
            )
        self.layers.append(nn.Linear(width, 1))

    def loss(self, inputs, targets):
        return functional.mse_loss(self.layers(inputs), targets)

    def configure_optimizers(self):
        return torch.optim.AdamW(
            self.parameters(), self.hparams.lr, weight_decay=self.hparams.weight_decay
        )


class Cnn(Task):
    """Image classification, with SGD on a cosine schedule."""

    load_data = data.digits
    space = (
        ("lr", log_range(1e-3, 1.0)),
        ("momentum", {"type": "float", "low": 0.0, "high": 0.99}),
        ("weight_decay", log_range(1e-6, 1e-1)),
        ("channels", log_range(4, 24, "int")),
        ("dropout", DROPOUT),
        ("batch_size", log_range(64, 512, "int")),
    )

    def __init__(
        self,
        lr: float = 1e-2,
        momentum: float = 0.9,
        weight_decay: float = 1e-4,
        channels: int = 8,
        dropout: float = 0.1,
        batch_size: int = 128,
    ):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential()
        for inputs, outputs, stride in [
            (1, channels, 1),
            (channels, 2 * channels, 2),
            (2 * channels, 2 * channels, 2),
        ]:
            convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=int(inputs > 1))
            self.layers.extend([convolution, nn.BatchNorm2d(outputs), nn.ReLU()])
        self.layers.extend([nn.Flatten(), nn.Dropout(dropout), nn.Linear(50 * channels, 10)])

    def configure_optimizers(self):
        given = self.hparams
        sgd = torch.optim.SGD(
            self.parameters(), given.lr, given.momentum, weight_decay=given.weight_decay
        )
        return [sgd], [lr_scheduler.CosineAnnealingLR(sgd, EPOCHS)]


class CausalBlock(nn.TransformerEncoderLayer):
    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(data.CONTEXT, device=tokens.device)
        return super().forward(tokens, mask, is_causal=True)


class Positions(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.offsets = nn.Parameter(torch.randn(data.CONTEXT, width))

    def forward(self, tokens):
        return tokens + self.offsets


class Transformer(Task):
    """A character model, with a warm-up and then a decay of the learning rate."""

    load_data = data.text
    space = (
        ("lr", log_range(1e-4, 1e-1)),
        ("warm_up", {"type": "float", "low": 0.02, "high": 0.5}),
        ("weight_decay", log_range(1e-4, 1.0)),
        ("head_width", {"type": "int", "low": 8, "high": 24}),
        ("dropout", DROPOUT),
        ("batch_size", log_range(16, 128, "int")),
    )

    def __init__(
        self,
        lr: float = 1e-3,
        warm_up: float = 0.1,
        weight_decay: float = 1e-2,
        head_width: int = 16,
        dropout: float = 0.1,
        batch_size: int = 32,
    ):
        super().__init__()
        self.save_hyperparameters()
        width = 2 * head_width
        self.layers = nn.Sequential(
            nn.Embedding(128, width),
            Positions(width),
            CausalBlock(width, 2, 2 * width, 0.0, batch_first=True, norm_first=True),
            nn.LayerNorm(width),
            nn.Dropout(dropout),
            nn.Linear(width, 128),
        )

    def configure_optimizers(self):
        given, steps = self.hparams, self.trainer.estimated_stepping_batches
        adam = torch.optim.AdamW(self.parameters(), given.lr, weight_decay=given.weight_decay)
        cycle = lr_scheduler.OneCycleLR(adam, given.lr, steps, pct_start=given.warm_up)
        return [adam], [{"scheduler": cycle, "interval": "step"}]


class SlowCnn(Cnn):
    """With a default learning rate that is 100 times too low."""

    __init__ = functools.partialmethod(Cnn.__init__, lr=1e-4)


TASKS = {task.__name__: task for task in (Mlp, Cnn, Transformer)}
ALL_TASKS = {**TASKS, "SlowCnn": SlowCnn}
