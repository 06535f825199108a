"""`confirm`, `repeat`, going on, `load` and `stop`, from end to end."""

import pickle
import random
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest
import torch
import yaml
from sweeps import FOLDER, categories, config_for, events, finish, run_grid, start, wait_until

from lightning_hpo import SerialExecutor, SweepError, confirm, current_trial, load, report, tune
from lightning_hpo.cli import main
from lightning_hpo.storage.journal import JOURNAL

pytestmark = pytest.mark.usefixtures("own_import_path")
QUICK = {"gpus": -1, "executor": "serial", "experiment_name": "sweep"}


def options(*values):
    return {"x": {"type": "category", "values": list(values)}}


def lucky(parameters):
    """0 is best on the sweep's own seed, and 1 on any other."""
    x, model = parameters["x"], torch.nn.Linear(1, 1)
    model.bias.data.fill_(x)
    loss = x if current_trial().seed == 42 else abs(x - 1) + random.random() / 100
    report(loss, horizon=1, weights=model)


def test_confirm_moves_the_best_files_and_goes_on_from_its_runs(capsys):
    first = tune(lucky, options(0, 1, 2, 9), start_with=[{"x": 9}], **QUICK)
    assert load("results") == first == pickle.loads(pickle.dumps(first))
    assert main(["confirm", str(FOLDER), "--top=2", "--seeds=2"]) == 0
    assert "Its gain over your own configuration is clear." in capsys.readouterr().out
    assert "On 2 fresh seeds" in (FOLDER / "report.html").read_text()
    assert yaml.safe_load((FOLDER / "best.yaml").read_text()) == {"x": 1}
    earlier = FOLDER / f"earlier-best-trial-{first[0]['trial_id']}"
    assert yaml.safe_load(earlier.with_suffix(".yaml").read_text()) == {"x": 0}
    assert earlier.with_suffix(".ckpt").exists()
    assert torch.load(FOLDER / "best.ckpt")["bias"] == 1

    results = confirm(first, top=2, seeds=3)
    scores = [random.Random(seed).random() / 100 for seed in (1042, 1043, 1044)]
    assert results[0]["confirmed"]["scores"] == pytest.approx(scores)
    assert [len(each["confirmed"]["scores"]) for each in results[:3]] == [3, 3, 2]
    assert len(events("start", FOLDER / "confirm")) == 8
    resumed = tune(lucky, options(0, 1, 2, 9), start_with=[{"x": 9}], resume=True, **QUICK)
    assert resumed.best_parameters == {"x": 1}
    assert confirm(resumed, top=1, seeds=3).best_parameters == {"x": 1}  # though 0 scored better

    (FOLDER / JOURNAL / "recipe.pickle").unlink()
    with pytest.raises(SweepError, match="--resume"):
        confirm(FOLDER)


def test_repeats_over_folds_in_a_space_that_changes():
    def train(parameters):
        size = parameters["x"] * 2
        return {"loss": parameters["fold"] - parameters["x"], "size": size}

    keys = {"repeat": {"fold": [0, 10, 50]}, "require": {"size": {"max": 12}}, "metric": "loss"}
    keys |= {"constraints": ["x % 2 == 0"], **QUICK}
    assert tune(train, options(0, 1, 2), **keys).best_score == 18
    results = tune(train, options(2, 5, 6, 8), budget=14, resume=True, **keys)
    assert [(each["parameters"]["x"], each["metric_score"]) for each in results[:2]] == [
        (6, 14),
        (2, 18),
    ]
    assert fmean(run["metric_score"] for run in results[0]["runs"]) == 14
    assert {each["parameters"]["x"] for each in results[2:]} == {0, 8}


def test_a_configs_repeat_is_the_run_that_its_seed_gives():
    def sweep(**arguments):
        return run_grid(config_for(epochs=1), categories(lr=[0.1]), SerialExecutor, arguments)[0]

    first, second = (run["metric_score"] for run in sweep(repeat=2)["runs"])
    assert first != second == sweep(random_seed=43)["metric_score"]


