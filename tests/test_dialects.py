"""Every spelling of a search space."""

import copy
import math
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_hpo import ConfigError, GridSampler, Study, WrongDependedParameterError
from lightning_hpo.core.overrides import merged
from lightning_hpo.space import read_space


def nni(kind, *values):
    return {"_type": kind, "_value": list(values)}


def tune(space, lower, upper, **rest):
    return {"space": space, "lower": lower, "upper": upper, **rest}


def entry(name, kind, **rest):
    return {"parameterName": name, "type": kind, **rest}


def draws(parameters, count=2000):
    space = read_space(parameters if isinstance(parameters, list) else {"p": parameters})
    return [space.decode([(i + 0.5) / count] * len(space))["p"] for i in range(count)]


LAYERS = entry("layers", "DISCRETE", feasiblePoints="2,3,4")
HIDDEN = entry(
    "hidden",
    "NUMERICAL_LIST",
    numericalType="INTEGER",
    length=3,
    minValue=[8, 8, 8],
    maxValue=64,
    scalingType="LOG",
    cutPara=("layers",),
    cutFunc=lambda values: values[0] - 1,
)
NESTED = nni(
    "choice",
    {"_name": "Empty"},
    {"_name": "Conv", "size": nni("choice", 1, 3), "pad": True},
    {
        "_name": "Pool",
        "how": nni("choice", {"_name": "max"}, {"_name": "lp", "p": nni("randint", 1, 4)}),
    },
)
CONDITIONAL = {
    "momentum": {"type": "category", "values": [0.0, 0.9], "when": {"optimizer": "sgd"}},
    "nesterov": {"type": "category", "values": [False, True], "when": {"momentum": [0.9]}},
    "optimizer": {"type": "category", "values": ["adam", "sgd"]},
}
SPACES = [
    [HIDDEN, LAYERS, entry("act", "CATEGORICAL_LIST", feasiblePoints=["a", "b"], length=2)],
    {"trainer": [entry("x", "FIXED", value=[1])], "encoder": [LAYERS, HIDDEN], "decoder": []},
    {"layer": NESTED, "a": nni("qlognormal", 0, 1, 0.5), "b": nni("qloguniform", 1, 99, 5)},
    {"a": nni("normal", 0, 1), "b": tune("qrandint", 1, 20, q=4), "c": nni("quniform", 2, 10, 5)},
    {"sizes": {"type": "int", "low": 1, "high": 9, "length": {"low": 0, "high": 3}}},
    CONDITIONAL,
    {"a": tune("lograndint", 1, 9), "b": {"type": "float", "low": 0.1, "high": 1, "step": 0.2}},
    {"a": {"parameters": {"b": {"distribution": "beta", "a": 2}, "c": {"value": [1]}}}},
    {"a": {"distribution": "q_log_uniform_values", "min": 1, "max": 99, "q": 8}},
]


@pytest.mark.parametrize(
    ("spec", "values"),
    [
        ({"space": "linear", "range": {"low": 1, "high": 3}}, [1, 2, 3]),
        ({"space": "choice", "categories": [True, 1, "a"]}, [True, 1, "a"]),
        ({"space": "GRID_SEARCH", "values": [[1], [2]]}, [[1], [2]]),
        (tune("randint", 1, 4), [1, 2, 3]),
        (tune("lograndint", 1, 4, base=2), [1, 2, 3]),
        (tune("qrandint", 1, 4), [1, 2, 3, 4]),
        (tune("qrandint", 1, 9, q=4), [4, 8]),
        (tune("qlograndint", 2, 8, q=2), [2, 4, 6, 8]),
        (tune("quniform", 0.1, 0.4, q=0.1), [0.1, 0.2, 0.3, 0.4]),
        (tune("QLogUniform", "1e-3", "3e-3", q="1e-3"), [0.001, 0.002, 0.003]),
        ({"type": "float", "space": "randint", "lower": 1, "upper": 3, "scale": "log"}, [1, 2]),
        ({"type": "category", "space": "choice", "categories": ["a"]}, ["a"]),
        ({"type": "int", "range": {"low": 1, "high": 2}}, [1, 2]),
        ({"space": "int", "lower": 1, "upper": 3}, [1, 2, 3]),
        ({"space": "categorical", "categories": [True, False]}, [True, False]),
        (tune("qrandint", 1, 2, q=None), [1, 2]),
        ({"type": "int", "low": 3, "high": 14, "step": 5}, [3, 8, 13]),
        ({"type": "float", "low": -0.3, "high": 0, "step": 0.1}, [-0.3, -0.2, -0.1, 0.0]),
        ({"type": "categorical", "choices": [1, "a"]}, [1, "a"]),
        (nni("randint", 2), [0, 1]),
        (nni("randint", 0.5, 2.5), [1, 2]),
        (nni("choice", {"a": 1}, None), [{"a": 1}, None]),
        (nni("randint", 1, 4), [1, 2, 3]),
        (nni("quniform", 2, 10, 5), [2.0, 5.0, 10.0]),
        (nni("quniform", 0, 10, 2.5), [0.0, 2.5, 5.0, 7.5, 10.0]),
        (nni("qloguniform", 1, 9, 5), [1.0, 5.0, 9.0]),
        ([entry("p", "INTEGER", minValue=1, maxValue=3, scalingType="LOG")], [1, 2, 3]),
        ([entry("p", "DISCRETE", feasiblePoints="2, 0.5, 'a'")], [2, 0.5, "a"]),
        ([entry("p", "CATEGORICAL", feasiblePoints=[[1], None])], [[1], None]),
        ([entry("p", "FIXED", value=7)], [7]),
    ],
)
def test_a_finite_spelling_gives_just_its_values(spec, values):
    assert list(dict.fromkeys(map(repr, draws(spec)))) == list(map(repr, values))
    grid = GridSampler("minimize", spec if isinstance(spec, list) else {"p": spec}).sample_batch()
    assert repr([sample["p"] for sample in grid]) == repr(values)


