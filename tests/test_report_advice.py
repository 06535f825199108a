"""Comparisons, importance and advice, on sweeps whose truth is known."""

import math

import numpy as np
import pytest
import yaml
from simulated import (
    SPACE,
    TRUTHS,
    UNIT,
    advice_in,
    bowl,
    chance,
    search,
    settling,
    simulate,
    written,
)

from lightning_hpo import GridSampler, RandomSampler
from lightning_hpo.reporting.html.advice import advise
from lightning_hpo.reporting.html.advice.next_sweep import as_yaml, next_parameters
from lightning_hpo.reporting.html.analysis import Analysis
from lightning_hpo.reporting.html.headline import figures
from lightning_hpo.reporting.html.sources import read_folder
from lightning_hpo.space import read_space

SEEDS = range(3)


def analysis_of(folder):
    return Analysis(read_folder(folder))


def shares_of(folder):
    analysis = analysis_of(folder)
    importance = analysis.importance.get(analysis.main)
    return importance and {parameter.name: share for parameter, share in importance.shares.items()}


def uniform_trials(level, count=60, names="abc"):
    points = np.random.default_rng(1).uniform(1, 2, (count, len(names))).tolist()
    configurations = (dict(zip(names, point, strict=True)) for point in points)
    return [{"parameters": p, "values": [level(p)]} for p in configurations]


@pytest.mark.parametrize("kind", ["default", "random"])
@pytest.mark.parametrize("truth", TRUTHS)
def test_advice_is_deserved(tmp_path, truth, kind):
    curve, deserved = TRUTHS[truth]
    given = [advice_in(simulate(tmp_path / str(s), curve, **search(kind, s))) for s in SEEDS]
    if (truth, kind) == ("slow starters win", "random"):  # nothing was stopped, so none misled
        deserved = None
    assert set().union(*given) == {deserved} - {None}


def test_a_parameter_that_matters_only_late_is_not_called_idle_at_the_end(tmp_path):
    def curve(p, epoch):
        return bowl(p | {"c": 1.5}, epoch) + (epoch > 10) * 3 * ((p["c"] - 1.5) ** 2 - 0.25)

    assert "idle c" not in advice_in(simulate(tmp_path, curve, **search("random", 0)))


def test_a_small_grid_that_improves_to_its_end(tmp_path):
    space = {"lr": {"type": "category", "values": [1e-1, 1e-5, 1e-4, 1e-3, 1e-2]}}
    sampler = GridSampler("maximize", space)
    curve = lambda p, epoch: -settling(-math.log10(p["lr"]), epoch)  # noqa: E731
    simulate(tmp_path, curve, space, goal="maximize", sampler=sampler)
    advice, budget = advise(analysis_of(tmp_path))
    assert budget.finding == "More budget would find nothing new"
    assert advice.changes[0].values == [1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1]
    assert advice.finding == "The best lr is at the top of its range"
    assert "above 0.1" in advice.action


def test_a_range_that_was_only_inferred_has_no_edge(tmp_path):
    trials = uniform_trials(lambda p: p["a"] + p["b"] + p["c"])
    assert "edge a" in advice_in(written(tmp_path / "stated", trials, SPACE))
    assert not advice_in(written(tmp_path / "inferred", trials, {"a": "a sampler's own"}))


@pytest.mark.parametrize(("gain", "is_noise"), [(0.01, True), (0.1, False)])
def test_a_gain_within_the_noise(tmp_path, gain, is_noise):
    curve = 1 + 0.01 * np.random.default_rng(0).standard_normal(40)
    trials = [
        {"parameters": {"a": 1.4}, "values": curve.tolist(), "baseline": True},
        {"parameters": {"a": 1.6}, "values": (curve[::-1] - gain).tolist()},
    ]
    assert advice_in(written(tmp_path, trials)) == ({"noise"} if is_noise else set())


def test_parameters_that_do_not_reach_the_model(tmp_path):
    simulate(tmp_path, lambda p, epoch: 1 / epoch, noise=0, budget=3)
    assert advice_in(tmp_path) == {"identical"}


