"""Study's interface, one event at a time."""

from __future__ import annotations

import copy
import math
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_hpo import (
    Assessor,
    BayesSampler,
    ConfigError,
    GridSampler,
    HalvingAssessor,
    HyperoptSampler,
    RandomSampler,
    Study,
)
from lightning_hpo.core.trial import Decision, Plan, Schedule, State
from lightning_hpo.search.rungs import place_rungs
from lightning_hpo.search.settings import SearchSettings
from lightning_hpo.study.parts import never_finishes

LINE = {"x": {"type": "float", "low": 0, "high": 1}}
DOZEN = {"x": {"type": "int", "low": 1, "high": 12}}
HORIZON = 9


def train(study, trial):
    while trial.steps < HORIZON:
        value = trial.parameters["x"] + 1 / (trial.steps + 1)
        if study.report(trial.id, value, HORIZON) != "continue":
            return
    study.finish(trial.id)


def run(study, stays=1000):
    for _ in range(stays):
        if (trial := study.ask()) is None:
            break
        train(study, trial)
    return study


class Counting(HyperoptSampler):
    """A user's own sampler, with a space that only it can read."""

    def __init__(self):
        super().__init__("minimize", {"x": "1, 2, 3 and so on"})
        self.count, self.heard = 0, []

    def sample(self):
        self.count += 1
        return {"x": self.count}

    def update(self, sampled_parameters, metric_score):
        self.heard.append(sampled_parameters["x"])

    def finished(self):
        return self.count == 12


events = st.tuples(
    st.sampled_from(["ask"] * 3 + ["report"] * 8 + ["finish", "fail", "cut", "lose", "restore"]),
    st.integers(0, 7),
    st.sampled_from([0.0, 1.0, math.nan, -math.inf, 1e308, -1e308]) | st.floats(-5, 5),
    st.booleans(),
    st.sampled_from([0.0, 0.0, 0.01, 20.0]),
)


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    st.lists(events, min_size=30, max_size=120),
    st.sampled_from([None, "halving", "medianstop"]),
    st.lists(st.sampled_from([None, 1, 2, 9, 30]), min_size=1, max_size=2),
    st.sampled_from([None, 4, 50]),
)
def test_any_order_of_events(script, assessor, horizons, budget):
    def make():
        return Study(DOZEN, assessor=assessor, budget=budget, first={"x": 5})

    def play():
        study, running, decisions = make(), [], []
        for kind, pick, value, can_pause, overhead in script:
            trial = running[pick % len(running)] if running else None
            if kind == "ask" or trial is None:
                if new := study.ask():
                    assert all(new is not each for each in running)
                    running.append(new)
            elif kind == "report":
                horizon = horizons[trial.id % len(horizons)]
                decision = study.report(
                    trial.id, value, horizon, can_pause=can_pause, seconds=1, overhead=overhead
                )
                decisions.append(decision)
                assert decision != "pause" or (can_pause and study.pauses)
                assert decision == "stop" or math.isfinite(value)
                if decision == "continue" and trial.steps == horizon:
                    study.finish(trial.id)
            elif kind in ("finish", "fail"):
                study.finish(trial.id, error="broken" if kind == "fail" else None)
            elif kind == "cut":
                study.requeue(trial.id, pick)
            elif kind == "lose":
                study.restart(trial.id, 0)
            else:
                for each in running:
                    study.requeue(each.id, each.steps)
                trials, study = copy.deepcopy(study.trials), make()
                study.restore(trials)
            running = [each for each in running if each.state is State.RUNNING]
            check_consistent(study, running)
        return decisions, [(trial.parameters, trial.state) for trial in study.trials]

    assert play() == play()


def check_consistent(study, running):
    trials = study.trials
    assert {t.id for t in trials if t.state is State.RUNNING} == {t.id for t in running}
    assert len({trial.parameters["x"] for trial in trials}) == len(trials)
    scores = [t.score for t in trials if t.score is not None and t.state is not State.FAILED]
    assert (study.leader.score if study.leader else None) == min(scores, default=None)
    assert all(trial.state is State.PAUSED for trial in study.resumable())


