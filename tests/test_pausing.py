"""A trial that waits, is let go or is killed computes what its code would compute alone."""

import os
import shutil
import signal
from pathlib import Path

import pytest
import pytorch_lightning as pl
import stateful
import torch
from models import Regressor, Troublemaker
from stateful import CASES, Training, case
from sweeps import FOLDER, categories, config_for, events, pause_at, run_grid, saved_results
from test_checkpoints import Persistent, Resplit, Yielding
from torch.distributed.fsdp import FSDPModule, fully_shard

from lightning_hpo import SerialExecutor, current_trial, tune
from lightning_hpo.runtime.recovery import Checkpointer, UnfaithfulCheckpoint
from lightning_hpo.storage.journal import read_events

pytestmark = [pytest.mark.private_names, pytest.mark.usefixtures("importable_tests")]
ALL = CASES | {"a generator": case(Yielding), "persistent workers": case(Persistent)}
ALL["an unseeded split"] = case(Resplit)


def build(name, *callbacks):
    model_class, own, options = ALL[name]
    pl.seed_everything(0, verbose=False)
    stateful.TALLY["batches"] = stateful.Hoarder.calls = 0
    callbacks = [*(make() for make in own), *callbacks]
    options = stateful.QUIET | {"max_epochs": 4} | options
    return pl.Trainer(callbacks=callbacks, **options), model_class()


def curve_alone(name):
    curve = []

    def note(trainer, model):
        if not trainer.sanity_checking:
            curve.append(trainer.callback_metrics["val_loss"].item())

    trainer, model = build(name, pl.callbacks.LambdaCallback(on_validation_end=note))
    trainer.fit(model)
    return curve


def fit(parameters):
    trainer, model = build(parameters["case"])
    trainer.fit(model)


def sweep(train, names, **options):
    """The results by the case's name."""
    space = {"case": {"type": "category", "values": names}}
    options |= {"sampler": "grid", "gpus": -1, "experiment_name": "sweep"}
    tune(train, space, "val_loss", "minimize", **options)
    return {each["parameters"]["case"]: each for each in saved_results()}


def steps_reported(result):
    steps, step = [], 0
    for event in read_events(FOLDER):
        if event.kind in ("start", "report") and event.trial == result["trial_id"]:
            step = event.step if event.kind == "start" else step + 1
            steps += [step] * (event.kind == "report")
    return steps


def test_waiting_keeps_even_what_no_checkpoint_can(monkeypatch):
    pause_at((1, 3), monkeypatch)
    names = ["a generator", "persistent workers"]
    results = sweep(fit, names)
    for name in names:
        assert results[name]["curve"] == curve_alone(name)
        assert steps_reported(results[name]) == [1, 2, 3, 4]


def test_a_trial_that_is_let_go_goes_on_or_trains_again(monkeypatch, capsys):
    pause_at((2,), monkeypatch, lets_go=True)
    results = sweep(fit, ["state of many types", "steps", "a generator"])
    assert "model.factors" in "".join(capsys.readouterr())
    for name, result in results.items():
        assert result["curve"] == curve_alone(name)
        again = [1, 2] if name == "a generator" else []
        assert steps_reported(result) == [*again, *range(1, len(result["curve"]) + 1)]


def test_no_curve_is_of_two_splits(monkeypatch):
    """The second process draws another split, on part of which the first has trained."""
    pause_at((2,), monkeypatch, lets_go=True)
    (result,) = sweep(fit, ["an unseeded split"]).values()
    assert steps_reported(result) == [1, 2, 1, 2, 3, 4]


def test_a_signal_in_mid_epoch_loses_no_batch():
    def train(parameters):
        batches = current_trial().folder / "batches"

        def after_batch(trainer, *_):
            with batches.open("a") as file:
                file.write("x")
            if batches.stat().st_size == 8:
                os.kill(os.getpid(), signal.SIGTERM)

        callback = pl.callbacks.LambdaCallback(on_train_batch_end=after_batch)
        trainer, model = build(parameters["case"], callback)
        trainer.fit(model)

    results = sweep(train, ["a stream", "persistent workers"])
    assert results["a stream"]["curve"] == curve_alone("a stream")
    for name, result in results.items():
        assert (FOLDER / f"trials/{result['trial_id']}/batches").stat().st_size == 12
        assert result.get("recovered", False) == (name == "persistent workers")
    assert len(events("start")) == 4


