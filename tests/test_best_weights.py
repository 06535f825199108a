"""The best step's file holds the weights that were scored, and keeping them changes nothing."""

import copy
import sys

import pytest
import pytorch_lightning as pl
import torch
from lightning.fabric import Fabric
from stateful import QUIET, Hoarder, Meddler, Net, Points
from torch.utils.data import DataLoader

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime import weights
from lightning_hpo.runtime.weights import BestWeights, load_initial_weights
from lightning_hpo.storage.checkpoints import TrialFiles

pytestmark = pytest.mark.private_names


class Steady(Net):
    def __init__(self, width=3):
        super().__init__()
        self.save_hyperparameters()

    def val_dataloader(self):
        return DataLoader([(each, each[:1]) for each in Points().inputs], 16)


class Keeper(pl.Callback):
    __module__ = "lightning_hpo.keeper"

    def __init__(self, best):
        self.best, self.scores = best, []

    def on_validation_end(self, trainer, model):
        if not trainer.sanity_checking:
            self.scores.append(trainer.callback_metrics["val_loss"].item())
            if self.best is not None:
                self.best.keep(trainer, len(self.scores))


def fit(model_class, best, *callbacks):
    pl.seed_everything(0, verbose=False)
    keeper = Keeper(best)
    trainer = pl.Trainer(max_epochs=3, callbacks=[*callbacks, keeper], **QUIET)
    if best is not None:
        best.watch(trainer)
    trainer.fit(model_class())
    return keeper.scores


def score_of(path):
    model = Steady.load_from_checkpoint(path).eval()
    return model.loss(next(iter(model.val_dataloader()))).item()


def swapping(swap_in, swap_out, in_place):
    def put_in(self, trainer, model, *_):
        self.own = copy.deepcopy(model.head) if in_place else model.head
        if not in_place:
            model.head = copy.deepcopy(model.head)
        model.head.weight.data.mul_(0.5)

    def take_out(self, trainer, model, *_):
        if in_place:
            model.head.load_state_dict(self.own.state_dict())
        else:
            model.head = self.own

    return type("Swapping", (pl.Callback,), {swap_in: put_in, swap_out: take_out})()


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    "swap",
    [
        ("on_validation_start", "on_validation_end", True),
        ("on_validation_epoch_start", "on_validation_epoch_end", False),
        ("on_validation_batch_start", "on_validation_batch_end", True),
    ],
)
def test_swapped_weights_are_kept_as_they_were_scored(swap, is_large, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "_SMALL_BYTES", 0 if is_large else sys.maxsize)
    monkeypatch.setattr(weights, "_GRACE_SECONDS", 1e9)
    files = TrialFiles(tmp_path)
    scores = fit(Steady, BestWeights(files), swapping(*swap))
    assert [score_of(files.checkpoint("best", step)) for step in (1, 2, 3)] == scores


def test_weights_that_are_slow_to_write_are_held_until_they_are_needed(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "_GRACE_SECONDS", -1e9)
    files = TrialFiles(tmp_path)
    best = BestWeights(files)
    scores = fit(Steady, best)
    assert files.size("best") == 0
    best.flush()
    assert [path.name for path in tmp_path.glob("*.ckpt")] == ["hpo-best-3.ckpt"]
    assert score_of(files.checkpoint("best", 3)) == scores[-1]
    best.prune([2])
    assert files.size("best") == 0


def test_the_users_hooks_leave_no_trace(tmp_path):
    assert fit(Meddler, BestWeights(TrialFiles(tmp_path))) == fit(Meddler, None)


def test_a_wrapped_module_of_a_plain_loop(tmp_path):
    files, model = TrialFiles(tmp_path), Hoarder()
    wrapped = Fabric(accelerator="cpu").setup(torch.compile(model, backend="eager"))
    best = BestWeights(files)
    best.keep_module(wrapped, 1)
    best.flush()
    Hoarder().load_state_dict(torch.load(files.checkpoint("best", 1)))
    fresh = Hoarder()
    load_initial_weights(fresh, files.checkpoint("best", 1))
    torch.testing.assert_close(fresh.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_initial_weights_run_no_code(tmp_path):
    torch.save({"state_dict": Points()}, tmp_path / "objects.ckpt")
    with pytest.raises(ConfigError, match="cannot be loaded as weights"):
        load_initial_weights(Net(), tmp_path / "objects.ckpt")