@pytest.mark.parametrize(
    ("spec", "quartiles"),
    [
        ({"space": "linear", "range": {"low": 0, "high": 1.0}}, [0.25, 0.5, 0.75]),
        (tune("uniform", 0, 4), [1, 2, 3]),
        (tune("loguniform", 1, 16), [2, 4, 8]),
        ({"space": "randn"}, [-0.674, 0, 0.674]),
        ({"space": "qrandn", "mean": 10, "sd": 3, "q": 2}, [8, 10, 12]),
        (nni("uniform", 0, 4), [1, 2, 3]),
        (nni("loguniform", 1, 16), [2, 4, 8]),
        (nni("normal", 5, 2), [3.651, 5, 6.349]),
        (nni("lognormal", 0, 1), [0.509, 1, 1.963]),
        (nni("qnormal", 0, 3, 2), [-2, 0, 2]),
        (nni("qlognormal", 0, 1, 2), [0, 1, 2]),
        ([entry("p", "DOUBLE", minValue=1, maxValue=16, scalingType="LOG")], [2, 4, 8]),
    ],
)
def test_a_range_has_the_distribution_that_it_names(spec, quartiles):
    assert np.quantile(draws(spec), [0.25, 0.5, 0.75]) == pytest.approx(quartiles, abs=0.01)


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(SPACES), st.lists(st.floats(0, 1), min_size=9, max_size=9))
def test_the_round_trip_and_snapping_agree_in_every_kind_of_space(parameters, units):
    before = copy.deepcopy(parameters)
    space = read_space(parameters)
    point = np.array(units[: len(space)])
    sample = space.decode(point)
    assert sample in space
    again = space.split(space.decode(space.encode(sample)))
    for name, value in space.split(sample).items():
        assert again[name] == (pytest.approx(value, abs=1e-6) if type(value) is float else value)
    np.testing.assert_allclose(space.snap(point[None])[0], space.encode(sample), atol=1e-9)
    assert parameters == before


def test_an_inactive_parameter_is_absent_and_repeats_nothing_in_a_grid():
    assert GridSampler("minimize", CONDITIONAL).sample_batch() == [
        {"optimizer": "adam"},
        {"optimizer": "sgd", "momentum": 0.0},
        {"optimizer": "sgd", "momentum": 0.9, "nesterov": False},
        {"optimizer": "sgd", "momentum": 0.9, "nesterov": True},
    ]


def test_a_nested_choice_holds_only_the_chosen_options_parameters():
    assert [each["layer"] for each in GridSampler("max", {"layer": NESTED}).sample_batch()] == [
        {"_name": "Empty"},
        {"_name": "Conv", "size": 1, "pad": True},
        {"_name": "Conv", "size": 3, "pad": True},
        {"_name": "Pool", "how": {"_name": "max"}},
        *({"_name": "Pool", "how": {"_name": "lp", "p": p}} for p in (1, 2, 3)),
    ]
    config = {"layer": {"_name": "Conv", "size": 5}}
    assert merged(config, {"layer": {"_name": "Empty"}}) == {"layer": {"_name": "Empty"}}


