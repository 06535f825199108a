import math
import os
import pickle
import subprocess
import sys
from pathlib import Path

import lightning.pytorch as unified
import pytest
import pytorch_lightning as pl
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from models import Regressor, Scripted, UnifiedScripted, rows
from sweeps import wait_until
from torch.utils.data import DataLoader, IterableDataset

from lightning_hpo import (
    Assessor,
    AssessorCallback,
    AssessResult,
    ConfigError,
    CurvefittingAssessor,
    MedianstopAssessor,
)

QUIET = dict.fromkeys(
    ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
) | {"accelerator": "cpu"}
GOOD = [0.95 - 0.5 / step for step in range(1, 21)]
HOPELESS = [0.4 - 0.2 / step for step in range(1, 21)]


class Spy(Assessor):
    def __init__(self, bad_from=math.inf):
        self.bad_from = bad_from
        self.histories, self.horizons, self.ends = [], [], []

    def trial_plan(self, trial_job_id, horizon, reports_per_epoch=1.0):
        self.horizons.append(horizon)

    def assess_trial(self, trial_job_id, trial_history):
        self.histories.append(trial_history)
        return AssessResult(len(trial_history) < self.bad_from)

    def trial_end(self, trial_job_id, success):
        self.ends.append(success)


def fit(model, *callbacks, namespace=pl, ckpt_path=None, **options):
    trainer = namespace.Trainer(callbacks=list(callbacks), **QUIET | options)
    trainer.fit(model, ckpt_path=ckpt_path)
    return trainer


@pytest.mark.parametrize(("namespace", "kind"), [(pl, Scripted), (unified, UnifiedScripted)])
@pytest.mark.parametrize("assessor", [CurvefittingAssessor, MedianstopAssessor, lambda: None])
def test_one_callback_stops_the_hopeless_run_among_several(namespace, kind, assessor, capsys):
    callback = AssessorCallback(assessor(), monitor="val_acc")
    epochs, stopped = [], []
    for curve in (GOOD, HOPELESS, [value + 0.02 for value in GOOD]):
        epochs.append(fit(kind(curve), callback, namespace=namespace, max_epochs=20).current_epoch)
        stopped.append(callback.stopped)
    assert stopped == [False, True, False]
    assert epochs[0] == epochs[2] == 20
    assert epochs[1] <= 10
    *notices, line = capsys.readouterr().out.splitlines()
    assert len(notices) == (assessor() is None)
    assert line.startswith(f"Stopping after epoch {epochs[1]}: val_acc")


def test_the_reason_gives_the_forecast_and_the_score_to_beat():
    callback = AssessorCallback(CurvefittingAssessor(epoch_num=20), monitor="val_acc")
    for curve in (GOOD, HOPELESS):
        fit(Scripted(curve), callback, max_epochs=20)
    assert "forecast 0.3" in callback.reason
    assert "0.925" in callback.reason


def test_a_stop_keeps_checkpoints_and_later_hooks():
    model, spy = Scripted(GOOD), Spy(bad_from=3)
    trainer = fit(model, AssessorCallback(spy), max_epochs=9, enable_checkpointing=True)
    assert model.hooks == ["on_train_end", "teardown"]
    assert torch.load(trainer.checkpoint_callback.best_model_path)["epoch"] == 2
    assert spy.ends == [False]


def test_sanity_checks_and_later_validation_are_not_reports():
    spy, model = Spy(), Scripted([0.25, 0.5])
    callback = AssessorCallback(spy)
    fit(model, callback, max_epochs=2).validate(model, verbose=False)
    assert spy.histories == [[0.25], [0.25, 0.5]]
    assert callback.curve == [0.25, 0.5]
    assert spy.ends == [True]


@settings(max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    batches=st.integers(4, 9),
    interval=st.sampled_from([1.0, 0.5, 0.25, 1, 3]),
    epochs_apart=st.sampled_from([1, 1, 2, 3, None]),
    accumulate=st.integers(1, 3),
    max_epochs=st.sampled_from([-1, 3, 6]),
    max_steps=st.sampled_from([-1, 7, 12]),
    where=st.sampled_from(["validation", "validation", "epoch_end"]),
)
def test_the_horizon_is_the_number_of_reports_that_the_run_makes(
    batches, interval, epochs_apart, accumulate, max_epochs, max_steps, where
):
    spy = Spy()
    fit(
        Scripted(GOOD, where, batches),
        AssessorCallback(spy),
        val_check_interval=3 if epochs_apart is None else interval,
        check_val_every_n_epoch=epochs_apart,
        accumulate_grad_batches=accumulate,
        max_epochs=4 if max_epochs == max_steps else max_epochs,
        max_steps=max_steps,
    )
    assert set(spy.horizons) <= {len(spy.histories)}


