"""Ludwig's classes and functions, as its users call them."""

import json
import random
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
import yaml
from models import Data, rows
from models import Tested as Model
from sweeps import FOLDER, categories, config_for, run_grid
from torch.utils.data import DataLoader

import lightning_hpo
from lightning_hpo import (
    ConfigError,
    GridSampler,
    HyperoptExecutor,
    HyperoptSampler,
    ParallelExecutor,
    SerialExecutor,
    executor_registry,
    hyperopt,
    run_experiment,
    substitute_parameters,
    tune,
)

RATES = categories(lr=[0.01, 0.1])
SPOILED = config_for("Tested", trainer={"callbacks": [{"class_path": "models.Spoiler"}]})


class OwnExecutor(HyperoptExecutor):
    def execute(self, config, **arguments):
        results = []
        while not self.hyperopt_sampler.finished():
            batch = []
            for sample in self.hyperopt_sampler.sample_batch():
                trial = substitute_parameters(config, sample)
                stats = run_experiment(trial, eval_split=self.split, **arguments)
                batch.append((sample, self.get_metric_score(*stats)))
            self.hyperopt_sampler.update_batch(iter(batch))
            results += [{"parameters": sample, "metric_score": score} for sample, score in batch]
        return self.sort_hyperopt_results(results)


class OwnSampler(HyperoptSampler):
    def __init__(self, goal, parameters, num_samples=2, firstRate=0.1):
        super().__init__(goal, parameters)
        self.left = [firstRate / 10**step for step in range(num_samples)]

    def sample(self):
        return {"model.lr": self.left.pop(0)}

    def update(self, sampled_parameters, metric_score):
        pass

    def finished(self):
        return not self.left


def serially(config=None, parameters=RATES, **arguments):
    return run_grid(config or config_for(), parameters, SerialExecutor, arguments)


def scores(results):
    return [result["metric_score"] for result in results]


@pytest.mark.parametrize("split", ["validation", "train", "test"])
def test_each_split_is_scored_at_the_best_validation_epoch(split, monkeypatch):
    monkeypatch.setitem(executor_registry, "own", OwnExecutor)
    section = {"parameters": RATES, "sampler": "grid", "split": split}
    ours, theirs = (
        hyperopt(SPOILED | {"hyperopt": section | {"executor": kind}}, gpus=-1)
        for kind in ("serial", "own")
    )
    assert scores(ours) == pytest.approx(scores(theirs))
    assert ours[0]["metric_score"] < 1  # the spoiled last epoch has about 10,000
    executor = SerialExecutor(GridSampler("minimize", RATES), "combined", "loss", split)
    for result in ours:
        stats = result["training_stats"], result["eval_stats"]
        assert executor.get_metric_score(*stats) == result["metric_score"]
        assert len(result["training_stats"]["training"]["combined"]["loss"]) == 4
    if split == "test":
        model = Model.load_from_checkpoint(ours.best_checkpoint)
        assert pl.Trainer(logger=False).test(model)[0]["test_loss"] == pytest.approx(
            ours.best_score
        )
    saved = json.loads(Path("results/hyperopt_statistics.json").read_text())
    assert scores(saved["hyperopt_results"]) == scores(theirs)
    assert saved["hyperopt_config"]["goal"] == "minimize"


def test_the_default_search_tests_the_trials_that_end():
    section = {
        "parameters": categories(lr=[0.05, 1e-5, 1e-6]),
        "split": "test",
        "executor": "serial",
    }
    results = hyperopt(config_for("Tested", 12) | {"hyperopt": section}, gpus=-1)
    ended = [result for result in results if result["status"] != "paused"]
    assert ended[0]["status"] == "completed"
    assert all(r["metric_score"] == r["eval_stats"]["combined"]["test_loss"] for r in ended)
    assert all(result["metric_score"] is None for result in results[len(ended) :])


def test_a_functions_own_test_gives_its_score():
    def train(parameters):
        trainer = pl.Trainer(max_epochs=2, logger=False)
        trainer.fit(model := Model(**parameters))
        if parameters["lr"] == 0.1:
            trainer.test(model)

    space = {"lr": {"type": "category", "values": [0.1, 0.2]}}
    results = tune(train, space, sampler="grid", split="test", executor="serial", gpus=-1)
    assert results.best_score == results[0]["eval_stats"]["combined"]["test_loss"]
    assert "without calling Trainer.test" in results[1]["error"]


def test_earlier_statistics_in_the_output_directory_are_kept():
    Path("results").mkdir()
    Path("results/hyperopt_statistics.json").write_text("earlier")
    section = {"parameters": RATES, "executor": "serial", "num_samples": 2}
    section["sampler"] = {"type": "test_ludwig.OwnSampler", "firstRate": 0.5}
    Path("sweep.yaml").write_text(yaml.safe_dump(config_for(epochs=1) | {"hyperopt": section}))
    for _ in range(2):
        results = hyperopt("sweep.yaml", gpus=-1)
    assert {result["parameters"]["model.lr"] for result in results} == {0.5, 0.05}
    assert [path.read_text() for path in Path("results").glob("*-*.json")] == ["earlier"]


