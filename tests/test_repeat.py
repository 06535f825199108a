"""`repeat` and the race of a confirmation, on a study alone, and the doubts about a winner."""

import copy
import random
from statistics import fmean

import pytest

from lightning_hpo import ConfigError, Study
from lightning_hpo.core.ranking import ranked
from lightning_hpo.core.repeats import Repeat
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.reporting.doubts import doubts
from lightning_hpo.storage.confirmation import Candidate

LINE = {"x": {"type": "float", "low": 0, "high": 1}}
TEN = {"x": {"type": "category", "values": list(range(10))}}


def noisy(trial, noise=0.05):
    return trial.parameters["x"] + random.Random(f"{trial.parameters}{trial.seed}").gauss(0, noise)


def run(study, loss=noisy, horizon=1, workers=1, most=None, seconds=None):
    """Each worker takes a step in turn, and a step takes a second."""
    running, clock = [], 0
    while len(study.trials) != most or running:
        left = seconds and seconds - clock
        while len(running) < workers and len(study.trials) != most and (trial := study.ask(left)):
            running.append(trial)
        if not running:
            break
        clock += 1
        for trial in list(running):
            value = loss(trial) + 1 / (trial.steps + 1)
            facts = {"seconds": 1, "time_left": left and left - 1, "logged": {"size": trial.id}}
            decision = study.report(trial.id, value, horizon, **facts)
            if decision != "continue" or trial.steps == horizon:
                running.remove(trial)
                if decision != "pause":
                    study.finish(trial.id)
    return {t.parameters["x"]: len(t.runs) for t in study.trials if not t.is_repeat}


@pytest.mark.parametrize("case", range(12))
def test_the_winner_has_every_run_within_the_limits(case):
    chance = random.Random(case)
    count, workers = chance.randint(2, 5), chance.choice([1, 3])
    budget, horizon = count + chance.choice([0, 1, 4, 9]), chance.choice([1, 9])
    parts = chance.choice([{}, {"sampler": "random"}, {"sampler": "random", "assessor": "halving"}])
    study = Study(LINE, seed=case, budget=budget, repeat=count, **parts)
    run(study, horizon=horizon, workers=workers)
    winner = study.leader
    assert [each.seed for each in winner.runs] == list(range(case, case + count))
    assert winner.score == pytest.approx(fmean(each.values[-1] for each in winner.runs))
    assert study.spent <= budget + 1e-9


def test_a_time_limit_leaves_room_for_the_winners_runs():
    study = Study(LINE, sampler="random", repeat=4)
    run(study, horizon=3, seconds=60)
    assert study.leader.missing_runs == 0
    assert sum(trial.steps for trial in study.trials) <= 60


def test_poor_configurations_get_one_run_however_the_folds_differ():
    def loss(trial):
        return noisy(trial) + 100 * trial.arguments["fold"]

    study = Study(TEN, sampler="grid", repeat={"fold": [0, 2, -3, 1]})
    assert run(study, loss) == {0: 4, 1: 2, 2: 2} | dict.fromkeys(range(3, 10), 1)
    assert study.leader.parameters == {"x": 0}
    assert {trial.seed for trial in study.trials} == {None}


def test_a_lucky_first_run_does_not_win():
    table = {0: [0, 5, 6], 1: [1, 2, 1]}
    study = Study(TEN, sampler="grid", repeat=3)
    run(study, lambda t: table.get(t.parameters["x"], [9, 9, 9])[t.seed])
    assert study.leader.parameters == {"x": 1}


def test_a_run_that_diverges_or_misses_a_requirement_costs_the_win():
    study = Study(TEN, sampler="grid", repeat=3)
    run(study, lambda t: float("nan") if t.is_repeat and not t.parameters["x"] else noisy(t))
    assert study.leader.parameters == {"x": 1}
    assert "1 of its 3 runs, since trial 10" in study.trials[0].describe_missing_runs()

    study = Study(TEN, sampler="grid", repeat=2, require={"size": {"max": 9}}, num_samples=10)
    run(study)
    assert study.leader is None
    assert "in one of its runs" in study.trials[0].handicap