def test_two_optimizers_halve_the_horizon_of_a_step_limit():
    class TwoOptimizers(Scripted):
        automatic_optimization = False

        def training_step(self, batch):
            for optimizer in self.optimizers():
                optimizer.step()

        def configure_optimizers(self):
            return [torch.optim.SGD(self.parameters(), 0.1) for _ in range(2)]

    spy = Spy()
    fit(TwoOptimizers(GOOD), AssessorCallback(spy), max_steps=40)
    assert spy.horizons == [5] * 5


def test_a_loader_without_a_length():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(rows(4))

    model, spy = Scripted(GOOD), Spy()
    model.train_dataloader = lambda: DataLoader(Stream())
    fit(model, AssessorCallback(spy), max_epochs=3)
    assert spy.horizons == [3] * 3


@pytest.mark.parametrize("limits", [{}, {"max_time": "00:00:00:05"}, {"max_epochs": -1}])
def test_a_forecast_without_any_limit_asks_for_a_horizon(limits):
    model = Scripted(GOOD)
    with pytest.raises(ConfigError, match="epoch_num"):
        fit(model, AssessorCallback(CurvefittingAssessor()), **limits)
    assert model.logged == 0


def test_epoch_num_stands_in_for_a_missing_limit():
    assessor = CurvefittingAssessor(epoch_num=20)
    assessor.recall("earlier", GOOD, success=True)
    callback = AssessorCallback(assessor)
    assert fit(Scripted(HOPELESS), callback, max_time="00:00:01:00").current_epoch == 6


def test_an_explicit_thousand_epochs_is_a_limit():
    spy = Spy(bad_from=1)
    fit(Scripted(GOOD), AssessorCallback(spy), max_epochs=1000)
    assert spy.horizons == [1000]


def test_min_epochs_postpones_a_stop_that_is_decided_once(capsys):
    spy = Spy(bad_from=2)
    trainer = fit(Scripted(GOOD), AssessorCallback(spy), min_epochs=5, max_epochs=9)
    assert trainer.current_epoch == 5
    assert len(spy.histories) == 2
    assert spy.ends == [False]
    assert capsys.readouterr().out.count("Stopping") == 1


def test_a_stop_in_mid_epoch():
    trainer = fit(Scripted(GOOD), AssessorCallback(Spy(3)), max_epochs=5, val_check_interval=0.5)
    assert trainer.global_step == 6


@pytest.mark.parametrize("validation", [0, 1.0])
def test_a_metric_from_the_models_epoch_end_is_not_an_epoch_old(validation):
    spy = Spy(bad_from=2)
    model = Scripted([0.25, 0.5, 0.75], where="epoch_end")
    trainer = fit(model, AssessorCallback(spy), max_epochs=5, limit_val_batches=validation)
    assert spy.histories == [[0.25], [0.25, 0.5]]
    assert trainer.current_epoch == 2


def test_a_training_metric():
    callback = AssessorCallback(Spy(), monitor="train_loss", mode="min")
    trainer = fit(Regressor(), callback, max_epochs=3)
    assert len(set(callback.curve)) == 3
    assert callback.curve[-1] == trainer.callback_metrics["train_loss"]


def test_a_stale_value_is_skipped_and_a_repeated_one_is_not():
    callback = AssessorCallback(Spy())
    fit(Scripted([0.25, None, None, 0.5, 0.5]), callback, max_epochs=5)
    assert callback.curve == [0.25, 0.5, 0.5]


def test_a_run_that_the_users_early_stopping_ends_is_a_success():
    spy = Spy()
    callback = AssessorCallback(spy)
    own = pl.callbacks.EarlyStopping("val_acc", mode="max", patience=2)
    trainer = fit(Scripted([0.5, 0.25]), own, callback, max_epochs=9)
    assert trainer.current_epoch == 3
    assert (spy.ends, callback.stopped) == ([True], False)


@pytest.mark.parametrize("order", [1, -1])
def test_the_trainers_early_stopping_callback_is_still_the_users(order):
    own = pl.callbacks.EarlyStopping("val_acc", mode="max")
    trainer = fit(Scripted(GOOD), *[own, AssessorCallback()][::order], max_epochs=1)
    assert trainer.early_stopping_callback is own


