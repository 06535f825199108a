"""A metric may come late. One that never will is named at once, with what really happened."""

import models
import pytest
import pytorch_lightning as pl

from lightning_hpo import AssessorCallback, ConfigError, SweepError, tune


class TwoLoaders(models.Regressor):
    def validation_step(self, batch, batch_idx, dataloader_idx):
        self.log("val_loss", 1.0)

    def val_dataloader(self):
        return [super().val_dataloader()] * 2


class Dear(models.Regressor):
    def on_validation_epoch_end(self):
        if self.current_epoch % 2:
            self.log_dict({"val_" + "".join(reversed("uelb")): float(self.current_epoch)})


def fit(model, monitor, **options):
    callback = AssessorCallback(monitor=monitor, mode="min")
    options = {"max_epochs": 4, "logger": False, "enable_checkpointing": False} | options
    pl.Trainer(callbacks=[callback], accelerator="cpu", **options).fit(model)
    return callback.curve


def test_a_metric_that_only_some_validations_log_gives_a_curve():
    assert fit(models.Scripted([None, 3, None, 1]), "val_acc") == [3, 1]
    assert fit(Dear(), "val_bleu") == [1, 3]


@pytest.mark.parametrize(
    ("kind", "monitor", "options", "words", "epoch"),
    [
        (models.Regressor, "val_los", {}, "Did you mean 'val_loss'", 0),
        (models.Regressor, "val_bleu", {}, "logs: train_loss, val_loss", 0),
        (Dear, "val_los", {}, "Did you mean 'val_loss'", 0),
        (TwoLoaders, "val_loss", {}, "Did you mean 'val_loss/dataloader_idx_0'", 0),
        (models.Regressor, "val_loss", {"limit_val_batches": 0}, "No validation.*limit_val", 0),
        (Dear, "val_rouge", {}, "logs: train_loss, val_bleu, val_loss", 4),
    ],
)
def test_a_metric_that_never_comes(kind, monitor, options, words, epoch):
    with pytest.raises(ConfigError, match=words) as raised:
        fit(model := kind(), monitor, **options)
    assert model.current_epoch == epoch
    assert "mean 'train_loss'" not in str(raised.value)


def test_a_trial_that_ends_before_its_first_validation_says_so():
    def train(parameters):
        pl.Trainer(max_epochs=1, check_val_every_n_epoch=2).fit(models.Regressor())

    space = {"x": {"type": "category", "values": [1]}}
    with pytest.raises(SweepError, match="No validation ran, since training ended before"):
        tune(train, space, "val_loss", executor="serial", gpus=-1)