@pytest.mark.parametrize("cut", [3, 7, 9])
def test_a_resumed_race_ends_as_an_unbroken_one(cut):
    first, second, whole = (Study(LINE, sampler="random", budget=12, repeat=3) for _ in range(3))
    run(first, most=cut)
    second.restore(copy.deepcopy(first.trials))
    assert run(second) == run(whole)


def test_a_confirmation_drops_only_who_is_clearly_out_and_never_the_baseline():
    def confirmed(loss):
        repeat = Repeat(6, first_seed=0, is_confirmation=True)
        study = Study(TEN, sampler="grid", num_samples=4, repeat=repeat, start_with=[{"x": 9}])
        return run(study, loss)

    assert confirmed(lambda t: noisy(t) - (t.parameters["x"] == 1)) == {9: 6, 0: 6, 1: 6, 2: 2}
    assert set(confirmed(lambda t: t.parameters["x"]).values()) == {2}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"repeat": 0}, "from 1 to"),
        ({"repeat": [1, 2]}, "repeat"),
        ({"repeat": {"fold": 3}}, "lists of one length"),
        ({"repeat": {"fold": [0], "part": [0, 1]}}, "lists of one length"),
        ({"repeat": {"x": [0, 1]}}, "x is tuned"),
        ({"repeat": 5, "budget": 4}, "takes 5 runs"),
        ({"repeat": 2, "goal": ["minimize", "maximize"]}, "one metric"),
    ],
)
def test_a_mistake_in_repeat_is_found_at_once(options, words):
    with pytest.raises(ConfigError, match=words):
        Study(LINE, **options)


def test_a_gain_is_paired_and_positive_where_better():
    own, tuned = Candidate(0, [10, 20, 30], "maximize"), Candidate(1, [11, 23, None], "maximize")
    assert tuned.gain_over(own) == (2, pytest.approx(1), 2)
    assert own.score == (20, pytest.approx(10 / 3**0.5), 3)


def trials_of(*curves):
    trials = [Trial(index, {}, "maximize", State.COMPLETED) for index in range(len(curves))]
    for trial, curve in zip(trials, curves, strict=True):
        for value in curve:
            trial.record(value)
    return trials


WOBBLY = [0.5, 0.6, 0.63, 0.62, 0.64, 0.63, 0.64, 0.62, 0.63, 0.64]


@pytest.mark.parametrize(
    ("curves", "kinds"),
    [
        ([[0.675], [0.675], [0.6]], ["tie"]),
        ([[0.676], [0.675]], []),
        ([WOBBLY, [value - 0.005 for value in WOBBLY]], ["tie"]),
        ([WOBBLY, [value - 0.2 for value in WOBBLY]], []),
        ([[*WOBBLY[:5], 0.75, *WOBBLY[5:]], WOBBLY], ["spike"]),
        ([[1 - 0.01 * (step - 6) ** 2 for step in range(20)]], []),
        ([[*WOBBLY, 0.75]], []),
        ([[*WOBBLY, 0.751, 0.75]], []),
    ],
)
def test_ties_and_spikes(curves, kinds):
    assert [doubt.kind for doubt in doubts(ranked(trials_of(*curves)))] == kinds


def test_a_tie_takes_in_the_smooth_trials_between():
    trials = trials_of(
        WOBBLY, [0.636 + step / 1e5 for step in range(10)], [v - 0.01 for v in WOBBLY]
    )
    assert doubts(ranked(trials))[0].finding == "Trials 0, 1 and 2 cannot be told apart"


def test_a_confirmation_holds_until_a_new_trial_leads():
    trials = trials_of([3], [2], [1], [2.5])
    trials[0].confirmed_place, trials[1].confirmed_place = 1, 0
    assert [trial.id for trial in ranked(trials)] == [1, 0, 3, 2]
    trials[2].record(4)
    assert [trial.id for trial in ranked(trials)] == [2, 0, 3, 1]