@pytest.mark.parametrize(
    "parameters",
    [
        [HIDDEN, LAYERS],
        [HIDDEN | {"cutPara": "layers", "cutFunc": "lambda x:x[0] - 1"}, LAYERS],
        [HIDDEN | {"cutFunc": "lambda v: max(2 * sum(v) // 2 - 1, 0)"}, LAYERS | {"length": 9}],
        [HIDDEN | {"cutPara": "layers - 1", "cutFunc": None}, LAYERS],
        {
            "hidden": {"type": "int", "low": 8, "high": 64, "length": "layers - 1"},
            "layers": {"type": "int", "low": 2, "high": 4},
        },
    ],
)
def test_a_list_is_as_long_as_its_parent_says(parameters):
    space = read_space(parameters)
    samples = list(map(space.decode, np.random.default_rng(0).random((30, 4))))
    assert {(each["layers"], len(each["hidden"])) for each in samples} == {(2, 1), (3, 2), (4, 3)}
    assert space.size == 57 + 57**2 + 57**3
    assert {"layers": 2, "hidden": [8, 8]} not in space


def test_the_default_search_takes_configurations_that_differ_only_where_inactive_for_one():
    study = Study(CONDITIONAL, first={"optimizer": "adam", "momentum": 0.5, "nesterov": True})
    while trial := study.ask():
        study.report(trial.id, trial.id, horizon=1)
        study.finish(trial.id)
    assert study.baseline.parameters == {"optimizer": "adam"}
    assert len({repr(trial.parameters) for trial in study.trials}) == len(study.trials) == 4


def test_huge_grids_and_long_lists_of_values_are_never_written_out():
    began = time.process_time()
    assert GridSampler("min", {f"layer{i}": NESTED for i in range(30)}).num_samples == 7**30
    assert read_space({"seed": {"type": "int", "low": 0, "high": 2**64}}).size == 2**64 + 1
    assert read_space({"p": nni("choice", *range(50_000))}).size == 50_000
    assert time.process_time() - began < 10


def test_ludwigs_dot_and_feature_names_reach_into_the_config():
    config = {"input_features": [{"name": "text", "size": 1}], "trainer": {"a": 1, "b": 2}}
    sample = {"trainer.a": 5, ".": {"trainer": {"a": 3, "b": 4}}, "text.size": 9}
    assert merged(config, sample) == {
        "input_features": [{"name": "text", "size": 9}],
        "trainer": {"a": 5, "b": 4},
    }


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"p": nni("unifrom", 0, 1)}, "p._type.*Did you mean 'uniform'"),
        ({"p": nni("quniform", 0, 1)}, r"takes \[low, high, q\]"),
        ({"p": nni("loguniform", 0, 1)}, "cannot reach zero"),
        ({"p": nni("normal", 0, 0)}, "sigma: must be above 0"),
        ({"p": nni("lognormal", 1000, 1)}, "too large"),
        ({"p": nni("randint", 3, 3)}, "holds no value"),
        ({"p": nni("choice", {"size": nni("choice", 1)})}, "_name"),
        ({"p": tune("quniform", 1, 2, q=5)}, "no multiple of 5"),
        ({"p": tune("quniform", 1, 2)}, "`q` is missing"),
        ({"p": tune("uniform", 1, 2, q=1)}, "p.q: unknown key"),
        ({"p": tune("uniform", 1, math.inf)}, "upper: expected a finite"),
        ([entry("p", "DISCRETE", feasiblePoints="open('x', 'w')")], "expected literals"),
        ([LAYERS, HIDDEN | {"cutFunc": "lambda x: open('x', 'w')"}], "never run as code"),
        ([LAYERS, HIDDEN | {"minValue": [8]}], "has 1 values, but the length is 3"),
        ([LAYERS, LAYERS], "given twice"),
        ([entry("p", "DOUBLE", minVal=1)], "Did you mean 'minValue'"),
        (CONDITIONAL | {"x": nni("choice", 1) | {"when": {"optimizer": "sdg"}}}, "'sdg' is not"),
        ({"p": nni("choice", 1) | {"when": {"p": 1}}}, "depend on each other"),
        ({"a": nni("uniform", 1, 2), "p": tune("uniform", 0, 1, length="a")}, "whole number"),
        ({"p": tune("uniform", 0, 1, length=10**9)}, "length: must be"),
    ],
)
def test_a_mistake_is_named(parameters, message):
    with pytest.raises(ConfigError, match=message):
        read_space(parameters)


@pytest.mark.parametrize("cut", [{}, {"cutFunc": "lambda x:x[0] - 1"}])
def test_a_list_may_be_cut_by_a_parameter_of_another_group(cut):
    groups = {"trainer": [HIDDEN | cut], "model": [LAYERS], "decoder": None}
    assert len(read_space(groups).decode([0.5] * 4)["trainer.hidden"]) == 2
    with pytest.raises(WrongDependedParameterError, match=r"model\.layers or decoder\.layers"):
        read_space(groups | {"decoder": [LAYERS]})


def test_an_unknown_parent_has_autogls_own_error():
    with pytest.raises(WrongDependedParameterError, match=r"Did you mean 'model\.layers'"):
        read_space({"model": [LAYERS, HIDDEN | {"cutPara": "layer"}]})
