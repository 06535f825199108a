"""Spaces of Optuna, Ray Tune, Hydra and W&B draw what they do in their own tools."""

import math

import numpy as np
import optuna
import pytest
from optuna import distributions as od
from ray import tune as ray_tune
from scipy import stats

from lightning_hpo import ConfigError, RandomSampler, tune
from lightning_hpo.config.dialects import hydra
from lightning_hpo.space import read_space

COUNT = 1500
UNITS = (np.arange(COUNT) + 0.5) / COUNT


def draws(spec):
    space = read_space({"p": spec})
    return [space.draw([unit])["p"] for unit in UNITS.tolist()]


def assert_alike(ours, theirs):
    assert {type(each) for each in ours} == {type(each) for each in theirs}
    ours, theirs = np.round(ours, 9), np.round(theirs, 9)
    assert stats.ks_2samp(ours, theirs).statistic < 0.035
    if len(set(theirs)) < 10:
        assert set(ours) == set(theirs)


def optunas(distribution):
    sampler, study = optuna.samplers.RandomSampler(0), optuna.create_study()
    return [sampler.sample_independent(study, None, "p", distribution) for _ in UNITS]


@pytest.mark.parametrize(
    "distribution",
    [
        od.FloatDistribution(-1, 3),
        od.FloatDistribution(1e-5, 1, log=True),
        od.FloatDistribution(0.1, 0.7, step=0.2),
        od.IntDistribution(1, 4),
        od.IntDistribution(1, 6, log=True),
        od.IntDistribution(3, 13, step=5),
        od.CategoricalDistribution([2, 3, 7]),
    ],
    ids=str,
)
def test_optunas_distributions(distribution):
    assert_alike(draws(distribution), optunas(distribution))


@pytest.mark.parametrize(
    "domain",
    [
        ray_tune.uniform(-1, 3),
        ray_tune.loguniform(1e-5, 1),
        ray_tune.quniform(0.2, 1, 0.2),
        ray_tune.qloguniform(0.1, 0.5, 0.1),
        ray_tune.randn(3, 2),
        ray_tune.qrandn(3, 9, 2),
        ray_tune.randint(1, 4),
        ray_tune.lograndint(1, 4),
        ray_tune.qrandint(1, 4),
        ray_tune.qrandint(3, 21, 5),
        ray_tune.choice([2, 3, 7]),
    ],
    ids=range(11),
)
def test_ray_tunes_domains(domain):
    generator = np.random.default_rng(0)
    assert_alike(draws(domain), [domain.sample(random_state=generator) for _ in range(2 * COUNT)])


@pytest.mark.parametrize(
    ("text", "distribution"),
    [
        ("interval(0, 1)", od.FloatDistribution(0, 1)),
        ("int(interval(1, 4))", od.IntDistribution(1, 4)),
        ("tag(log, interval(1e-5, 1))", od.FloatDistribution(1e-5, 1, log=True)),
        ("tag(log, int(interval(1, 6)))", od.IntDistribution(1, 6, log=True)),
        ("range(3, 13, step=5)", od.IntDistribution(3, 13, step=5)),
        ("range(-0.5, 0.5, step=0.5)", od.FloatDistribution(-0.5, 0.5, step=0.5)),
        ("shuffle(range(1, 4))", od.CategoricalDistribution([1, 2, 3])),
        ("choice(2, 3, 7)", od.CategoricalDistribution([2, 3, 7])),
        ("2,3,7", od.CategoricalDistribution([2, 3, 7])),
    ],
)
def test_hydras_sweeps_are_the_distributions_that_its_optuna_sweeper_makes(
    text, distribution, tmp_path
):
    sweeper = {"n_trials": 1, "params": {"p": text}}
    data = hydra.translated({"command": "python a.py", "hydra": {"sweeper": sweeper}}, tmp_path)
    assert_alike(draws(data["hyperopt"]["parameters"]["p"]), optunas(distribution))


def between(low, high):
    return low + UNITS * (high - low)


