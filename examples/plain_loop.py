"""Tune a plain PyTorch loop, which reports through one call."""

import torch
from digits import Classifier, Digits

from lightning_hpo import report, tune

EPOCHS = 20


def train(parameters):
    model, data = Classifier(**parameters), Digits()
    data.setup("fit")
    optimizer = model.configure_optimizers()
    for _ in range(EPOCHS):
        for pixels, labels in data.train_dataloader():
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(pixels), labels).backward()
            optimizer.step()
        pixels, labels = data.val_set.tensors
        report((model(pixels).argmax(1) == labels).float().mean(), horizon=EPOCHS, weights=model)


space = {"lr": {"type": "float", "low": 1e-4, "high": 1, "scale": "log"}}
tune(train, space, metric="val_acc", goal="maximize", budget=8)
