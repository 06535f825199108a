"""Where no metric is named, the number that a function returns is its score."""

import re
from pathlib import Path

import models
import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from sweeps import events

from lightning_hpo import ConfigError, SweepError, hyperopt, report, tune

RATES = {"lr": {"type": "category", "values": [0.1, 0.01]}}
FOLDER = Path("results/hyperopt")
QUIET = {"logger": False, "enable_progress_bar": False, "accelerator": "cpu"}


def here(train, parameters=RATES, **options):
    return tune(
        train, parameters, **{"gpus": -1, "executor": "serial", "sampler": "grid"} | options
    )


def fit(parameters, *callbacks):
    pl.seed_everything(0)
    trainer = pl.Trainer(max_epochs=4, callbacks=[models.Spoiler(), *callbacks], **QUIET)
    trainer.fit(models.Regressor(parameters["lr"]))
    return trainer


def loss_of(checkpoint):
    model = models.Regressor.load_from_checkpoint(checkpoint).eval()
    inputs, targets = models.rows(16, seed=1).tensors
    return torch.nn.functional.mse_loss(model.layers(inputs), targets).item()


def last_loss(parameters):
    return fit(parameters).callback_metrics["val_loss"].item()


def best_loss(parameters):
    keeping = pl.callbacks.ModelCheckpoint(monitor="val_loss")
    return fit(parameters, keeping).checkpoint_callback.best_model_score


@pytest.mark.parametrize("objective", [last_loss, best_loss])
def test_the_returned_value_counts_with_its_weights_and_its_metric_gives_the_curve(objective):
    results = here(objective)
    for trial in results:
        assert trial["metric_score"] == float(objective(trial["parameters"]))
        assert len(trial["curve"]) == 4
    assert loss_of(results.best_checkpoint) == results.best_score
    assert events("end", FOLDER)[0]["guide"] == "val_loss"


def test_another_quantity_is_never_stopped_by_a_logged_metric():
    results = here(lambda parameters: -last_loss(parameters), assessor="medianstop")
    assert [trial["curve"] for trial in results] == [[trial["metric_score"]] for trial in results]
    assert results.best_score == -last_loss(results.best_parameters)


def test_a_function_that_returns_its_model_is_scored_by_its_lowest_loss():
    results = here(lambda parameters: fit(parameters).lightning_module)
    assert loss_of(results.best_checkpoint) == results.best_score == min(results[0]["curve"])


def test_a_mean_over_several_fits_needs_no_option():
    results = here(lambda parameters: (last_loss(parameters) + last_loss({"lr": 0.5})) / 2)
    assert [trial["status"] for trial in results] == ["completed"] * 2
    assert results.best_checkpoint is None


def test_a_plain_loops_returned_value_counts_too():
    def train(parameters):
        for value in (1, 3, 2):
            report(np.float32(value), horizon=np.int64(3))
        return 5 + parameters["lr"]

    assert here(train).best_score == 5.01


def test_a_trial_that_never_returned_does_not_win_by_a_lucky_start():
    def train(parameters):
        for epoch in range(9):
            report(parameters["x"] + epoch / 10, horizon=9)
        return parameters["x"] + 0.8

    results = here(train, {"x": {"type": "float", "low": 0, "high": 0.3}}, sampler=None, budget=4)
    assert "stopped" in [trial["status"] for trial in results]
    assert results.best_score == results.best_parameters["x"] + 0.8


def test_a_sweep_that_the_first_release_began_is_still_scored_by_its_curves():
    here(lambda parameters: fit(parameters).lightning_module, num_samples=1)
    (journal,) = FOLDER.glob("journal/*.jsonl")
    journal.write_text(re.sub(r',"(function_digest|guide)":"\w+"', "", journal.read_text()))
    trials = here(last_loss, resume=True, accept_changes=True)
    assert len(trials) > 1  # or the resumed sweep has scored none
    for trial in trials:
        assert trial["metric_score"] == min(trial["curve"]) < trial["curve"][-1]


@pytest.mark.parametrize("options", [{"goal": "maximize"}, {"goal": "minimize"}, {"score": "last"}])
def test_a_trial_that_is_only_observed_keeps_the_weights_of_the_value_that_counts(options):
    def train(parameters):
        name = "val_acc" if options.get("goal") == "maximize" else "val_loss"
        model = models.Scripted([2, 1, 3, 2.5], name=name)
        pl.Trainer(max_epochs=4, **QUIET).fit(model)
        return {"maximize": 3, "minimize": 1}.get(options.get("goal"))

    results = here(train, num_samples=1, **options)
    reports = torch.load(results.best_checkpoint)["logged"]
    assert results[0]["curve"][reports - 1] == results.best_score


def test_no_default_minimises_an_accuracy():
    def train(parameters):
        trainer = pl.Trainer(max_epochs=2, **QUIET)
        trainer.fit(models.Scripted([0.25, 0.5]))
        return trainer.callback_metrics["val_acc"]

    with pytest.raises(SweepError, match=r"returns 'val_acc'.*goal='maximize'"):
        here(train)
    assert here(train, goal="maximize").best_score == 0.5


def test_no_default_maximises_a_loss():
    def train(parameters):
        fit(parameters)

    for function in (train, lambda parameters: train(parameters)):
        with pytest.raises(SweepError, match="would maximize 'val_loss'"):
            here(function, goal="maximize")
    section = {"parameters": RATES, "goal": "maximize", "executor": "serial"}
    with pytest.raises(ConfigError, match="would maximize"):
        hyperopt({"model": "models.Regressor", "hyperopt": section}, gpus=-1)


@pytest.mark.parametrize("is_new_trainer", [False, True])
def test_the_weights_that_the_code_has_tested_are_kept(is_new_trainer):
    def train(parameters):
        trainer = pl.Trainer(max_epochs=3, callbacks=[models.Spoiler()], **QUIET)
        trainer.fit(model := models.Tested(parameters["lr"]))
        (pl.Trainer(**QUIET) if is_new_trainer else trainer).test(model)

    results = here(train, split="test")
    model = models.Tested.load_from_checkpoint(results.best_checkpoint)
    assert pl.Trainer(**QUIET).test(model)[0]["test_loss"] == results.best_score


def test_the_last_value_and_its_weights_count_if_asked():
    def train(parameters):
        fit(parameters)

    results = here(train, metric="val_loss", score="last")
    assert loss_of(results.best_checkpoint) == results.best_score == results[0]["curve"][-1]
    assert results.best_score > min(results[0]["curve"])
