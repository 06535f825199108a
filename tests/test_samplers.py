"""The contract of every sampler."""

from __future__ import annotations

import copy
import math
import subprocess
import sys

import numpy as np
import pytest

from lightning_hpo import ConfigError, Study
from lightning_hpo.core.checks import accepted_options
from lightning_hpo.samplers import sampler_registry
from lightning_hpo.samplers.learning import LearningSampler
from lightning_hpo.space import read_space

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

PARAMETERS = {
    "model.lr": {"type": "float", "low": 1e-4, "high": 1, "scale": "log", "steps": 3},
    "depth": {"type": "int", "low": 1, "high": 2},
    "head": {"type": "category", "values": [None, [8, 4], {"width": 2}]},
}
COUNT = 18  # the size of its grid, and past every opening
UNIT = {"type": "float", "low": 0, "high": 1, "steps": COUNT}
RANGE = {"minValue": 8, "maxValue": 64, "scalingType": "LOG", "steps": 2}
CUT = {"length": 3, "cutPara": ["layers"], "cutFunc": lambda values: values[0] - 1}
SPACES = {
    "ludwig": {
        **PARAMETERS,
        "width": {"space": "qlograndint", "lower": 8, "upper": 64, "q": 8},
        "shift": {"space": "randn", "steps": 2},
        "decay": {**UNIT, "when": {"depth": 2}},
        "flag": {"space": "choice", "categories": [True, 1, "1"]},
        "sizes": {"type": "int", "low": 1, "high": 3, "length": {"low": 0, "high": 2}},
        "fixed": {"type": "float", "low": 2, "high": 2},
    },
    "autogl": {
        "trainer": [
            {"parameterName": "lr", "type": "DOUBLE", **RANGE},
            {"parameterName": "epochs", "type": "FIXED", "value": [5]},
        ],
        "encoder": [
            {"parameterName": "layers", "type": "DISCRETE", "feasiblePoints": "2,3,4"},
            {"parameterName": "hidden", "type": "NUMERICAL_LIST", "numericalType": "INTEGER"}
            | RANGE
            | CUT,
            {"parameterName": "act", "type": "CATEGORICAL_LIST", "feasiblePoints": ["a", "b"]}
            | CUT,
        ],
    },
    "nni": {
        "rate": {"_type": "qloguniform", "_value": [2, 10, 5]},
        "gain": {"_type": "qlognormal", "_value": [0, 1, 2]},
        "layer": {
            "_type": "choice",
            "_value": [
                {"_name": "Empty"},
                {"_name": "Conv", "size": {"_type": "randint", "_value": [1, 6]}, "bias": True},
            ],
        },
    },
    "one number": {"x": UNIT},
    "only categories": {name: {"type": "category", "values": [1, 2, 3]} for name in "abc"},
    "any seed": {"seed": {"type": "int", "low": 0, "high": 2**40, "steps": COUNT}},
}
LEARNERS = sorted(n for n, kind in sampler_registry.items() if issubclass(kind, LearningSampler))
learners = pytest.mark.parametrize("name", LEARNERS)


@pytest.fixture(params=sorted(sampler_registry))
def name(request):
    return request.param


@pytest.fixture
def make(name):
    def make(goal="minimize", parameters=PARAMETERS, **given):
        kind, options = sampler_registry[name], {"num_samples": COUNT, "seed": 3} | given
        if name == "autone":  # few enough to get to the whole data
            options["sub_evals"] = 3
        return kind(
            goal, parameters, **{k: options[k] for k in options if k in accepted_options(kind)}
        )

    return make


def rate(sample):
    return sample["model.lr"]


def drain(sampler, score=rate, most=COUNT + 9):
    samples = []
    while not sampler.finished() and len(samples) < most:
        samples.append(sampler.sample())
        sampler.update(samples[-1], score(samples[-1]))
    return samples


def run(study, most=math.inf):
    while len(study.trials) < most and (trial := study.ask()):
        study.report(trial.id, rate(trial.parameters), horizon=1)
        study.finish(trial.id, error="too deep" if trial.id == 4 else None)
    return [(trial.parameters, trial.fraction) for trial in study.trials]


def test_it_runs_out(make):
    sampler = make()
    samples = drain(sampler)
    assert len(samples) == COUNT
    assert {type(sample["depth"]) for sample in samples} == {int}
    for draw in (sampler.sample, sampler.sample_batch):
        with pytest.raises(IndexError):
            draw()


