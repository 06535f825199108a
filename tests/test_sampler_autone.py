"""Tuning on fractions of the data."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pytest
from sweeps import categories, config_for, events

from lightning_hpo import ConfigError, SerialExecutor, Study, SweepError, hyperopt
from lightning_hpo.samplers import AutoneSampler, BayesSampler

CUBE = {name: {"type": "float", "low": 0, "high": 1} for name in "xyz"}


def loss(sample, fraction=1.0):
    """With less data it is higher, and its optimum lies a little elsewhere."""
    optimum = np.array([0.3, 0.7, 0.2]) + 0.05 * (1 - fraction)
    return ((list(sample.values()) - optimum) ** 2).sum() + 0.1 / fraction


def drain(sampler, score=loss):
    drawn = []
    while not sampler.finished():
        drawn.append(sampler.sample_with_fraction())
        sampler.update_with_fraction(drawn[-1][0], score(*drawn[-1]), drawn[-1][1])
    return drawn


def fractions_run(study):
    while trial := study.ask():
        study.report(trial.id, loss(trial.parameters, trial.fraction), horizon=1)
        study.finish(trial.id)
    return [trial.fraction for trial in study.trials]


def test_fractions_come_first_and_do_not_count():
    sampler = AutoneSampler("minimize", CUBE, 2, fractions=[0.2, 0.5], sub_evals=3)
    assert [fraction for _, fraction in drain(sampler)] == [0.2] * 3 + [0.5] * 3 + [1, 1]
    with pytest.raises(IndexError):
        sampler.sample_with_fraction()


@pytest.mark.parametrize(("goal", "sign"), [("minimize", 1), ("maximize", -1)])
def test_its_first_full_trials_beat_many_of_bayes(goal, sign):
    def best(sampler):
        study = Study(CUBE, sampler=sampler, budget=8)
        while trial := study.ask():
            study.report(trial.id, sign * loss(trial.parameters, trial.fraction), horizon=1)
            study.finish(trial.id)
        return sign * study.leader.score - 0.1

    ours = np.median([best(AutoneSampler(goal, CUBE, 2, seed)) for seed in range(3)])
    assert ours < np.median([best(BayesSampler(goal, CUBE, 8, seed)) for seed in range(3)]) / 2


@pytest.mark.parametrize(("alike", "optimum"), [(0.2, 0.2), (0.8, 0.8)])
def test_the_descriptor_says_which_sample_to_believe(alike, optimum):
    asked = []

    def descriptor(fraction):
        asked.append(fraction)
        return [1e-6 * (fraction in (alike, 1)), 5]

    options = {"fractions": [0.2, 0.8], "descriptor": descriptor}
    sampler = AutoneSampler("minimize", {"x": CUBE["x"]}, 1, seed=0, **options)
    drawn = drain(sampler, lambda sample, fraction: abs(sample["x"] - fraction))
    assert drawn[-1][0]["x"] == pytest.approx(optimum, abs=0.1)
    assert sorted(asked) == [0.2, 0.8, 1]


@pytest.mark.parametrize("descriptor", [lambda f: [0] * int(9 * f + 1), lambda f: "big", print])
def test_a_descriptor_must_give_vectors(descriptor):
    with pytest.raises(ConfigError, match="descriptor: must give"):
        drain(AutoneSampler("minimize", CUBE, descriptor=descriptor))


@pytest.mark.parametrize(("budget", "parts"), [(1, 0), (1.5, 4), (3, 10), (10, 24)])
def test_fractions_leave_most_of_the_budget(budget, parts):
    study = Study(CUBE, sampler="autone", budget=budget)
    assert sum(fraction < 1 for fraction in fractions_run(study)) == parts
    assert study.leader is not None


def test_resuming_with_another_plan_does_not_go_back_to_fractions():
    fractions_run(before := Study(CUBE, sampler=AutoneSampler("min", CUBE, 1, sub_evals=1)))
    after = Study(CUBE, sampler=AutoneSampler("min", CUBE, 3, sub_evals=5))
    after.restore(before.trials)
    assert fractions_run(after) == [0.05, 0.15, 1, 1, 1]


def test_a_real_sweep():
    parameters = {"model.lr": {"type": "float", "low": 1e-3, "high": 0.1, "scale": "log"}}
    sampler = AutoneSampler("minimize", parameters, 1, fractions=[0.25], sub_evals=4)
    executor = SerialExecutor(sampler, "combined", "val_loss", "validation")
    results = executor.execute(config_for(epochs=2), gpus=-1)
    assert [each.get("data_fraction", 1) for each in results] == [1] + [0.25] * 4
    assert {each["status"] for each in results} == {"completed"}
    assert len(sampler.history_at(0.25)) == 4


def test_fractions_leave_most_of_a_time_limit():
    study, fractions = Study(CUBE, sampler="autone"), []
    for time_left in range(9, 0, -1):
        fractions.append((trial := study.ask(time_left)).fraction)
        study.report(trial.id, 1.0, horizon=1)
        study.finish(trial.id)
    assert [fraction == 1 for fraction in fractions] == [False] * 4 + [True] * 5


def test_a_stream_is_shortened_by_its_steps_or_refused(capsys):
    def sweep(**trainer):
        sampler = {"type": "autone", "fractions": [0.25], "sub_evals": 1}
        section = {"parameters": categories(lr=[0.1, 0.2]), "sampler": sampler, "num_samples": 1}
        config = config_for("Streaming", 1, trainer) | {
            "hyperopt": section | {"executor": "serial"}
        }
        hyperopt(config, gpus=-1)
        return [
            event["metrics"]["batches"]
            for event in events("report", Path("results/hyperopt"))
            if event["trial"] == 0 and "metrics" in event
        ]

    assert sweep(max_steps=16, val_check_interval=16, check_val_every_n_epoch=None) == [4]
    assert "1 of 1 trials" in capsys.readouterr().out
    with pytest.raises(SweepError, match="without a length"):
        sweep()