def test_no_checkpoint_passes_the_disk_limit(monkeypatch):
    pause_at((2,), monkeypatch, lets_go=True)
    (result,) = sweep(fit, ["accumulation"], executor={"disk_limit": 1e-4}).values()
    assert steps_reported(result) == [1, 2, 1, 2, 3, 4]


@pytest.mark.parametrize(("limit_mb", "kept"), [(None, 3), (0.02, 1)])
def test_the_runners_up_keep_their_weights_only_within_the_disk_limit(limit_mb, kept):
    space = categories(lr=[0.001, 0.01, 0.05])
    run_grid(config_for(epochs=1), space, SerialExecutor, disk_limit=limit_mb)
    assert len(list(FOLDER.glob("trials/*/hpo-best-*"))) == kept
    assert (FOLDER / "best.ckpt").exists()


def test_ddp_ranks_go_on_from_mid_epoch(monkeypatch):
    options = {"devices": 2, "strategy": "ddp", "val_check_interval": 1}
    config = config_for(epochs=2, trainer=options)
    space = {"model.lr": {"type": "category", "values": [0.05]}}
    (unbroken,) = run_grid(config, space, execute={"experiment_name": "unbroken"})
    pause_at((1, 3), monkeypatch, lets_go=True)
    (result,) = run_grid(config, space)
    assert result["curve"] == unbroken["curve"]
    assert steps_reported(result) == [1, 2, 3, 4]
    assert len(events("start")) == 3


class Unnormalised(Regressor):
    def __init__(self):
        super().__init__()
        del self.layers[1]  # whose statistics differ between ranks


class Sharded(Unnormalised):
    def configure_model(self):
        if not isinstance(self.layers, FSDPModule):
            fully_shard(self.layers, mesh=self.device_mesh["data_parallel"])


def test_a_sharded_model_trains_again_and_leaves_its_whole_weights(monkeypatch):
    def train(parameters):
        strategy = pl.strategies.ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=1)
        trainer = pl.Trainer(max_epochs=2, devices=2, strategy=strategy, **stateful.QUIET)
        trainer.fit(Sharded())

    pause_at((1,), monkeypatch, lets_go=True)
    (result,) = sweep(train, ["sharded"], executor={"gpus_per_trial": 2}).values()
    assert [each["step"] for each in events("start")] == [0, 0]
    assert [each["value"] for each in events("report")] == result["curve"][:1] + result["curve"]
    whole = Unnormalised.load_from_checkpoint(FOLDER / "best.ckpt")
    (logged,) = pl.Trainer(**stateful.QUIET).validate(whole, verbose=False)
    assert logged["val_loss"] == pytest.approx(result["metric_score"])


def test_a_checkpoint_of_format_1_goes_on_if_that_is_accepted():
    released = Path(__file__).parent / "fixtures/version_1/results/sweep/trials/8/hpo-resume-5.ckpt"
    path, told = Path(shutil.copy(released, ".")), []

    def resume(accept_unreadable):
        model, trainer = Troublemaker(), pl.Trainer(max_epochs=6, **stateful.QUIET)
        Checkpointer(trainer, trust=False).resume(
            path,
            lambda path: trainer.fit(model, ckpt_path=path),
            accept_unreadable,
            lambda names: told.append((names, trainer.global_step, torch.get_rng_state())),
        )
        return trainer

    with pytest.raises(UnfaithfulCheckpoint, match="format 1") as refusal:
        resume(False)
    assert refusal.value.is_version_1
    saved = torch.load(path, weights_only=False)
    assert resume(True).global_step == saved["global_step"] * 6 // 5
    ((names, step, random_state),) = told
    assert names
    assert step == saved["global_step"]
    assert torch.equal(random_state, saved["lightning_hpo"]["ranks"][0]["torch"])


def test_max_time_counts_what_was_spent_before():
    training = Training(case(max_epochs=2, max_time={"hours": 1}))
    training.run([4])
    checkpoint = torch.load(training.path, weights_only=False)
    checkpoint["callbacks"]["Timer"]["time_elapsed"]["train"] = 3600
    torch.save(checkpoint, training.path)
    training.run(resume=True)
    assert training.trainer.global_step == 5
