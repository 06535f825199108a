"""A range with `limits` moves outwards when the best lies at or beyond its edge."""

import math

import pytest

from lightning_hpo import Study, tune
from lightning_hpo.core.trial import Trial
from lightning_hpo.sweep.widening import widened

RATE = {"type": "float", "low": 1e-5, "high": 1e-3, "scale": "log", "limits": [1e-8, 0.5]}
DEPTH = {"type": "int", "low": 4, "high": 8, "limits": [1, 9]}
IDLE = {"type": "float", "low": 0.2, "high": 0.4, "limits": [0, 0.8]}


def after_search(parameters, loss, seed=0):
    study = Study(parameters, "minimize", seed=seed, budget=40)
    while (trial := study.ask()) is not None:
        study.report(trial.id, loss(**trial.parameters), horizon=1)
        study.finish(trial.id)
        if wider := widened(parameters, study.trials):
            study.change_space(parameters := wider)
    return parameters, study.leader.parameters


@pytest.mark.parametrize("seed", range(3))
def test_a_rate_far_outside_its_range_is_found(seed):
    space = {"lr": RATE, "idle": IDLE}
    space, best = after_search(space, lambda lr, idle: math.log10(lr / 0.05) ** 2, seed)
    assert 0.025 < best["lr"] < 0.1
    assert (space["lr"]["low"], space["lr"]["high"] <= 0.5) == (1e-5, True)


def test_scouts_move_a_range_before_many_trials_have_trained():
    study = Study({"lr": RATE}, "minimize", budget=10)
    while not widened({"lr": RATE}, study.trials):
        trial = study.ask()
        loss = -math.log(trial.parameters["lr"])
        if trial.scout_share:
            study.report_look(trial.id, loss + 1)
            continue
        while study.report(trial.id, loss, horizon=2, can_scout=True) == "continue":
            if trial.steps == 2:
                study.finish(trial.id)
                break
    assert sum(trial.steps > 0 for trial in study.trials) <= 3


def test_a_range_stays_within_its_limits_and_whole():
    assert after_search({"depth": DEPTH, "x": RATE}, lambda depth, x: -depth)[1]["depth"] == 9
    assert after_search({"depth": DEPTH, "x": RATE}, lambda depth, x: depth)[1]["depth"] == 1


def test_a_range_that_holds_the_best_or_has_no_limits_stays():
    assert after_search({"lr": RATE}, lambda lr: math.log10(lr / 1e-4) ** 2)[0] == {"lr": RATE}
    fixed = {"lr": {key: value for key, value in RATE.items() if key != "limits"}}
    assert after_search(fixed, lambda lr: -lr)[0] == fixed


def test_a_sweep_moves_its_range_and_keeps_it_when_it_resumes(capsys):
    def sweep(budget, **changes):
        keys = {"executor": "serial", "gpus": -1, "resume": True, "earlier_values": {"idle": 0.3}}
        return tune(lambda values: -values["lr"], {"lr": RATE} | changes, budget=budget, **keys)

    best = sweep(12).best_parameters["lr"]
    assert (
        "A range has moved. lr: was 1e-05 to 0.001, is now 1e-05 to 0.01."
        in capsys.readouterr().out
    )
    assert sweep(13).best_parameters["lr"] >= best > RATE["high"]
    for budget in (14, 15):  # another parameter's change leaves it as it is
        assert sweep(budget, idle=IDLE).best_parameters["lr"] >= best
        assert "cannot win" not in capsys.readouterr().out
    fixed = {"type": "float", "low": 1e-5, "high": 1e-3, "scale": "log"}
    assert sweep(16, idle=IDLE, lr=fixed).best_parameters["lr"] <= 1e-3


def looks(rates, loss):
    """First looks, none of which is at an edge. The baseline's decay of 0 is outside its range."""
    decays = [0, 3e-5, 4e-4, 6e-5, 2e-4]
    trials = [Trial(i, {"lr": lr, "decay": decays[i]}, "minimize") for i, lr in enumerate(rates)]
    for trial in trials:
        trial.record(loss(trial.parameters["lr"]))
    return trials


RATES = [5e-5, 2e-5, 1e-4, 3e-4, 1.5e-4]
BOTH = {"decay": RATE, "lr": RATE}


@pytest.mark.parametrize(
    ("loss", "moved"),
    [
        (lambda lr: 2.3 - 100 * lr, {"high": 1e-2}),
        (math.log, {"low": 1e-6}),
        (lambda lr: math.log(lr / 6e-4) ** 2, None),  # the best is inside, beyond all trials
        (lambda lr: 1 / lr, None),  # it levels off
        (lambda lr: 1.0, None),
        (lambda lr: -lr if lr > 2e-5 else math.nan, None),
        (lambda lr: [3, 5, 1, 0, 4][RATES.index(lr)], None),
    ],
)
def test_first_looks_that_keep_improving_move_a_range_before_any_is_at_its_edge(loss, moved):
    assert widened(BOTH, looks(RATES, loss)) == (moved and BOTH | {"lr": RATE | moved})


def test_first_looks_are_compared_at_the_same_step():
    trials = looks(RATES, lambda lr: 2.3 - 100 * lr)
    trials[0].record(2.275)
    assert widened(BOTH, trials) == BOTH | {"lr": RATE | {"high": 1e-2}}
    trials[0].record(1.0)  # but a range does not move away from the leader
    assert widened(BOTH, trials) is None