def test_data_comes_as_a_module_or_as_loaders():
    from_config = scores(serially(config_for() | {"data": "models.Data"}))
    loaders = {"training_set": Data().train_dataloader(), "validation_set": Data().val_dataloader()}
    assert scores(serially(config_for() | {"data": "nowhere.Data"}, dataset=Data())) == from_config
    assert scores(run_grid(config_for(), RATES, ParallelExecutor, loaders)) == from_config
    executor = SerialExecutor(GridSampler("minimize", RATES), "combined", "loss", "test")
    results = executor.execute(
        SPOILED, None, *loaders.values(), DataLoader(rows(16, 1), 16), gpus=-1
    )
    assert scores(results) == pytest.approx([min(result["curve"]) for result in results])


def test_saving_can_be_skipped_and_weights_given():
    first = serially(config_for(trainer={"logger": True}))
    skips = dict.fromkeys(["skip_save_model", "skip_save_progress", "skip_save_log"], True)
    again = serially(
        config_for(trainer={"logger": True}),
        model_load_path=FOLDER / "best.ckpt",
        experiment_name="again",
        allow_parallel_threads=False,
        model_name="run",
        debug=False,
        **skips,
    )
    assert again[0]["curve"][0] < first[0]["curve"][0] / 2
    assert list(FOLDER.glob("trials/*/lightning_logs"))
    assert not [*Path("results/again").rglob("*.ckpt"), *Path("results/again").rglob("version_*")]
    assert serially(config_for(trainer={"logger": True}), model_resume_path=FOLDER) == first


@pytest.mark.parametrize(
    ("config", "arguments", "message"),
    [
        (config_for(), {"dataset": "reviews.csv"}, "expected a LightningDataModule, got a str"),
        (config_for(), {"dataset": Data(), "test_set": [1]}, "give the data once"),
        (config_for(), {"validation_set": [torch.ones(1)]}, "training_set: is missing"),
        (config_for(), {"model_load_path": "nowhere.ckpt"}, "no checkpoint file"),
        (config_for(), {"skip_save_modle": True}, "Did you mean 'skip_save_model'"),
    ],
)
def test_a_mistake_in_the_arguments_is_named(config, arguments, message):
    with pytest.raises(ConfigError, match=message):
        serially(config, **arguments)


def test_the_test_split_needs_a_test_step():
    with pytest.raises(ConfigError, match="Regressor has no test_step"):
        SerialExecutor(GridSampler("min", RATES), "combined", "loss", "test").execute(config_for())


def test_get_metric_score_reads_ludwigs_own_statistics():
    def score(metric, split, *stats):
        return OwnExecutor(GridSampler("max", RATES), "y", metric, split).get_metric_score(*stats)

    curves = {"validation": [0.1, 0.9, float("nan")], "training": [1, 2, 3], "test": [4, 5, 6]}
    train_stats = {split: {"y": {"acc": curve}} for split, curve in curves.items()}
    assert [score("acc", split, train_stats, {}) for split in ("train", "test")] == [2, 5]
    assert score("overall.f1", "test", train_stats, {"y": {"overall": {"f1": 0.0}}}) == 0
    with pytest.raises(ValueError, match="Did you mean 'recall'"):
        score("recal", "test", train_stats, {"y": {"recall": 1}})


def test_every_public_name_imports():
    assert all(getattr(lightning_hpo, name) is not None for name in lightning_hpo.__all__)
    for package in ("assessors", "executors", "interop", "samplers"):
        names = __import__(f"lightning_hpo.{package}", fromlist=["_"]).__all__
        assert set(names) <= set(lightning_hpo.__all__)


def test_training_here_leaves_the_callers_generators_alone():
    class Drawing(OwnSampler):
        def sample(self):
            return {"model.lr": self.left.pop() * random.random()}

    random.seed(0)
    sampler = Drawing("minimize", RATES, 3)
    sampler.left = [0.1] * 3
    results = SerialExecutor(sampler, "combined", "loss", "validation").execute(
        config_for(epochs=1), gpus=-1
    )
    assert len({result["parameters"]["model.lr"] for result in results}) == 3


@pytest.mark.parametrize(
    ("metric", "split", "score"),
    [("val_loss", "validation", 1), ("loss", "train", 1.5), ("val_loss", "train", 1.5)],
)
def test_an_own_executor_scores_as_ours_between_epochs_and_over_steps(metric, split, score):
    config = config_for("Stepwise", 3, {"val_check_interval": 0.5})
    for kind in (SerialExecutor, OwnExecutor):
        executor = kind(GridSampler("minimize", categories(lr=[0.1])), "combined", metric, split)
        assert scores(executor.execute(config, gpus=-1)) == [score]


def test_execute_refuses_what_it_would_not_build():
    executor = SerialExecutor(None, "combined", "loss", "validation")
    for keys, message in (({"sampler": "grid"}, "call hyperopt"), ({"budgett": 1}, "'budget'")):
        with pytest.raises(ConfigError, match=message):
            executor.execute(config_for() | {"hyperopt": {"parameters": RATES} | keys})