def test_a_resumed_run_keeps_its_history():
    first = fit(Scripted(GOOD), AssessorCallback(Spy()), max_epochs=3)
    first.save_checkpoint("run.ckpt")
    torch.load("run.ckpt", weights_only=True)
    spy = Spy()
    fit(Scripted(GOOD), AssessorCallback(spy), max_epochs=5, ckpt_path="run.ckpt")
    assert spy.histories[-1] == pytest.approx(GOOD[:5])
    assert spy.horizons == [5, 5]


def test_a_run_resumed_without_its_history_is_not_compared(capsys):
    fit(Scripted(GOOD), max_epochs=3).save_checkpoint("run.ckpt")
    spy = Spy(bad_from=1)
    trainer = fit(Scripted(GOOD), AssessorCallback(spy), max_epochs=5, ckpt_path="run.ckpt")
    assert (trainer.current_epoch, spy.histories, spy.ends) == (5, [], [])
    assert "no earlier values" in capsys.readouterr().out


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_value_that_is_not_finite_stops_the_run(value):
    callback = AssessorCallback()
    assert fit(Scripted([0.5, value]), callback, max_epochs=9).current_epoch == 2
    assert callback.reason == f"val_acc is {value}"


def test_a_metric_that_is_never_logged_fails_at_once_and_lists_the_others():
    model = Regressor()
    with pytest.raises(ConfigError, match=r"logs: train_loss, val_loss\. Did you mean 'val_loss'"):
        fit(model, AssessorCallback(monitor="val_los", mode="min"), max_epochs=9)
    assert model.batches_seen == 4


def test_a_crash_is_not_a_success():
    class Crashing(Scripted):
        def on_train_epoch_start(self):
            assert self.current_epoch < 2

    spy = Spy()
    with pytest.raises(AssertionError):
        fit(Crashing(GOOD), AssessorCallback(spy), max_epochs=5)
    assert spy.ends == [False]


def test_fast_dev_run_teaches_the_assessor_nothing():
    spy = Spy()
    fit(Scripted(GOOD), AssessorCallback(spy), fast_dev_run=True)
    assert spy.histories == []
    assert True not in spy.ends


@pytest.mark.private_names
def test_the_learning_rate_finder_leaves_no_trace_in_the_history():
    spy, model = Spy(), Regressor()
    callback = AssessorCallback(spy, monitor="val_loss", mode="min")
    trainer = pl.Trainer(callbacks=[callback], max_epochs=3, **QUIET)
    pl.tuner.Tuner(trainer).lr_find(model, num_training=20)
    trainer.fit(model)
    assert spy.ends == [True]
    assert len(callback.curve) == len(spy.histories) == 3


def test_the_direction_is_stated_once():
    assert AssessorCallback(MedianstopAssessor("minimize"), "val_loss").mode == "min"
    assert AssessorCallback(None, "val_loss", "min").assessor.optimize_mode == "minimize"
    with pytest.raises(ConfigError, match="disagree"):
        AssessorCallback(MedianstopAssessor("maximize"), "score", "min")
    with pytest.raises(ConfigError, match="mode='min'"):
        AssessorCallback(CurvefittingAssessor(), "val_loss")


def test_the_callback_can_be_pickled():
    assert pickle.loads(pickle.dumps(AssessorCallback(monitor="f1"))).monitor == "f1"


DISTRIBUTED = """
import sys
from test_callback import *

class Split(Scripted):
    def on_fit_start(self):
        if self.global_rank:  # alone, this rank would never stop
            self.curve = GOOD

if __name__ == "__main__":
    callback = AssessorCallback(CurvefittingAssessor())
    for curve in (GOOD, HOPELESS):
        trainer = fit(Split(curve), callback, max_epochs=10, devices=2, strategy=sys.argv[1])
        with open(f"rank{trainer.global_rank}", "a") as file:
            print(callback.stopped, len(callback.curve), file=file)
"""


@pytest.mark.parametrize(("strategy", "ranks"), [("ddp", 2), ("ddp_spawn", 1)])
def test_all_ranks_stop_together(strategy, ranks, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    Path("train.py").write_text(DISTRIBUTED)
    subprocess.run([sys.executable, "train.py", strategy], check=True, timeout=200)
    for rank in range(ranks):
        path = Path(f"rank{rank}")
        wait_until(lambda path=path: path.read_text().count("\n") == 2)  # it may outlive rank 0
        assert path.read_text() == "False 10\nTrue 6\n"
