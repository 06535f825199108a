"""In a real sweep, no trial meets another's files or random draws, and the user's files stay."""

import os
from pathlib import Path

import lightning_fabric
import pytest
import pytorch_lightning as pl
import torch
from models import Regressor
from stateful import QUIET
from sweeps import FOLDER, events, pause_at, saved_results

from lightning_hpo import tune

USERS_FILES = ("model.pt", "fabric.ckpt", "ckpts/older.ckpt", "out/model.safetensors")
SPLITTING = """
import os
import numpy as np, torch
from torch.utils.data import DataLoader, Subset, random_split
from models import Regressor, rows

generator = np.random.default_rng(0)

class Splitting(Regressor):
    def prepare_data(self):
        if not os.path.exists("mean.pt"):  # iterating over a loader draws from torch's generator
            torch.save(next(iter(DataLoader(rows(8), 8)))[0].mean(), "mean.pt")

    def setup(self, stage):
        chosen = Subset(rows(64), generator.permutation(64)[:48].tolist())
        self.training_rows, self.held_out = random_split(chosen, [32, 16])

    def train_dataloader(self):
        return DataLoader(self.training_rows, 8)

    def val_dataloader(self):
        return DataLoader(self.held_out, 16)
"""


@pytest.fixture(params=["overlay", "links"], autouse=True)
def _in_each_kind_of_view(request, monkeypatch, importable_tests):
    monkeypatch.setenv("LIGHTNING_HPO_VIEW", request.param)


def sweep(train, values, **options):
    options |= {"sampler": "grid", "gpus": -1, "num_workers": 1, "experiment_name": "sweep"}
    tune(train, {"x": {"type": "category", "values": values}}, "val_loss", **options)
    return saved_results()


def test_each_trial_finds_what_it_has_saved_under_names_that_all_use():
    safetensors = pytest.importorskip("safetensors.torch")

    def train(parameters):
        own = torch.zeros(parameters["x"])
        assert not Path("last.pt").exists()  # from which the usual script would go on
        for name in ("last.pt", "model.pt"):
            torch.save(own, name)
            assert own.nbytes < Path(name).stat().st_size < own.nbytes + 4000
        lightning_fabric.Fabric(accelerator="cpu").save("fabric.ckpt", {"own": own})
        safetensors.save_file({"own": own}, "out/model.safetensors")
        for loaded in (torch.load("fabric.ckpt"), safetensors.load_file("out/model.safetensors")):
            assert torch.equal(loaded["own"], own)
        options = QUIET | {"enable_checkpointing": True}
        keeping = pl.callbacks.ModelCheckpoint("ckpts", monitor="val_loss")
        pl.Trainer(max_epochs=1, callbacks=[keeping], **options).fit(Regressor(width=len(own)))
        newest = max(Path("ckpts").glob("*.ckpt"), key=os.path.getmtime)
        assert Regressor.load_from_checkpoint(newest).hparams.width == len(own)
        assert len(list(Path("ckpts").iterdir())) == 2

    for path in map(Path, USERS_FILES):
        path.parent.mkdir(exist_ok=True)
        path.write_text("the user's")
    assert [result["status"] for result in sweep(train, [2000, 10])] == ["completed"] * 2
    assert {Path(name).read_text() for name in USERS_FILES} == {"the user's"}
    assert len(torch.load(FOLDER / "trials/1/model.pt")) == 10


def test_code_that_spoils_its_saved_files_as_it_starts_again_trains_again(monkeypatch, capsys):
    def train(parameters):
        def save(trainer, model):
            if trainer.global_step == 4:
                torch.save("trained", "best.pt")

        torch.save("the same each time", "settings.pt")
        if parameters["x"] == "spoils":
            torch.save("untrained", "best.pt")
        saving = pl.callbacks.LambdaCallback(on_validation_end=save)
        pl.Trainer(max_epochs=2, callbacks=[saving], **QUIET).fit(Regressor(epoch_seconds=0.05))

    pause_at((1,), monkeypatch, lets_go=True)
    sweep(train, ["spoils", "leaves"])
    starts = sorted((each["trial"], each["step"]) for each in events("start"))
    assert starts == [(0, 0), (0, 0), (0, 1), (1, 0), (1, 1)]
    assert {torch.load(path) for path in FOLDER.glob("trials/*/best.pt")} == {"trained"}
    assert "state: best.pt." in "".join(capsys.readouterr())


def test_all_processes_of_all_trials_draw_one_split(monkeypatch):
    def train(parameters):
        from splitting import Splitting

        pl.Trainer(max_epochs=3, **QUIET).fit(Splitting())

    Path("splitting.py").write_text(SPLITTING)
    monkeypatch.syspath_prepend(Path.cwd())
    pause_at((1,), monkeypatch, lets_go=True)
    first, second = sweep(train, [1, 2])
    assert sorted(each["step"] for each in events("start")) == [0, 0, 0, 1, 1]

    names = {}
    exec(SPLITTING, names)
    pl.seed_everything(42)
    trainer = pl.Trainer(max_epochs=3, **QUIET)
    trainer.fit(names["Splitting"]())  # with the cache that the sweep has left
    assert first["curve"] == second["curve"]
    assert first["curve"][-1] == trainer.callback_metrics["val_loss"].item()
