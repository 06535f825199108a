"""The contract of every sampler, then what is special to each."""

from __future__ import annotations

import copy
import math

import numpy as np
import pytest

from lightning_hpo import BayesSampler, ConfigError, GridSampler, sampler_registry
from lightning_hpo.checks import accepted_options
from lightning_hpo.samplers.gaussian_process import Kernel, Posterior, Prior
from lightning_hpo.space import read_space

PARAMETERS = {
    "model.lr": {"type": "float", "low": 1e-4, "high": 1, "scale": "log", "steps": 2},
    "depth": {"type": "int", "low": 1, "high": 2},
    "head": {"type": "category", "values": [None, [8, 4], {"width": 2}]},
}
COUNT = 12
LINE = {"x": {"type": "float", "low": 0, "high": 1}}


@pytest.fixture(params=sorted(sampler_registry))
def make(request):
    kind = sampler_registry[request.param]
    options = {"num_samples": COUNT, "seed": 3}
    options = {key: options[key] for key in accepted_options(kind) if key in options}
    return lambda goal="minimize", parameters=PARAMETERS: kind(goal, parameters, **options)


def drain(sampler, score=lambda sample: sample["model.lr"]):
    samples = []
    while not sampler.finished():
        samples.append(sampler.sample())
        sampler.update(samples[-1], score(samples[-1]))
    return samples


def test_samples_lie_in_the_space_and_then_run_out(make):
    sampler = make()
    samples = drain(sampler)
    assert len(samples) == COUNT
    assert all(sample in read_space(PARAMETERS) for sample in samples)
    assert {type(sample["depth"]) for sample in samples} == {int}
    for draw in (sampler.sample, sampler.sample_batch):
        with pytest.raises(IndexError):
            draw()


def test_the_same_seed_gives_the_same_samples(make):
    assert drain(make()) == drain(make())


def test_batches_need_no_scores_and_the_last_is_short(make):
    sampler = make()
    batches = [sampler.sample_batch(5) for _ in range(3)]
    assert list(map(len, batches)) == [5, 5, 2]
    assert sampler.finished()


@pytest.mark.parametrize("score", [math.nan, math.inf, 0.0, -1e300])
def test_any_score_is_taken(make, score):
    assert len(drain(make(), lambda sample: score)) == COUNT


def test_arguments_are_left_alone(make):
    parameters = copy.deepcopy(PARAMETERS)
    sampler = make(parameters=parameters)
    batch = sampler.sample_batch(COUNT)
    before = copy.deepcopy(batch)
    sampler.update_batch((sample, 1.0) for sample in batch)
    assert batch == before
    for sample in filter(lambda sample: sample["head"], batch):
        sample["head"].clear()
    assert parameters == PARAMETERS


@pytest.mark.parametrize("already", [0, 3, 4])
def test_skipping_goes_to_a_position_wherever_the_sampler_was(make, already):
    sampler = make()
    for _ in range(already):
        sampler.sample()
    sampler.skip(3)
    sampler.skip(3)
    assert sampler.sample_batch(COUNT) == make().sample_batch(COUNT)[3:]


def test_a_range_of_one_value(make):
    assert make(parameters={"x": {"type": "float", "low": 2, "high": 2}}).sample() == {"x": 2}


def test_an_unknown_goal_is_refused(make):
    with pytest.raises(ConfigError, match="goal"):
        make("best")


def test_a_grid_varies_the_last_name_fastest():
    bit = {"type": "int", "low": 0, "high": 1}
    samples = GridSampler("minimize", {"b": bit, "a": bit}).sample_batch()
    assert [(s["a"], s["b"]) for s in samples] == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_a_narrow_grid_needs_steps():
    with pytest.raises(ConfigError, match="steps"):
        GridSampler("minimize", {"x": {"type": "float", "low": 0.1, "high": 0.5}})


@pytest.mark.parametrize(("goal", "sign"), [("minimize", 1), ("maximize", -1)])
def test_bayes_homes_in(goal, sign):
    samples = drain(BayesSampler(goal, LINE, 20, seed=0), lambda s: sign * abs(s["x"] - 0.3))
    assert np.median([abs(sample["x"] - 0.3) for sample in samples[10:]]) < 0.05


def test_bayes_learns_from_results_that_it_did_not_propose():
    sampler = BayesSampler("minimize", LINE, seed=0)
    sampler.update_batch(({"x": x / 10}, abs(x - 8)) for x in range(11))
    assert sampler.sample()["x"] == pytest.approx(0.8, abs=0.1)


def test_bayes_uses_up_a_finite_space():
    sampler = BayesSampler("minimize", {"n": {"type": "int", "low": 1, "high": 25}}, None, seed=0)
    assert sorted(s["n"] for s in drain(sampler, lambda s: s["n"])) == list(range(1, 26))


def test_tuning_finds_the_dimension_that_matters():
    points = np.random.default_rng(0).random((40, 3))
    kernel = Kernel.usual(np.zeros(3, bool)).tuned(points, np.sin(9 * points[:, 1]))
    assert 3 * kernel.scales[1] < kernel.scales[[0, 2]].min()


def test_a_pending_point_lowers_the_variance_and_leaves_the_mean():
    kernel, points, targets = Kernel.usual(np.zeros(1, bool)), np.c_[[0.1, 0.3, 0.9]], np.r_[1, -1]
    (mean, variance), (pending_mean, pending_variance) = (
        Posterior(kernel, Prior(), points[:count], np.zeros(count), targets).predict(
            points[2:], np.zeros(1)
        )
        for count in (2, 3)
    )
    assert pending_mean == pytest.approx(mean)
    assert pending_variance < variance / 5