def test_divergence_is_traced_to_a_category(tmp_path):
    trials = uniform_trials(chance, 30)
    for index, trial in enumerate(trials):
        trial["parameters"]["optimizer"] = "sgd" if index % 3 == 0 else "adam"
        if index % 3 == 0:
            trial |= {"values": [1.0, math.nan], "state": "stopped"}
    advice, _ = advise(analysis_of(written(tmp_path, trials)))
    assert advice.finding == "10 of 30 trials failed alike, all with optimizer = sgd"
    assert "NaN" in advice.action


def test_hopeless_values_are_left_out_of_the_next_sweep(tmp_path):
    space = {
        "lr": {"_type": "loguniform", "_value": [1e-6, 1]},
        "optimizer": {"type": "category", "values": ["adam", "adamw", "broken"]},
        "unused": UNIT,
    }

    def curve(p, epoch):
        distance = min(abs(math.log10(p["lr"]) + 1.5) / 1.5, 1)
        return settling(1 if p["optimizer"] == "broken" else distance**2, epoch)

    sampler = RandomSampler("minimize", space, num_samples=70, seed=0)
    analysis = analysis_of(simulate(tmp_path, curve, space, sampler=sampler, epochs=5))
    text = as_yaml(next_parameters(analysis.report, advise(analysis)))
    dimensions = read_space(yaml.safe_load(text)["parameters"]).dimensions
    assert 1e-4 <= dimensions["lr"].low <= 3e-3
    assert (dimensions["lr"].high, dimensions["lr"].log) == (1, True)
    assert dimensions["optimizer"].values == ("adam", "adamw")
    assert dimensions["unused"].values == (analysis.report.best.parameters["unused"],)


@pytest.mark.parametrize("seed", SEEDS)
def test_narrowing_keeps_the_optimum_and_spares_luck(tmp_path, seed):
    for name in ("all is well", "scores are luck"):
        folder = simulate(tmp_path / name, TRUTHS[name][0], **search("default", seed))
        narrowing = [each for each in advise(analysis_of(folder)) if each.kind == "narrow"]
        assert not narrowing or name == "all is well"
        for (change,) in (each.changes for each in narrowing):
            assert (change.low or 1) < 1.5 < (change.high or 2)


