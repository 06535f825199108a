"""What is special to each sampler, and to the parts that they share."""

from __future__ import annotations

import math
from collections import Counter

import numpy as np
import pytest

from benchmarks.samplers_functions import hypervolume
from lightning_hpo import ConfigError, Study
from lightning_hpo.samplers import (
    CmaesSampler,
    GridSampler,
    HyperoptSampler,
    QuasiSampler,
    RandomSampler,
    sampler_registry,
)
from lightning_hpo.samplers.gaussian_process import Kernel, Posterior, Prior
from lightning_hpo.samplers.hypervolume import Volume, best_rows

UNIT = {"type": "float", "low": 0, "high": 1}
PLANE = {"x": UNIT, "y": UNIT}


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("anneal", "avg_best_idx", 0.5),
        ("anneal", "shrink_coef", -1),
        ("autone", "fractions", [0.5, 1]),
        ("autone", "fractions", [0.5, 0.5]),
        ("autone", "fractions", "half"),
        ("autone", "sub_evals", -1),
        ("autone", "descriptor", "netlsd"),
        ("autone", "fraction_parameter", 3),
        ("cmaes", "population_size", 1),
        ("cmaes", "sigma", 0),
        ("mocmaes", "offspring", 0),
        ("tpe", "num_samples", 0),
        ("quasi", "seed", -1),
    ],
)
def test_a_bad_option_is_named(name, option, value):
    with pytest.raises(ConfigError, match=f"^{option}: "):
        sampler_registry[name]("minimize", PLANE, **{option: value})


def test_a_subclass_needs_only_three_methods():
    class Bare(HyperoptSampler):
        def __init__(self):
            self.left, self.heard = [0.1, 0.2], []

        def sample(self):
            return {"x": self.left.pop()}

        def update(self, sampled_parameters, metric_score):
            self.heard.append(metric_score)

        def finished(self):
            return not self.left

    study = Study({"x": UNIT}, "maximize", sampler=(sampler := Bare()))
    while trial := study.ask():
        study.report(trial.id, trial.parameters["x"])
        study.finish(trial.id)
    assert sampler.heard == [0.2, 0.1]


def test_random_search_runs_each_grid_combination_num_samples_times():
    parameters = {
        "kind": {"space": "grid_search", "values": ["a", "b"]},
        "size": {"space": "grid_search", "values": [1, 2, 3], "when": {"kind": "b"}},
        "x": UNIT,
    }
    sampler = RandomSampler("minimize", parameters, num_samples=5)
    samples = sampler.sample_batch()
    assert sampler.finished()
    counts = Counter((each["kind"], each.get("size")) for each in samples)
    assert counts == {("a", None): 5, ("b", 1): 5, ("b", 2): 5, ("b", 3): 5}
    assert len({each["x"] for each in samples}) == 20


def test_quasi_puts_one_point_in_each_cell():
    samples = QuasiSampler("minimize", PLANE, 16).sample_batch()
    assert len({(int(4 * each["x"]), int(4 * each["y"])) for each in samples}) == 16


def test_cmaes_takes_results_that_are_many_generations_late():
    sampler = CmaesSampler("minimize", PLANE, None, seed=0)

    def miss(sample):
        return math.hypot(sample["x"] - 0.8, sample["y"] - 0.3)

    late = sampler.sample_batch(30)
    for _ in range(150):
        sampler.update(sample := sampler.sample(), miss(sample))
    sampler.update_batch((each, miss(each)) for each in late[:6])
    assert max(map(miss, sampler.sample_batch(10))) < 0.05


@pytest.mark.parametrize("goals", [2, 3])
def test_gains_along_rays_follow_the_exact_hypervolume(goals):
    losses = np.abs(np.random.default_rng(0).normal(size=(40, goals)))
    losses /= np.linalg.norm(losses, axis=1, keepdims=True)
    known, candidates = losses[:10], 0.9 * losses[10:]
    reference = known.max(axis=0) + 0.3 * np.ptp(known, axis=0)
    exact = [hypervolume(np.vstack([known, each]), reference) for each in candidates]
    assert np.corrcoef(Volume(known).gains(candidates), exact)[0, 1] > 0.95


def test_the_best_rows_are_spread_along_the_front():
    losses = np.array([[0, 1], [0.5, 0.5], [0.51, 0.499], [1, 0], [2, 2], [math.inf] * 2])
    assert sorted(best_rows(losses, 3)) == [0, 1, 3]
    assert sorted(best_rows(losses, 9)) == [0, 1, 2, 3, 4]


def test_a_grid_varies_the_last_name_fastest():
    bit = {"type": "int", "low": 0, "high": 1}
    samples = GridSampler("minimize", {"b": bit, "a": bit}).sample_batch()
    assert [(s["a"], s["b"]) for s in samples] == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_a_narrow_grid_needs_steps():
    with pytest.raises(ConfigError, match="steps"):
        GridSampler("minimize", {"x": {"type": "float", "low": 0.1, "high": 0.5}})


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


@pytest.mark.parametrize("name", ["tpe", "cmaes", "pysot"])
def test_a_sampler_hears_how_its_paused_trials_went_on(name):
    space = {"x": {"type": "float", "low": 0, "high": 1}}
    study = Study(space, sampler=name, assessor="halving", budget=6)
    while trial := study.ask():
        for step in range(trial.steps + 1, 21):
            if study.report(trial.id, trial.parameters["x"] + 1 / step, 20) != "continue":
                break
        else:
            study.finish(trial.id)
    assert any(trial.starts > 1 for trial in study.trials)
    assert sorted(study.sampler.history.losses[:, 0]) == sorted(t.score for t in study.trials)
