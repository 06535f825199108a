"""`start_with`, constraints, requirements and changes of the space, on a study alone."""

import copy

import pytest

from lightning_hpo import ConfigError, GridSampler, RandomSampler, Study, TPESampler
from lightning_hpo.space import read_space
from lightning_hpo.space.constraints import Constraints
from lightning_hpo.study.changes import first_looks, left_outside

HEADS = {"type": "category", "values": [4, 8]}
ATTENTION = {"model.width": {"type": "int", "low": 32, "high": 256}, "model.heads": HEADS}
DIVISIBLE = ["model.width % heads == 0"]


def line(low, high):
    return {"x": {"type": "float", "low": low, "high": high}}


def options(*values):
    return {"x": {"type": "category", "values": list(values)}}


def run(study, loss=lambda p: 0.0, horizon=1, most=None, logged=lambda p: None):
    while len(study.trials) != most and (trial := study.ask()):
        decision = "continue"
        while decision == "continue" and trial.steps < horizon:
            value = loss(trial.parameters) + 1 / (trial.steps + 1)
            decision = study.report(trial.id, value, horizon, logged=logged(trial.parameters))
        if decision != "pause":
            study.finish(trial.id)
    return [trial.parameters for trial in study.trials]


SAMPLERS = {
    "default": lambda: None,
    "random": lambda: RandomSampler("minimize", ATTENTION, 12),
    "tpe": lambda: TPESampler("minimize", ATTENTION, 12),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_what_breaks_a_constraint_is_neither_trained_nor_counted(name):
    limit = 12 if name == "default" else None
    study = Study(ATTENTION, sampler=SAMPLERS[name](), num_samples=limit, constraints=DIVISIBLE)
    tried = run(study, lambda p: p["model.width"])
    assert len(tried) == 12
    assert all(p["model.width"] % p["model.heads"] == 0 for p in tried)


@pytest.mark.parametrize("sampler", [None, "grid"])
def test_a_finite_space_ends_with_its_valid_configurations(sampler):
    study = Study(options(*range(10)), sampler=sampler, constraints=[lambda p: p["x"] % 3 == 0])
    assert sorted(p["x"] for p in run(study)) == [0, 3, 6, 9]


@pytest.mark.parametrize("kind", [GridSampler, lambda *given: RandomSampler(*given, 9)])
@pytest.mark.parametrize("cut", [1, 2, 5])
def test_a_resumed_study_tries_what_an_unbroken_one_does(kind, cut):
    def study():
        given = {"start_with": [{"x": 12}, {"x": 2}], "constraints": ["x % 2 == 0"]}
        return Study(space, sampler=kind("minimize", space), **given)

    space = options(*range(20))
    first, second = study(), study()
    run(first, most=cut)
    second.restore(copy.deepcopy(first.trials))
    assert run(second) == run(study())
    assert second.baseline.parameters == {"x": 12}


@pytest.mark.parametrize(
    ("constraint", "words"),
    [
        ("widht % heads == 0", "not a parameter"),
        ("width % heads", "true or false"),
        ("width = 3", "cannot be read"),
        ("width > 300", "no configuration in the space"),
        ("width < 'a'", "fails with"),
        ("print(width) == 1", "may call only"),
        ("width.real > 1", "not a parameter"),
        ("[x for x in [1]] == [1]", "may hold only"),
        (3, "not an expression"),
        (lambda p: p["depth"] > 1, "KeyError"),
    ],
)
def test_a_mistake_in_a_constraint_is_found_at_once(constraint, words):
    with pytest.raises(ConfigError, match=words):
        Study(ATTENTION, constraints=[constraint])


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"width": 64}, "not among the parameters"),
        ({"model.heads": 5}, "not one of"),
        ({"model.width": "wide"}, "expected a number"),
        ({"model.width": 33, "model.heads": 4}, "breaks the constraint"),
        ("model.width", "expected a list"),
    ],
)
def test_a_mistake_in_start_with_is_found_at_once(entry, words):
    with pytest.raises(ConfigError, match=words):
        Study(ATTENTION, start_with=[entry], constraints=DIVISIBLE)


def test_start_with_follows_the_baseline_and_takes_its_other_values():
    own = {"model.width": 64, "model.heads": 8}
    study = Study(ATTENTION, budget=4, first=own, start_with=[{"model.width": 40}, own])
    tried = run(study, horizon=9)
    assert tried[:2] == [own, own | {"model.width": 40}]
    assert own not in tried[2:]
    assert study.baseline.id == 0


def test_a_requirement_decides_who_wins_and_who_trains_on():
    study = Study(line(0, 1), budget=8, require={"latency": {"max": 5}})
    run(study, lambda p: -p["x"], horizon=27, logged=lambda p: {"latency": 10 * p["x"]})
    assert 0.4 < study.leader.parameters["x"] <= 0.5
    assert study.leader.steps == 27
    missing = [trial for trial in study.trials if trial.parameters["x"] > 0.5]
    assert missing
    assert all(trial.steps < 27 and "at most 5" in trial.handicap for trial in missing)


def test_a_running_study_goes_on_in_a_wider_space():
    study = Study(line(0, 1), budget=12)
    run(study, lambda p: (p["x"] - 2) ** 2, horizon=9, most=8)
    running = study.ask()
    study.change_space(line(0, 3))
    study.requeue(running.id, 0)
    run(study, lambda p: (p["x"] - 2) ** 2, horizon=9)
    assert study.leader.parameters["x"] == pytest.approx(2, abs=0.25)
    assert study.spent <= 12


def test_only_a_value_that_a_space_has_lost_excludes_a_trial():
    study = Study(line(0, 1), num_samples=3, start_with=[{"x": -1}, {"x": 0.2}, {"x": 0.8}])
    run(study)
    wide, narrow = read_space(line(0, 1)), read_space(line(0.5, 1))
    assert left_outside(study.trials, narrow, [wide], Constraints(None, narrow)) == [1]
    assert left_outside(study.trials, wide, [wide, narrow], Constraints(None, wide)) == []
    assert left_outside(study.trials, wide, [wide], Constraints("x < 0.5", wide)) == [2]


def test_first_looks_go_where_the_space_has_grown():
    old = read_space(line(0, 1) | {"k": HEADS})
    new = read_space(line(0, 3) | {"k": {"type": "category", "values": [4, 16]}})
    looks = first_looks({"x": 0.9, "k": 4}, old, new, Constraints(None, new))
    assert looks == [{"x": pytest.approx(2, abs=0.02), "k": 4}, {"x": 0.9, "k": 16}]