@pytest.mark.parametrize(
    ("levels", "is_advised"), [((0.84, 0.66, 0.85, 0.38), False), ((0.9, 0.7, 0.5, 0.3), True)]
)
def test_an_edge_is_advised_only_if_its_chart_improves_steadily(tmp_path, levels, is_advised):
    trials = [
        {"parameters": {"a": 1 + index / 39}, "values": [levels[index // 10] - index / 1000]}
        for index in range(40)
    ]
    given = advise(analysis_of(written(tmp_path, trials, {"a": UNIT})))
    edges = [each for each in given if each.kind == "edge"]
    assert len(edges) == is_advised
    for edge in edges:
        assert "0.685, 0.475 and 0.266" in edge.action.replace("0.686", "0.685")
        assert edge.changes[0].high == 2.5


@pytest.mark.parametrize(("gap", "kind"), [(0.001, "budget-enough"), (0.1, "budget-more")])
def test_more_budget_pays_while_the_best_are_far_apart(tmp_path, gap, kind):
    trials = [{"parameters": {"a": 1 + i / 10}, "values": [1 + gap * i]} for i in range(10)]
    assert advise(analysis_of(written(tmp_path, trials, {"a": UNIT})))[-1].kind == kind


def test_importance_gives_known_shares(tmp_path):
    trials = uniform_trials(lambda p: 2 * p["a"] + p["b"])  # variances of 4 to 1
    assert shares_of(written(tmp_path, trials, SPACE)) == pytest.approx(
        {"a": 0.8, "b": 0.2, "c": 0}, abs=0.06
    )


def test_importance_sees_an_interaction_and_survives_a_blow_up(tmp_path):
    trials = uniform_trials(lambda p: (p["a"] - 1.5) * (p["b"] - 1.5))
    trials[0]["values"] = [1e30]
    shares = shares_of(written(tmp_path, trials, SPACE))
    assert min(shares["a"], shares["b"]) > 0.35


def test_importance_of_categories_and_conditional_parameters(tmp_path):
    kinds = {"type": "category", "values": ["x", "y", "z"]}
    space = {"a": UNIT, "b": UNIT | {"when": {"kind": "y"}}, "c": UNIT, "kind": kinds}
    trials = uniform_trials(lambda p: 0.0)
    for index, trial in enumerate(trials):
        p = trial["parameters"]
        p["kind"] = "xyz"[index % 3]
        trial["values"] = [p["a"] + (p["kind"] == "y") * 2]
        if p["kind"] != "y":
            del p["b"]
    shares = shares_of(written(tmp_path, trials, space))
    assert list(shares)[:2] == ["kind", "a"]
    assert shares["b"] + shares["c"] < 0.05


@pytest.mark.parametrize("dimensions", [3, 50])
def test_luck_has_no_importance(tmp_path, dimensions):
    trials = uniform_trials(chance, 40, [f"x{index}" for index in range(dimensions)])
    assert shares_of(written(tmp_path, trials)) is None


def test_a_parameter_that_only_decides_the_stopping_gets_no_credit(tmp_path):
    """By their best values alone, the trials with a high `b` would look far better."""
    trials = uniform_trials(lambda p: 0.0, 80)
    for trial in trials:
        p = trial["parameters"]
        steps = 20 if p["b"] > 1.5 else 2
        trial["values"] = [p["a"] / 10 + 5 / epoch for epoch in range(1, steps + 1)]
        trial |= {"horizon": 20, "state": "completed" if steps == 20 else "stopped"}
    analysis = analysis_of(written(tmp_path, trials, SPACE))
    assert [each.when for each in analysis.comparisons] == ["after epoch 2", "at the end"]
    assert len(analysis.importance) == 2
    for importance in analysis.importance.values():
        assert {p.name: share for p, share in importance.shares.items()}["a"] > 0.95


def test_what_is_compared(tmp_path):
    trials = [
        {"values": [5, 4, 6, 1]},
        {"values": [9, 8, 7, 6.5], "per_epoch": 2, "state": "stopped", "horizon": 8},
        {"values": [3]},  # it ended by itself
        {"values": [0, 0, 0, 0], "fraction": 0.1},
        {"values": [0, 0], "state": "failed"},
        {"values": [math.nan], "state": "stopped"},
    ]
    written(tmp_path, [trial | {"parameters": {}} for trial in trials])
    assert {each.when: each.scores for each in analysis_of(tmp_path).comparisons} == {
        "after epoch 2": {2: 3, 0: 4, 1: 6.5},
        "at the end": {0: 1, 2: 3},
    }


def test_a_test_score_is_never_mixed_with_validation_values(tmp_path):
    trials = [
        {"parameters": {}, "values": [5, 4], "score": 40},
        {"parameters": {}, "values": [6], "score": 60, "state": "stopped", "horizon": 2},
    ]
    analysis = analysis_of(written(tmp_path, trials, split="test"))
    assert [each.scores for each in analysis.comparisons] == [{0: 5, 1: 6}, {0: 40}]


@pytest.mark.parametrize(("own", "gain"), [("completed", "2 lower"), ("stopped", "unknown")])
def test_the_figures_at_the_top(tmp_path, own, gain):
    trials = [
        {"values": [5, 4, 3, 3], "baseline": True, "state": own},
        {"values": [4, 1, 2, 2]},
        {"values": [9], "state": "stopped", "horizon": 4},
        {"values": [9], "state": "failed", "horizon": 4},
    ]
    written(tmp_path, [trial | {"parameters": {}} for trial in trials])
    assert [figure.value for figure in figures(read_folder(tmp_path))] == ["1", gain, "2.5", "25%"]
