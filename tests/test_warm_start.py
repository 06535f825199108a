from contextlib import closing
from dataclasses import replace

import pytest
from models import Regressor
from test_callback import fit

from lightning_hpo import AssessorCallback, ConfigError, tune
from lightning_hpo.space import read_space
from lightning_hpo.storage.events import (
    SweepSettings,
    SweepStarted,
    TrialEnded,
    TrialReported,
    TrialStarted,
)
from lightning_hpo.storage.journal import JournalWriter
from lightning_hpo.sweep.warm_start import earlier_trials


def between(low, high, kind="float"):
    return {"type": kind, "low": low, "high": high}


def sweep(space, **options):
    def distance(parameters):
        return sum((value - 3) ** 2 for value in parameters.values())

    results = tune(distance, space, gpus=-1, executor="serial", **{"budget": 8} | options)
    return results, [each["parameters"] for each in sorted(results, key=lambda r: r["trial_id"])]


def test_the_best_of_an_earlier_sweep_come_first():
    space = {"x": between(0, 10), "y": between(0, 10)}
    earlier, _ = sweep(space, budget=20)
    later, tried = sweep(space, warm_start=earlier.folder, random_seed=1)
    assert tried[:2] == [trial["parameters"] for trial in earlier[:2]]
    assert len({tuple(each.values()) for each in tried}) == 8
    assert later.best_score <= earlier.best_score


def test_bounds_may_move_and_parameters_come_and_go():
    earlier, _ = sweep({"x": between(0, 4), "y": between(0, 10), "gone": between(0, 1)})
    space = {"x": between(5, 9, "int"), "y": between(0, 20), "new": between(0, 2)}
    _, tried = sweep(space, warm_start=earlier.folder)
    assert tried[0] == {"x": 5, "y": earlier.best_parameters["y"], "new": 1.0}


def test_from_runs_launched_by_hand():
    for lr in (1e-5, 0.05):
        fit(Regressor(lr), AssessorCallback(None, "val_loss", "min", history="runs"), max_epochs=3)
    _, tried = sweep({"lr": between(0, 1)}, warm_start="runs")
    assert tried[:2] == [{"lr": 0.05}, {"lr": 1e-5}]


def test_of_a_sweep_on_another_split_only_the_validation_curves_count(tmp_path):
    (tmp_path / "journal").mkdir()
    with closing(JournalWriter(tmp_path)) as journal:
        settings = SweepSettings(metric="loss", goal="minimize", split="test")
        journal.append(SweepStarted(id="earlier", hyperopt=settings))
        for trial, (validation, test) in enumerate([(2.0, 0.1), (1.0, 0.9)]):
            journal.append(TrialStarted(trial=trial, parameters={"x": float(trial)}))
            journal.append(TrialReported(trial=trial, value=validation, horizon=1))
            journal.append(TrialEnded(trial=trial, state="completed", score=test))

    def scores(split):
        space, now = read_space({"x": between(0, 1)}), replace(settings, split=split)
        return [trial.score for trial in earlier_trials(tmp_path, space, ("val_loss",), now)]

    assert scores("test") == [0.1, 0.9]
    assert scores("validation") == scores("training") == [1.0, 2.0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"warm_start": "nowhere"}, "not a sweep's folder"),
        ({"metric": "error"}, "no run that was to minimize 'error'"),
        ({"space": {"z": between(0, 1)}}, "share no parameter"),
        ({"sampler": "random"}, "needs the default search"),
    ],
)
def test_a_warm_start_that_cannot_work(options, cause):
    space = {"x": between(0, 1)}
    earlier, _ = sweep(space, budget=2)
    with pytest.raises(ConfigError, match=cause):
        sweep(**{"space": space, "warm_start": earlier.folder} | options)
