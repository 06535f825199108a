"""An ordinary training script, which knows nothing of sweeps. `script.yaml` tunes it."""

import argparse

from digits import Classifier, Digits
from pytorch_lightning import Trainer, seed_everything

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=1e-3)
parser.add_argument("--width", type=int, default=64)
parser.add_argument("--epochs", type=int, default=20)
arguments = parser.parse_args()

seed_everything(0)
model = Classifier(arguments.lr, arguments.width)
Trainer(max_epochs=arguments.epochs, enable_progress_bar=False).fit(model, Digits())
