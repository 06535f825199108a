"""A small classifier for scikit-learn's 1,797 handwritten digits, which need no download."""

import pytorch_lightning as pl
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "tanh": nn.Tanh}


class Classifier(pl.LightningModule):
    def __init__(
        self, lr: float = 1e-3, width: int = 64, dropout: float = 0.0, activation: str = "relu"
    ):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(
            nn.Linear(64, width),
            ACTIVATIONS[activation](),
            nn.Dropout(dropout),
            nn.Linear(width, 10),
        )

    def forward(self, pixels):
        return self.layers(pixels)

    def training_step(self, batch):
        pixels, labels = batch
        return nn.functional.cross_entropy(self(pixels), labels)

    def validation_step(self, batch):
        pixels, labels = batch
        logits = self(pixels)
        self.log("val_loss", nn.functional.cross_entropy(logits, labels))
        self.log("val_acc", (logits.argmax(1) == labels).float().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.hparams.lr, momentum=0.9)


class Digits(pl.LightningDataModule):
    def __init__(self, batch_size: int = 32):
        super().__init__()
        self.batch_size = batch_size

    def setup(self, stage):
        pixels, labels = map(torch.as_tensor, load_digits(return_X_y=True))
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
        self.train_set, self.val_set = (
            TensorDataset(pixels[rows].float() / 16, labels[rows]) for rows in order.split(1200)
        )

    def train_dataloader(self):
        return DataLoader(self.train_set, self.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val_set, batch_size=600)