@pytest.mark.parametrize(
    ("kind", "keys", "expected"),
    [
        (None, {"min": 1, "max": 3}, np.floor(between(1, 4)).astype(int)),
        (None, {"min": 1, "max": 3.0}, between(1, 3)),
        (None, {"values": [4, 5], "probabilities": [0.2, 0.8]}, np.where(UNITS < 0.2, 4, 5)),
        ("constant", {"value": 2}, np.full(COUNT, 2)),
        ("uniform", {"min": 1, "max": 3}, between(1, 3)),
        ("q_uniform", {"min": 1, "max": 11, "q": 4}, 4 * np.round(between(1, 11) / 4).astype(int)),
        ("log_uniform", {"min": -9, "max": -2}, np.exp(between(-9, -2))),
        ("log_uniform_values", {"min": 1, "max": 9}, np.exp(between(0, math.log(9)))),
        ("inv_log_uniform", {"min": 2, "max": 9}, np.exp(between(-9, -2))),
        ("inv_log_uniform_values", {"min": 1, "max": 9}, np.exp(between(0, math.log(9)))),
        (
            "q_log_uniform",
            {"min": -2, "max": 2, "q": 0.5},
            np.round(2 * np.exp(between(-2, 2))) / 2,
        ),
        ("normal", {}, stats.norm.ppf(UNITS)),
        ("q_normal", {"mu": 5, "sigma": 3}, np.round(stats.norm.ppf(UNITS, 5, 3)).astype(int)),
        ("log_normal", {"mu": -3}, np.exp(stats.norm.ppf(UNITS, -3))),
        ("beta", {"a": 2, "b": 5}, stats.beta.ppf(UNITS, 2, 5)),
        ("q_beta", {"a": 2, "q": 0.25}, np.round(4 * stats.beta.ppf(UNITS, 2, 1)) / 4),
    ],
    ids=range(16),
)
def test_wandbs_distributions(kind, keys, expected):
    assert_alike(draws(keys | ({"distribution": kind} if kind else {})), expected.tolist())


def test_the_random_sampler_heeds_probabilities():
    space = {"p": {"values": ["a", "b", "c"], "probabilities": [0.9, 0, 0.1]}}
    drawn = [each["p"] for each in RandomSampler("min", space, 300, seed=0).sample_batch()]
    assert (drawn.count("a"), drawn.count("b")) == (pytest.approx(270, abs=15), 0)


def test_tune_takes_domains_with_groups_grids_and_constants():
    space = {
        "optimizer": {"lr": ray_tune.loguniform(0.1, 1), "betas": (0.9, 0.99)},
        "kind": ray_tune.grid_search([list, tuple]),
        "width": od.IntDistribution(8, 16, step=8),
        "epochs": 3,
    }

    def train(config):
        assert (config["epochs"], config["optimizer"]["betas"]) == (3, (0.9, 0.99))
        return len(config["kind"](range(config["width"]))) + config["optimizer"]["lr"]

    results = tune(train, space, num_samples=2, executor="serial", gpus=-1)
    kinds = sorted(each["parameters"]["kind"].__name__ for each in results)
    assert kinds == ["list", "list", "tuple", "tuple"]
    best = results.best_parameters
    assert results.best_score == best["width"] + best["optimizer"]["lr"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (ray_tune.sample_from(lambda: 1), "parameters.p: a search cannot model `sample_from`"),
        ([ray_tune.uniform(0, 1)], "cannot hold domains"),
        ({"distribution": "log_uniform", "min": 1, "max": 1024}, "use log_uniform_values"),
        ({"values": [1, 2], "probabilities": [0.5, 0.6]}, "a sum of 1"),
        ({"distribution": "loguniform_values"}, "Did you mean 'log_uniform_values'"),
        ({"parameters": {"q": {"min": 1}}}, "p.parameters.q: `max` is missing"),
    ],
)
def test_a_mistake_is_named(spec, message):
    with pytest.raises(ConfigError, match=message):
        read_space({"p": spec})
