"""A model that costs next to nothing, so that what is timed is the tuner. Also a script."""

import argparse
import os
import time

import pytorch_lightning as pl
import torch

EPOCHS = 3
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


class Tiny(pl.LightningModule):
    def __init__(self, lr: float = 0.1):
        super().__init__()
        self.lr, self.layer = lr, torch.nn.Linear(4, 1)

    def on_train_start(self):
        if path := os.environ.get("FIRST_TRIAL_FILE"):
            with open(path, "a") as file:  # noqa: PTH123
                print(time.time(), file=file)

    def training_step(self, batch):
        return (self.layer(batch) - 1).square().mean()

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch), batch_size=1)

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.eye(4))

    def val_dataloader(self):
        return torch.utils.data.DataLoader(torch.eye(4), batch_size=4)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)


def train(parameters, callbacks=(), epochs=EPOCHS):
    options = QUIET | {"enable_checkpointing": False, "accelerator": "cpu"}
    trainer = pl.Trainer(max_epochs=epochs, callbacks=list(callbacks), **options)
    trainer.fit(Tiny(**parameters))
    return float(trainer.callback_metrics["val_loss"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float)
    train(vars(parser.parse_args()))
