import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import Tested as Model
from sweeps import categories, config_for

from lightning_hpo import ConfigError, Study, SweepError, hyperopt, report, tune

SIZE = {
    "size": {"type": "float", "low": 0, "high": 1},
    "luck": {"type": "float", "low": 0, "high": 1},
}


def run(study, horizon=20):
    while trial := study.ask():
        size, luck = trial.parameters["size"], trial.parameters["luck"]
        for step in range(trial.steps + 1, horizon + 1):
            accuracy = size * (1 + luck) / 2 * (1 - 0.5 / step)
            if study.report(trial.id, [accuracy, size], horizon) != "continue":
                break
        if trial.state != "paused":
            study.finish(trial.id)
    return study


@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 1000), st.sampled_from(["halving", "medianstop", "forecast"]))
def test_stopping_saves_training_and_loses_none_of_the_front(seed, assessor):
    stopping, whole = (
        run(Study(SIZE, ["maximize", "minimize"], seed, "random", each, num_samples=30))
        for each in (assessor, None)
    )
    assert [(t.id, t.scores) for t in stopping.front] == [(t.id, t.scores) for t in whole.front]
    assert len(whole.front) > 2
    assert stopping.spent < 0.9 * whole.spent


def test_the_default_search_pauses_but_not_the_front():
    study = run(Study(SIZE, ["maximize", "minimize"], num_samples=25))
    assert sum(trial.state == "paused" for trial in study.trials) >= 3
    assert {trial.state for trial in study.front} == {"completed"}


def test_a_report_needs_a_value_for_each_goal():
    study = Study(SIZE, ["maximize", "minimize"])
    with pytest.raises(ValueError, match="each of 2 goals"):
        study.report(study.ask().id, 0.5)


def test_a_sweep_returns_the_front_keeps_its_weights_and_resumes():
    parameters = categories(width=[1, 2, 4, 8, 16, 32], lr=[0.05, 1e-6])
    section = {"metric": ["val_loss", "size"], "goal": ["minimize", "minimize"], "sampler": "grid"}
    config = config_for("Tested") | {
        "hyperopt": section | {"parameters": parameters, "executor": "serial"}
    }
    hyperopt(config, gpus=-1, num_samples=5)
    results = hyperopt(config, gpus=-1, resume=True)
    points = [(each["metric_score"], each["parameters"]["model.width"]) for each in results]
    assert [tuple(each["metric_scores"].values()) for each in results] == points
    front = [p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)]
    assert [tuple(each["metric_scores"].values()) for each in results.pareto_front] == front
    for each in results.pareto_front:
        (path,) = results.folder.glob(f"trials/{each['trial_id']}/hpo-best-*")
        assert Model.load_from_checkpoint(path).hparams.width == each["parameters"]["model.width"]
    config["hyperopt"]["metric"] = ["val_loss", "batches"]
    with pytest.raises(SweepError, match="other_metrics"):
        hyperopt(config, gpus=-1, resume=True)
    config["hyperopt"]["metric"] = ["val_loss", "sise"]
    with pytest.raises((ConfigError, SweepError), match="Did you mean 'size'"):
        hyperopt(config, gpus=-1)


@pytest.mark.parametrize(
    "train",
    [
        lambda p: (p["size"] * p["luck"], p["size"]),
        lambda p: report({"cost": p["size"], "gain": p["size"] * p["luck"]}),
    ],
)
def test_a_function_gives_several_values(train):
    results = tune(train, SIZE, ["gain", "cost"], ["max", "min"], 6, executor="serial", gpus=-1)
    table = results.to_dataframe()
    assert list(table["cost"]) == list(table["size"])
    assert math.isclose(results.best_score, max(table["size"] * table["luck"]))
    assert min(table["cost"]) == results.pareto_front[-1]["metric_scores"]["cost"]