@pytest.mark.parametrize("assessor", [None, "halving"])
@pytest.mark.parametrize("reused", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: BayesSampler("minimize", DOZEN, 12),
        lambda: RandomSampler("minimize", LINE, 12),
        lambda: GridSampler("minimize", DOZEN),
        Counting,
    ],
    ids=["bayes", "random", "grid", "own"],
)
def test_a_restored_study_runs_each_sample_once(make, reused, assessor):
    sampler = make()
    before = run(Study(sampler.parameters, sampler=sampler, assessor=assessor), stays=5)
    sampler = sampler if reused else make()
    after = Study(sampler.parameters, sampler=sampler, assessor=assessor)
    after.restore(copy.deepcopy(before.trials))
    assert after.spent == pytest.approx(before.spent)
    assert after.leader == before.leader
    values = [trial.parameters["x"] for trial in run(after).trials]
    assert len(values) == len(set(values)) == 12
    assert after.leader.state is State.COMPLETED
    if isinstance(sampler, Counting):
        assert sorted(sampler.heard) == list(range(1, 13))


def test_a_trial_that_was_cut_off_goes_on_first():
    study = run(Study(LINE), stays=3)
    trial = study.ask()
    train(study, trial)
    study.requeue(trial.id, 0)
    assert study.ask() is trial
    assert (trial.values, trial.lost_steps) == ([], 1)


def test_a_failed_leader_gives_way():
    study = Study(LINE, "maximize")
    first, second = study.ask(), study.ask()
    study.report(first.id, 0.9, HORIZON)
    study.report(second.id, 0.5, HORIZON)
    study.finish(first.id, error="broken")
    assert study.leader is second


def test_a_revised_configuration_is_not_proposed_again():
    study = Study(DOZEN)
    trial = study.ask()
    used = trial.parameters["x"] % 12 + 1
    study.revise(trial.id, {"x": used})
    assert [each.parameters["x"] for each in run(study).trials].count(used) == 1


def test_a_configuration_outside_the_space_is_not_run():
    study = Study(LINE, first={"x": 7})
    assert study.ask().parameters["x"] <= 1
    assert study.baseline is None