@pytest.mark.parametrize("kind", SPACES)
def test_every_kind_of_parameter_with_results_out_of_order(make, kind):
    space, sampler = read_space(SPACES[kind]), make(parameters=SPACES[kind], num_samples=28)
    waiting = []
    for _ in range(7):
        if not sampler.finished():
            waiting += sampler.sample_batch(4)
        assert all(sample in space for sample in waiting)
        assert all(sample == space.build(space.split(sample)) for sample in waiting)
        sampler.update_batch((sample, space.encode(sample).sum()) for sample in waiting[:0:-1])
        del waiting[1:]


def test_the_seed_decides_and_may_come_late(make, name):
    late = make(seed=None)
    late.seed = 3
    samples = drain(make())
    assert drain(late) == samples
    assert (drain(make(seed=4), most=2) == samples[:2]) == (name == "grid")


def test_maximising_mirrors_minimising(make):
    assert drain(make("maximize"), lambda sample: -rate(sample)) == drain(make())


def test_several_goals_are_taken_or_refused(make, name):
    if not sampler_registry[name].takes_several_metrics:
        with pytest.raises(ConfigError, match="follows one metric"):
            make(["min", "max"])
        return
    sampler = make(["min", "max"])
    sampler.failed(sampler.sample())
    sampler.update(sampler.sample(), (1.0, None))
    samples = drain(sampler, lambda sample: (rate(sample), rate(sample) / sample["depth"]))
    assert len(samples) == COUNT - 2


def test_batches_need_no_scores_and_the_last_is_short(make):
    sampler = make()
    assert [len(sampler.sample_batch(7)) for _ in range(3)] == [7, 7, 4]
    assert sampler.finished()


@pytest.mark.parametrize(
    "scores", [[math.nan], [0.0], [1, math.inf, -1e300, math.nan, 1e300, -math.inf, 2]], ids=str
)
def test_any_score_is_taken(make, scores):
    endless = iter(scores * COUNT)
    samples = drain(make(), lambda sample: next(endless))
    assert [sample in read_space(PARAMETERS) for sample in samples] == [True] * COUNT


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
def test_skipping_goes_to_a_position_wherever_the_sampler_was(make, name, already):
    sampler = make()
    for _ in range(already):
        sampler.sample()
    for _ in range(2):
        sampler.skip(3 + 6 * (name == "autone"))  # it counts its trials on fractions too
    rest = sampler.sample_batch(COUNT)
    assert len(rest) == COUNT - 3
    assert name in ("autone", "optuna") or rest == make().sample_batch(COUNT)[3:]


@pytest.mark.parametrize("cut", [3, 13])
def test_a_restored_study_goes_on_as_if_never_cut_off(make, name, cut):
    before, after = (Study(PARAMETERS, sampler=make()) for _ in range(2))
    run(before, cut)
    before.requeue(before.ask().id, 0)
    after.restore(copy.deepcopy(before.trials))
    whole, resumed = run(before), run(after)
    assert len(resumed) == len(whole)
    if name == "optuna":  # its generator is not saved
        assert len(set(map(repr, resumed))) == COUNT
    else:
        assert resumed == whole


def test_a_range_of_one_value(make):
    assert make(parameters={"x": {"type": "float", "low": 2, "high": 2}}).sample() == {"x": 2}


def test_an_unknown_goal_is_refused(make):
    with pytest.raises(ConfigError, match="goal"):
        make("best")


@learners
def test_a_finite_space_is_used_up_without_repeats(make):
    parameters = {
        "kind": {"type": "category", "values": ["a", "b"]},
        "n": {"type": "int", "low": 1, "high": 15, "when": {"kind": "b"}},
    }
    samples = drain(make(parameters=parameters, num_samples=None), lambda each: each.get("n", 0))
    assert sorted(sample.get("n", 0) for sample in samples) == list(range(16))


@learners
def test_it_learns_from_results_that_it_did_not_propose(make):
    sampler = make(parameters={"x": UNIT})
    sampler.update({"x": 7}, 0.0)
    given = sorted(np.random.default_rng(0).random(24).tolist(), key=lambda x: -abs(x - 0.8))
    sampler.update_batch(({"x": x}, abs(x - 0.8)) for x in given)
    assert np.median([each["x"] for each in sampler.sample_batch(7)]) == pytest.approx(0.8, abs=0.2)


@learners
def test_a_revised_trial_is_not_left_pending(make):
    study = Study({"x": UNIT}, sampler=make(parameters={"x": UNIT}))
    trial = study.ask()
    study.revise(trial.id, {"x": 0.25})
    study.report(trial.id, 1.0)
    study.finish(trial.id)
    history = study.sampler.history_at(trial.fraction)
    assert history.points.tolist() + history.pending.tolist() == [[0.25]]


def test_heavy_libraries_are_imported_late():
    code = "import sys, lightning_hpo.samplers; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"scipy", "optuna", "cmaes", "torch"} & set(modules)
