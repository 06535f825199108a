"""Each sampler that learns must clearly beat random search. The seeds are fixed."""

from __future__ import annotations

import numpy as np
import pytest

from benchmarks.samplers import ours
from benchmarks.samplers_functions import ONE_GOAL, SEVERAL_GOALS, hypervolume
from lightning_hpo.samplers import sampler_registry

LEARNERS = ["anneal", "autone", "bayes", "cmaes", "mocmaes", "optuna", "pysot", "tpe"]
SEEDS = range(3)


@pytest.mark.parametrize("name", LEARNERS)
def test_numbers_and_categories(name):
    def typical(name):
        return np.median([ours(name, ONE_GOAL["mixed"], 70, seed).min() for seed in SEEDS])

    assert typical(name) < typical("random") / 4


@pytest.mark.parametrize("name", LEARNERS)
def test_it_finds_the_good_branch_and_keeps_away_from_failures(name):
    parameters = {
        "kind": {"type": "category", "values": ["plain", "deep", "broken"]},
        "depth": {"type": "int", "low": 1, "high": 100, "when": {"kind": "deep"}},
        "x": {"type": "float", "low": 0, "high": 1},
    }
    sampler, kinds = sampler_registry[name]("maximize", parameters, 50, seed=0), []
    while not sampler.finished():
        sample = sampler.sample()
        kinds.append(sample["kind"])
        if sample["kind"] == "broken":
            sampler.failed(sample)
        else:
            sampler.update(sample, -abs(sample.get("depth", 200) - 70) / 50 - sample["x"])
    assert kinds[25:].count("deep") >= 15


@pytest.mark.parametrize(
    ("name", "options", "trials", "least"),
    [("mocmaes", {}, 30, 0.85), ("mocmaes", {"offspring": 1}, 150, 0.8), ("tpe", {}, 60, 0.75)],
)
def test_the_front_nears_the_true_one(name, options, trials, least):
    problem = SEVERAL_GOALS["bran-currin"]

    def typical(name, **options):
        runs = (ours(name, problem, trials, seed, **options) for seed in SEEDS)
        return np.median([hypervolume(run, problem.reference) for run in runs]) / problem.best

    assert typical(name, **options) > least > typical("random") + 0.1