def test_nothing_starts_once_the_time_is_up():
    assert Study(LINE).ask(time_left=0) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": "bays"}, "Did you mean 'bayes'"),
        ({"assessor": "halfing"}, "Did you mean 'halving'"),
        ({"budget": 0.5}, "budget: must be at least 1"),
        ({"num_samples": 0}, "num_samples: must be at least 1"),
        ({"goal": "maximize", "sampler": RandomSampler("minimize", LINE)}, "disagree"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        Study(LINE, **options)


def test_bad_calls_are_refused():
    study = run(Study(LINE), stays=1)
    with pytest.raises(ValueError, match="no trial -1"):
        study.report(-1, 0.5)
    with pytest.raises(ValueError, match="horizon"):
        study.report(0, 0.5, horizon=0)
    with pytest.raises(ValueError, match="no trials yet"):
        study.restore([])


@pytest.mark.parametrize(
    ("plan", "start_cost", "steps"),
    [
        (Plan(1), 0.25, [1]),
        (Plan(50), 0.25, [1, 4, 14, 35, 50]),
        (Plan(50, earliest=20), 0.25, [20, 35, 50]),
        (Plan(50, schedule=Schedule(drop=0.75)), 0.25, [1, 4, 14, 40, 50]),
        (Plan(50), 10, [10, 35, 50]),
        (Plan(40, reports_per_epoch=4), 0.25, [1, 4, 12, 28, 40]),
    ],
)
def test_rungs(plan, start_cost, steps):
    assert [
        plan.step_at(fraction) for fraction in place_rungs(plan, start_cost, SearchSettings())
    ] == steps


def test_halving_without_a_study_stops_the_runs_that_trail():
    assessor, verdicts = HalvingAssessor("maximize"), []
    for index, value in enumerate([0.5, 0.6, 0.4, 0.7, 0.3]):
        assessor.trial_plan(index, HORIZON)
        verdicts.append(bool(assessor.assess_trial(index, [value])))
        explanation = assessor.explain(index)
        assessor.trial_end(index, verdicts[-1])
    assert verdicts == [True, True, False, True, False]
    assert "ranks 5 of 5" in explanation


def test_a_lone_run_on_the_upper_rungs_does_not_get_the_worst_trial_promoted():
    space = {
        "x": {"type": "float", "low": 0, "high": 1},
        "y": {"type": "float", "low": 0, "high": 1},
    }
    for seed in range(5):
        study = Study(space, seed=seed, first={"x": 0.4, "y": 0.4})
        own = study.ask()
        for step in range(1, 21):
            study.report(own.id, 0.4 + 1 / step, horizon=25)
        while not (trial := study.ask()).steps:
            if study.report(trial.id, 1 + trial.parameters["x"], horizon=25) == "continue":
                break
        assert trial.parameters["x"] < 0.5


class StopsAfterThree(Assessor):
    def __init__(self):
        self.ended = 0

    def assess_trial(self, trial_job_id, trial_history):
        return Decision.STOP if self.ended >= 3 else Decision.CONTINUE

    def trial_end(self, trial_job_id, success):
        self.ended += 1


def test_each_study_has_its_own_record_of_a_shared_assessor():
    assessor = StopsAfterThree()
    for goal in ("minimize", "maximize", "minimize"):
        study = run(Study(LINE, goal, assessor=assessor, num_samples=5))
        assert [trial.steps for trial in study.trials] == [HORIZON] * 3 + [1] * 2
    assert assessor.ended == 5


def test_an_assessor_that_cannot_be_copied_serves_one_study():
    assessor = StopsAfterThree()
    assessor.lock = threading.Lock()
    Study(LINE, assessor=assessor)
    with pytest.raises(ConfigError, match="Make a new one"):
        Study(LINE, assessor=assessor)


def test_samplers_that_need_a_limit_are_known():
    class Endless(Counting):
        def finished(self):
            return False

    endless = [None, Endless(), RandomSampler("minimize", LINE, None)]
    finite = [Counting(), RandomSampler("minimize", LINE, 3), GridSampler("minimize", DOZEN)]
    assert list(map(never_finishes, endless + finite)) == [True] * 3 + [False] * 3


@pytest.mark.parametrize("horizon", [20.0, np.int64(20), np.float32(20), np.array(20)])
def test_any_whole_number_is_a_horizon(horizon):
    study = Study(LINE)
    study.report(study.ask().id, np.float32(0.5), horizon)
    assert repr((study.trials[0].horizon, study.trials[0].values)) == "(20, [0.5])"


odd = st.sampled_from(
    [None, True, "3", "x", b"1", 1j, [], [1.0], [[1, 2]], {}, {"a": 1}, 10**400, -1, 0, object()]
) | st.one_of(
    st.floats(),
    st.integers(),
    st.floats(width=32).map(np.float32),
    st.integers(0, 40).map(np.int64),
    st.lists(st.floats(), max_size=2).map(np.array),
)
REPORT_KEYS = [
    "trial_id",
    "value",
    "horizon",
    "earliest",
    "reports_per_epoch",
    "seconds",
    "overhead",
    "time_left",
]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from([*REPORT_KEYS, "score", "steps"]), odd), max_size=8))
def test_odd_values_are_taken_or_refused_and_the_study_goes_on(calls):
    study = Study(LINE, num_samples=10)
    for key, value in calls:
        if (trial := study.ask()) is None:
            break
        before = copy.deepcopy(trial)
        try:
            if key == "score":
                study.finish(trial.id, score=value)
            elif key == "steps":
                study.restart(trial.id, value)
            else:
                study.report(**{"trial_id": trial.id, "value": 1, "horizon": HORIZON, key: value})
        except ValueError:
            assert trial == before
        if trial.state is State.RUNNING:
            train(study, trial)
    for trial in run(study).trials:
        assert {type(value) for value in trial.values} <= {float}
        assert type(trial.horizon) in (int, type(None))
    assert math.isfinite(study.spent)


def test_a_score_at_the_end_overrides_the_curve():
    study = Study(LINE, sampler="bayes")
    first, second = study.ask(), study.ask()
    study.report(first.id, 1, HORIZON)
    study.report(second.id, 2, HORIZON)
    study.finish(first.id, score=3)
    assert (first.score, study.leader) == (3, first)  # the other has yet to earn its score
    assert study.sampler.history.losses.tolist() == [[3]]
    study.finish(second.id, score=2.5)
    assert study.leader is second
