"""A training script that knows nothing of sweeps. The tutorial and `script.yaml` tune it."""

import argparse

from digits import Classifier, Digits
from pytorch_lightning import Trainer, seed_everything

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=1e-3)
parser.add_argument("--width", type=int, default=64)
parser.add_argument("--dropout", type=float, default=0.0)
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

seed_everything(arguments.seed)
model = Classifier(arguments.lr, arguments.width, arguments.dropout)
Trainer(max_epochs=arguments.epochs, enable_progress_bar=False).fit(model, Digits())
