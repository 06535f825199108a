"""Optuna's samplers, plugged in."""

from __future__ import annotations

import logging
import sys

import optuna
import pytest

from lightning_hpo import ConfigError, Study
from lightning_hpo.samplers import OptunaSampler, TPESampler

LINE = {"x": {"type": "float", "low": 0, "high": 1}}


def run(study, score=lambda values: values["x"]):
    while trial := study.ask():
        study.report(trial.id, score(trial.parameters))
        study.finish(trial.id)
    return [trial.parameters for trial in study.trials]


def test_a_study_takes_an_object_and_it_proposes_as_in_optuna():
    own = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=1), direction="maximize")
    own.optimize(lambda trial: trial.suggest_float("x", 0, 1), 15)
    study = Study(LINE, "maximize", sampler=optuna.samplers.TPESampler(seed=1), num_samples=15)
    assert [each["x"] for each in run(study)] == pytest.approx([t.value for t in own.trials])


@pytest.mark.parametrize(
    "kind", ["nsgaiisampler", "optuna.samplers.NSGAIISampler", optuna.samplers.NSGAIISampler]
)
def test_a_class_gets_its_options_and_several_goals(kind):
    sampler = OptunaSampler(["min", "max"], LINE, 12, sampler=kind, population_size=4)
    study = Study(LINE, sampler=sampler)
    run(study, lambda values: (values["x"], values["x"]))
    assert len(study.front) == 12


def test_an_evolution_goes_on_after_resuming():
    plane = {"y": LINE["x"], **LINE}

    def study(count):
        options = {"sampler": "NSGAIISampler", "population_size": 4}
        return Study(plane, sampler=OptunaSampler("min", plane, count, **options))

    before = study(12)
    earlier = {each["x"] for each in run(before)}
    (after := study(18)).restore(before.trials)
    assert earlier & {each["x"] for each in run(after)[12:]}


def test_an_exhaustive_sampler_ends_the_sweep():
    parameters = {"kind": {"type": "category", "values": ["a", "b", "c"]}, **LINE}
    grid = optuna.samplers.GridSampler({"kind": ["a", "c"], "x": [0.25, 0.5]}, seed=0)
    samples = run(Study(parameters, sampler=grid))
    assert sorted(tuple(each.values()) for each in samples) == [
        (kind, x) for kind in "ac" for x in (0.25, 0.5)
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": "NSGA2Sampler"}, "Did you mean 'NSGAIISampler'"),
        ({"sampler": "nowhere.Sampler"}, "cannot be imported"),
        ({"sampler": "pathlib.Path"}, "not one of Optuna's samplers"),
        ({"n_startup_trial": 3}, "Did you mean 'n_startup_trials'"),
        ({"sampler": "NSGAIISampler", "population_size": 1}, "NSGAIISampler refused"),
        ({"sampler": optuna.samplers.RandomSampler(), "bias": 1}, "has its options already"),
    ],
)
def test_mistakes_are_named_at_once(options, message):
    with pytest.raises(ConfigError, match=message):
        OptunaSampler("minimize", LINE, **options)


def test_only_the_plug_in_needs_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(ConfigError, match=r"\[optuna\]"):
        OptunaSampler("minimize", LINE)
    assert len(run(Study(LINE, sampler=TPESampler("minimize", LINE, 12)))) == 12


def test_it_is_quiet_and_leaves_the_log_level(monkeypatch, recwarn):
    logger, records = logging.getLogger("optuna"), []
    monkeypatch.setattr(logger.handlers[0], "emit", records.append)
    level, parameters = logger.level, {"kind": {"type": "category", "values": [1, 2]}, **LINE}
    run(Study(parameters, sampler=OptunaSampler("minimize", parameters, 4, sampler="QMCSampler")))
    assert (records, recwarn.list, logger.level) == ([], [], level)
