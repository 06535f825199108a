"""A paused trial must give exactly what it would have given unpaused."""

import csv
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from lightning_hpo.runtime.runner import Runner
from lightning_hpo.runtime.saving import _moved
from sweeps import config_for

from lightning_hpo.core.overrides import merged
from lightning_hpo.core.trial import Decision
from lightning_hpo.runtime.messages import Job, Outcome, Report, Seat, Train, Verdict
from lightning_hpo.storage.checkpoints import TrialFiles
from lightning_hpo.sweep.programs import pickled_code

pytestmark = pytest.mark.private_names


def train(config, name, pause_at=(), metric="val_loss", moves=False):
    """The curve, the last weights, and the steps at which it paused."""
    files = TrialFiles(Path(name).absolute())
    files.directory.mkdir()
    curve, pauses = [], []

    def tell(message):
        if isinstance(message, Report):
            curve.append(message.value)
            pause = message.can_pause and round(message.epoch) in pause_at
            return Verdict(Decision.PAUSE if pause else Decision.CONTINUE, True, None)

    job = Job({"seed_everything": 1, **config}, (metric,), None, (), pickled_code({}, []))
    while True:
        step = files.resume_step(at_most=len(curve))
        task = Train(0, {}, Path(name), name, files.directory, step, 0, True, 1, None)
        torch.manual_seed(len(curve))
        ended = Runner(job, Seat(), tell).serve(task)
        assert ended.error is None, ended.error
        if ended.outcome is not Outcome.PAUSED:
            last = torch.load(files.checkpoint("best", len(curve)), weights_only=False)
            return curve, last["state_dict"], pauses
        pauses.append(len(curve))
        if moves:
            files = TrialFiles(files.directory.rename(Path(f"{name}-{len(curve)}").absolute()))


def callback(name, **arguments):
    return {"class_path": f"pytorch_lightning.callbacks.{name}", "init_args": arguments}


def assert_pausing_changes_nothing(config, pause_at=(1, 3), pauses=2, **options):
    curve, weights, _ = train(config, "unbroken", **options)
    paused_curve, paused_weights, paused_at = train(config, "paused", pause_at, **options)
    assert len(paused_at) == pauses
    assert paused_curve == curve
    torch.testing.assert_close(paused_weights, weights, rtol=0, atol=0)
    return curve


CASES = {
    "plain": {},
    "other namespace": {"model": "UnifiedRegressor"},
    "cosine": {"scheduler": "cosine"},
    "one cycle": {"scheduler": "one_cycle"},
    "plateau": {"scheduler": "plateau"},
    "max_steps": {"epochs": -1, "scheduler": "one_cycle", "trainer": {"max_steps": 22}},
    "accumulation": {"trainer": {"accumulate_grad_batches": 3}},
    "two validations an epoch": {"trainer": {"val_check_interval": 0.5}},
    "validation before the epoch's end": {"trainer": {"val_check_interval": 3}},
    "reloaded loaders": {"trainer": {"reload_dataloaders_every_n_epochs": 1}},
    "limited batches": {"trainer": {"limit_train_batches": 2}},
    "min_epochs": {"trainer": {"min_epochs": 5}},
    "the loader's generator": {"own_generator": True},
    "loader workers": {"loader_workers": 1},
    "persistent workers": {"loader_workers": 1, "persistent": True},
    "hooks that set things up": {"model": "SelfStarter"},
    "float64": {"trainer": {"precision": "64-true"}},
    "bfloat16": {"trainer": {"precision": "bf16-mixed"}},
    "weight averaging": {"trainer": {"callbacks": [callback("WeightAveraging")]}},
    "accumulation schedule": {
        "trainer": {"callbacks": [callback("GradientAccumulationScheduler", scheduling={2: 2})]}
    },
}


@pytest.mark.parametrize("case", CASES)
def test_pausing_is_exact(case):
    if case == "weight averaging" and not hasattr(pl.callbacks, "WeightAveraging"):
        pytest.skip("It came with Lightning 2.6.")
    assert len(assert_pausing_changes_nothing(config_for(**{"epochs": 6} | CASES[case]))) >= 5


def test_with_a_validation_every_other_epoch():
    config = config_for(epochs=6, trainer={"check_val_every_n_epoch": 2})
    assert_pausing_changes_nothing(config, pause_at=(2, 4))


def test_without_validation():
    config = config_for(epochs=5, trainer={"limit_val_batches": 0})
    assert_pausing_changes_nothing(config, metric="train_loss")


def test_early_stopping_keeps_its_count_and_ends_the_trial_rather_than_a_pause():
    stopping = callback("EarlyStopping", monitor="val_loss", min_delta=100, patience=3)
    config = config_for(epochs=9, trainer={"callbacks": [stopping]})
    assert len(assert_pausing_changes_nothing(config, pause_at=(2, 3, 4))) == 4


def test_the_users_checkpoints_and_logs_are_unbroken():
    keeping = callback("ModelCheckpoint", monitor="val_loss", save_top_k=2)
    logger = {"class_path": "CSVLogger", "init_args": {"save_dir": "logs"}}
    config = merged(config_for(epochs=6), {"trainer": {"callbacks": [keeping], "logger": logger}})
    assert_pausing_changes_nothing(config)

    def files(name):
        root = Path("logs", name)
        return {path.relative_to(root) for path in root.rglob("*")}

    def table(name):
        (path,) = Path("logs", name).rglob("metrics.csv")
        return list(csv.DictReader(path.read_text().splitlines()))

    assert files("paused") == files("unbroken")
    assert sum(path.suffix == ".ckpt" for path in files("paused")) == 2
    assert table("paused") == table("unbroken") != []


def test_a_model_checkpoint_keeps_its_best_when_the_trials_folder_moves():
    keeping = callback("ModelCheckpoint", monitor="val_loss", mode="max")
    config = config_for(trainer={"callbacks": [keeping]})
    assert_pausing_changes_nothing(config, moves=True)
    kept = [
        [path.name for path in Path(name).glob("checkpoints/*")]
        for name in ("unbroken", "paused-3")
    ]
    assert kept[0] == kept[1] != []


def test_a_model_checkpoint_keeps_its_best_when_its_own_folder_moves():
    state = {"dirpath": "/a/ck", "best_k_models": {"/a/ck/1.ckpt": 0.5}, "monitor": "/a/ckx"}
    moved = {"dirpath": "/b", "best_k_models": {"/b/1.ckpt": 0.5}, "monitor": "/a/ckx"}
    assert _moved(state, "/a/ck", "/b") == moved
