"""A resume goes on with the code as it was, unless it is told to take the new."""

import argparse
import functools
import sys
from pathlib import Path

import numpy as np
import pytest
from sweeps import config_for, saved_results, write_sweep

from lightning_hpo import SweepError, tune
from lightning_hpo.cli import main
from lightning_hpo.sweep.function_code import function_digest, may_return_a_value

SPACE = {"x": {"type": "float", "low": 0, "high": 1}}


@pytest.mark.usefixtures("own_import_path")
def test_a_script_is_resumed_as_it_was_until_the_changes_are_accepted(capsys):
    def sweep(count, *options):
        write_sweep({"command": "train.py"}, parameters=SPACE, sampler="random", num_samples=count)
        main(["sweep", "sweep.yaml", "--gpus=-1", "--workers=1", "--resume", *options])
        return [trial["metric_score"] for trial in saved_results()], capsys.readouterr().out

    Path("train.py").write_text("import lightning_hpo, model\nlightning_hpo.report(model.LOSS)")
    Path("model.py").write_text("LOSS = 1 / 0")
    assert sweep(1)[0] == [None]
    Path("model.py").write_text("LOSS = 1")
    assert sweep(1)[0] == [1]  # no trial had a score
    Path("model.py").write_text("LOSS = 2")
    scores, output = sweep(2)
    assert scores == [1, 1]
    assert "Changed since the sweep began: model.py." in output
    assert sweep(3, "--accept-changes")[0] == [1, 1, 2]


@pytest.mark.usefixtures("own_import_path")
def test_an_edited_constant_does_not_reach_trials_through_the_caller(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for written, count in ((1, 1), (20, 2)):
        Path("constants.py").write_text(f"WRITTEN, SET = {written}, 0")
        monkeypatch.delitem(sys.modules, "constants", raising=False)
        import constants

        constants.SET = 300
        results = tune(
            lambda _: constants.WRITTEN + constants.SET,
            {"x": {"type": "float", "low": 0, "high": 1}},
            num_samples=count,
            resume=True,
            gpus=-1,
        )
    assert [trial["metric_score"] for trial in results] == [301, 301]


def test_an_included_config_is_resumed_as_it_was(capsys):
    def sweep(count, epochs, *options):
        Path("base.yaml").write_text(str(config_for(epochs=epochs)))
        space = {"model.lr": SPACE["x"]}
        section = {"sampler": "random", "num_samples": count, "executor": "serial"}
        write_sweep({"config": "base.yaml"}, parameters=space, **section)
        assert main(["sweep", "sweep.yaml", "--gpus=-1", "--resume", *options]) == 0
        return [len(trial["curve"]) for trial in saved_results()]

    assert sweep(1, epochs=1) == [1]
    assert sweep(2, epochs=2) == [1, 1]
    assert "Changed since the sweep began: base.yaml." in capsys.readouterr().out
    assert sweep(3, 2, "--accept-changes") == [1, 1, 2]


def test_a_changed_function_is_refused_without_accept_changes():
    def sweep(scale, count, **options):
        options |= {"executor": "serial", "gpus": -1, "resume": True, "num_samples": count}
        return tune(lambda parameters: scale, SPACE, sampler="random", **options)

    sweep(1, 1)
    assert len(sweep(1, 2)) == 2
    with pytest.raises(SweepError, match=r"(?s)function has changed.*accept_changes"):
        sweep(2, 3)
    assert [trial["metric_score"] for trial in sweep(2, 3, accept_changes=True)] == [1, 1, 2]


PROGRAM = """
RATE, DATA = 0.1, np.arange(1000)
args = argparse.Namespace(epochs=3, resume=False)
unused = 1
def helper(x, power=2):
    return x ** power
class Model:
    width = 8
    def forward(self): return helper(self.width)
def train(parameters, scale):
    return [Model().forward() * RATE * DATA for _ in range(args.epochs)]  # the loss
function = functools.partial(train, scale=5)
"""


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("# the loss", "\n\n", False),
        ("resume=False", "resume=True", False),
        ("unused = 1", "unused = 2", False),
        ("0.1", "0.2", True),
        ("np.arange(1000)", "-np.arange(1000)", True),
        ("epochs=3", "epochs=4", True),
        ("power=2", "power=3", True),
        ("x ** power", "x * power", True),
        ("width = 8", "width = 9", True),
        ("scale=5", "scale=6", True),
    ],
)
def test_what_counts_as_a_change_of_the_function(old, new, counts):
    def digest(text):
        names = {"__name__": "__main__", "np": np, "argparse": argparse, "functools": functools}
        exec(text, names)
        return function_digest(names["function"])

    assert (digest(PROGRAM) != digest(PROGRAM.replace(old, new))) == counts


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("print(x)", False),
        ("if x: return", False),
        ("with x: print(x)", False),
        ("return 1", True),
        ("return x if x else None", True),
        ("with x: return x.loss", True),
    ],
)
def test_whether_a_function_may_return_a_value(body, expected):
    exec(f"def function(x):\n    {body}", names := {})
    assert may_return_a_value(names["function"]) == expected
