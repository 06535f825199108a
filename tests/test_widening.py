"""A range with `limits` moves outwards when the best lies at its edge."""

import math

import pytest

from lightning_hpo import Study, tune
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