def test_a_function_with_much_data_and_no_chance_in_it(monkeypatch, capsys):
    monkeypatch.setattr("lightning_hpo.sweep.recipe._MOST_MB", 0)
    results = tune(lambda parameters: parameters["x"], options(1), **QUICK)
    with pytest.raises(SweepError, match="pass what `tune`"):
        confirm(FOLDER)
    assert confirm(results, seeds=5)[0]["confirmed"]["scores"] == [1, 1]
    assert "--seed-option" in capsys.readouterr().out


def test_a_seed_that_the_code_fixes_is_seen_although_its_runs_differ(capsys):
    def train(parameters):
        torch.manual_seed(parameters.get("seed", 0))
        return torch.rand(1).item() + random.random() * 1e-9  # as on a GPU

    confirm(tune(train, options(1), **QUICK))
    assert "nothing is confirmed" in capsys.readouterr().out
    results = confirm(tune(train, options(1), repeat={"seed": [0, 1]}, **QUICK), seeds=2)
    fresh = [torch.rand(1, generator=torch.manual_seed(seed)).item() for seed in (1042, 1043)]
    assert results[0]["confirmed"]["scores"] == pytest.approx(fresh, abs=1e-8)


def test_a_winner_that_the_sweep_cut_short_gets_the_weights_of_a_whole_run():
    def train(parameters):
        model, x = torch.nn.Linear(1, 1), parameters["x"]
        is_in_sweep = current_trial().seed == 42
        for epoch in (1, 2):
            model.bias.data.fill_(epoch)
            loss = x if is_in_sweep else random.random() / 100 - x
            is_cut_short = is_in_sweep and (x, epoch) == (1, 2)
            report(float("nan") if is_cut_short else loss - epoch, horizon=2, weights=model)

    first = tune(train, options(1, 0), start_with=[{"x": 1}], **QUICK)
    assert [each["status"] for each in first] == ["completed", "stopped"]
    assert confirm(first, seeds=2).best_parameters == {"x": 1}
    assert torch.load(FOLDER / "best.ckpt")["bias"] == 2


SCRIPT = """
import argparse, os, random, time
import lightning_hpo

parser = argparse.ArgumentParser()
parser.add_argument("--x", type=int, default=5)
parser.add_argument("--seed", type=int, default=0)
given = parser.parse_args()
random.seed(given.seed)
lightning_hpo.report(given.x + random.random(), horizon=2)
while os.path.exists(os.environ["HOLD"]):
    time.sleep(0.05)
    lightning_hpo.report(given.x + 1, horizon=10**6)
lightning_hpo.report(given.x + 1, horizon=2)
"""


def test_a_script_is_stopped_and_confirmed(tmp_path_factory, monkeypatch):
    hold = tmp_path_factory.mktemp("outside") / "hold"
    hold.touch()
    monkeypatch.setenv("HOLD", str(hold))
    Path("train.py").write_text(SCRIPT)
    section = {"parameters": options(1, 2), "start_with": [{"x": 2}], "sampler": "grid"}
    Path("sweep.yaml").write_text(
        yaml.safe_dump({"command": "python train.py", "hyperopt": section})
    )
    sweep = start("--workers=2")
    wait_until(lambda: len({event["trial"] for event in events("report")}) == 2)
    assert main(["stop", "results", "7"]) == 2
    assert main(["stop", "results", "0"]) == 0
    wait_until(lambda: events("end"))
    assert main(["stop", "results"]) == 0
    finish(sweep)
    assert [(each["trial"], each["reason"]) for each in events("end")] == [(0, "you stopped it")]
    assert events("close")[0]["outcome"] == "interrupted"
    assert main(["stop", "results"]) == 1

    hold.unlink()
    assert main(["confirm", "results", "--seeds=2", "--seed-option=seed"]) == 0
    expected = [1 + random.Random(seed).random() for seed in (1042, 1043)]
    assert load(FOLDER)[0]["confirmed"]["scores"] == expected


def test_load_opens_a_folder_of_the_first_format_without_torch():
    folder = Path(__file__).parent / "fixtures/version_1/results/sweep"
    code = (
        f"import sys, lightning_hpo; results = lightning_hpo.load({str(folder)!r}); "
        "assert 'trial' in repr(results) and 'torch' not in sys.modules; print(results.best_score)"
    )
    saved = yaml.safe_load((folder / "hyperopt_statistics.json").read_text())["hyperopt_results"]
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert float(output) == saved[0]["metric_score"]
