"""Sweeps over scripts that know nothing of us."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import pytorch_lightning as pl
import yaml
from sweeps import EXAMPLES, FOLDER, events, finish, saved_results, start, write_sweep

from lightning_hpo.cli import main

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("importable_tests", "own_import_path")]
SPACE = {"lr": {"type": "float", "low": 1e-4, "high": 1, "scale": "log"}}
SCRIPT = """
import argparse, os, sys
import pytorch_lightning as pl
from models import Regressor

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.05)
parser.add_argument("--way", default="plain")
parser.add_argument("--devices", type=int, default=1)
given = parser.parse_args()
pl.seed_everything()
model = Regressor(given.lr, scheduler="one_cycle")
trainer = pl.Trainer(
    max_epochs=9, accelerator="cpu", devices=given.devices, logger=pl.loggers.CSVLogger(".")
)
if given.way == "never":
    sys.exit()
if given.way == "finder":
    pl.tuner.Tuner(trainer).lr_find(model, num_training=25)
if given.way == "exit":
    model.on_validation_end = lambda: trainer.current_epoch == 2 and sys.exit(0)
if given.way == "killed" and not os.path.exists(mark := os.environ["MARK"]):
    open(mark, "w")
    model.on_validation_end = lambda: trainer.current_epoch == 2 and os.kill(os.getpid(), 9)
trainer.fit(model)
if given.way == "twice":
    pl.Trainer(max_epochs=1).fit(model)
if given.way == "crash after":
    raise RuntimeError("no room to export")
if trainer.is_global_zero:
    loss = float(trainer.callback_metrics["val_loss"])
    print(given.lr, trainer.current_epoch, loss, file=open("exported", "a"))
"""


def options(**values):
    return {name: {"type": "category", "values": each} for name, each in values.items()}


def sweep(command, code=0, top=None, **hyperopt):
    Path("train.py").exists() or Path("train.py").write_text(SCRIPT)
    write_sweep({"command": command, **(top or {})}, **hyperopt)
    assert main(["sweep", "sweep.yaml", "--gpus=-1"]) == code
    return saved_results() if FOLDER.exists() else None


def exported(pattern=f"{FOLDER}/trials/*/exported"):
    return [tuple(map(float, path.read_text().split())) for path in Path().glob(pattern)]


def run_printed_command(output):
    command = output.rpartition("To train the best again:\n")[2].strip()
    words = [sys.executable if word == "python" else word for word in shlex.split(command)]
    return subprocess.run(["env", *words], check=True, capture_output=True, text=True).stdout


@pytest.mark.usefixtures("pausing_at_steps_1_and_3")
@pytest.mark.parametrize(
    ("command", "rates"),
    [("python train.py", [0.1, 0.01, 1e30]), ("python -m train --devices 2", [0.1])],
)
def test_a_script_is_paused_and_resumed_exactly(command, rates, capsys):
    Path("lightning_logs/version_0").mkdir(parents=True)
    results = sweep(command, parameters=options(lr=rates), sampler="grid")
    completed = results[:2]
    assert [event["step"] for event in events("start") if event["trial"] == 0] == [0, 1, 3]
    whole_runs = {(each["parameters"]["lr"], 9, each["curve"][-1]) for each in completed}
    assert sorted(exported()) == sorted(whole_runs)
    assert list(Path("lightning_logs").rglob("*")) == [Path("lightning_logs/version_0")]
    assert len(list(FOLDER.glob("trials/*/lightning_logs/*"))) == len(results)
    assert (FOLDER / "best.ckpt").exists()
    own_checkpoints = [path.name for path in FOLDER.glob("trials/*/lightning_logs/**/*.ckpt")]
    assert [name[:7] for name in own_checkpoints] == ["epoch=8"] * len(completed)
    run_printed_command(capsys.readouterr().out)
    best = min(completed, key=lambda result: result["metric_score"])
    assert exported("exported") == [(best["parameters"]["lr"], 9, best["curve"][-1])]


def test_a_shell_script_joins_through_the_entry_point_and_stops_with_its_trial(
    monkeypatch, tmp_path_factory
):
    monkeypatch.setenv("MARK", str(tmp_path_factory.mktemp("outside") / "was killed"))
    Path("run.sh").write_text(f'set -e\n{sys.executable} train.py "$@"\necho "$@" >> went-on\n')
    parameters = options(lr=[0.05, 1e30], way=["killed"])
    results = sweep("sh run.sh", parameters=parameters, sampler="grid", executor={"num_workers": 1})
    assert [result["status"] for result in results] == ["completed", "stopped"]
    went_on = [path.read_text() for path in Path().rglob("went-on")]
    assert went_on == ["--lr=0.05 --way=killed\n"]


def test_a_crash_that_a_shell_script_hides_fails_the_trial():
    Path("train.py").write_text("import lightning_hpo; lightning_hpo.report(1); 1 / 0")
    Path("run.sh").write_text(f"{sys.executable} train.py | tee log")
    (result,) = sweep(
        "sh run.sh", 1, {"argument": "{value}"}, parameters=options(lr=[1]), sampler="grid"
    )
    assert "ZeroDivisionError" in result["error"]


def test_a_script_where_there_is_no_fork():
    executor = {"start_method": "spawn", "num_workers": 1}
    (result,) = sweep(
        "python train.py", parameters=options(way=["quick"]), executor=executor, sampler="grid"
    )
    assert exported() == [(0.05, 9, result["curve"][-1])]


def test_scripts_that_do_unusual_things(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("MARK", str(tmp_path_factory.mktemp("outside") / "was killed"))
    ways = ["quick", "finder", "killed", "exit", "never", "twice", "crash after"]
    executor = {"num_workers": 1}
    results = sweep("train.py", parameters=options(way=ways), sampler="grid", executor=executor)
    quick, finder, killed, *failed = results
    assert quick["curve"] == killed["curve"] != finder["curve"]
    assert (finder["status"], len(finder["curve"])) == ("completed", 9)
    causes = ["exited early", "exited early", "a second time", "no room to export"]
    for result, cause in zip(failed, causes, strict=True):
        assert result["status"] == "failed"
        assert cause in result["error"]


def test_the_users_own_modules_are_imported_anew_for_each_trial():
    for folder in ("project", "scripts"):
        Path(folder).mkdir()
    Path("project/options.py").write_text(
        "import sys\nx = float(sys.argv[-1].partition('=')[2] or 0)"
    )
    Path("scripts/run.py").write_text(
        "import multiprocessing, lightning_hpo\nfrom project.options import x\n"
        "multiprocessing.set_start_method('spawn')\n"
        "lightning_hpo.report(x)\nlightning_hpo.report(hash('text') % 1000)"
    )
    results = sweep("python scripts/run.py", parameters=options(x=[1, 2]), sampler="grid")
    fixed = subprocess.check_output(
        ["env", "PYTHONHASHSEED=0", sys.executable, "-c", "print(hash('text'))"]
    )
    assert [result["curve"] for result in results] == [[x, int(fixed) % 1000] for x in (1, 2)]


def test_libraries_are_imported_ahead_unless_the_code_prepares_for_them():
    Path("train.py").write_text(
        "import os, sys, lightning_hpo\n"
        "ahead = ('iniconfig' in sys.modules) + 2 * ('sortedcontainers' in sys.modules)\n"
        "del os.environ['WANDB_RUN_ID']\n"  # as the sweep does once a Trainer has its loggers
        "import iniconfig\nos.environ['MODE'] = 'quick'\nimport sortedcontainers\n"
        "lightning_hpo.report(ahead)"
    )
    section = {"sampler": "grid", "executor": {"num_workers": 1}}
    results = sweep("python train.py", parameters=options(x=list(range(6))), **section)
    assert (results[0]["curve"], results[-1]["curve"]) == ([0], [1])


def test_an_option_that_the_script_overwrites_is_named():
    Path("train.py").write_text(
        "import argparse, lightning_hpo\n"
        "parser = argparse.ArgumentParser()\n"
        "for name in ('lost', 'scaled', 'clipped', 'kept', 'single'):\n"
        "    parser.add_argument(f'--{name}', type=int)\n"
        "args = parser.parse_args()\n"
        "vars(args).update(lost=7, scaled=2 * args.scaled, clipped=min(args.clipped, 2))\n"
        "lightning_hpo.report(args.kept)"
    )
    names = ("lost", "scaled", "clipped", "kept")
    start_with = [dict.fromkeys(names, value) | {"single": 1} for value in (3, 2, 1, 4)]
    parameters = options(**{name: [1, 2, 3, 4] for name in names}, single=[1])
    section = {"sampler": {"type": "random", "num_samples": 4}, "executor": {"num_workers": 1}}
    sweep("python train.py", parameters=parameters, start_with=start_with, **section)
    (notice,) = (each["text"] for each in events("notice") if "no effect" in each["text"])
    assert notice.startswith("Tuning lost has") and notice.endswith("set each to 7.")


def test_a_script_that_ships_with_lightning():
    Path("train.py").write_text(
        "from lightning.pytorch.cli import LightningCLI\n"
        "from lightning.pytorch.demos.boring_classes import BoringDataModule, DemoModel\n"
        "class Logged(DemoModel):\n"
        "    def training_step(self, *batch):\n"
        "        self.log('loss', loss := super().training_step(*batch), on_epoch=True)\n"
        "        return loss\n"
        "LightningCLI(Logged, BoringDataModule)"
    )
    parameters = options(**{"model.learning_rate": [0.001, 0.1]})
    results = sweep(
        "train.py fit --trainer.max_epochs 2", parameters=parameters, metric="loss", sampler="grid"
    )
    assert [len(result["curve"]) for result in results] == [2, 2]
    assert results[1]["metric_score"] < results[0]["metric_score"]


def test_an_argument_that_the_script_does_not_take(capsys):
    sweep("python train.py", 1, parameters={"wa": SPACE["lr"]})  # not short for --way
    assert "wa: the script has no such option. Did you mean 'way'?" in capsys.readouterr().err
    assert len(events("start")) < 8


@pytest.mark.parametrize(
    ("command", "top", "help"),
    [
        ("python trian.py", {}, "Did you mean 'train.py'?"),
        ("python -m nowhere", {}, "no module 'nowhere'"),
        ("pyhton train.py", {}, "no program 'pyhton'"),
        ("python train.py > log", {}, "needs a shell"),
        ("python train.py 'open", {}, "no closing quotation"),
        ("python train.py", {"trainer": {"max_epochs": 1}}, "cannot go with `command`"),
        ("python train.py", {"argument": "--{name}"}, "expected a template"),
    ],
)
def test_a_command_that_cannot_work(command, top, help, capsys):
    assert sweep(command, 2, top, parameters=SPACE) is None
    assert help in capsys.readouterr().err


VALUES = {"lr": 1e-05, "sizes": [1, 2], "on": True, "off": False, "note": 'it\'s a "b" $(c), d'}
ECHO = """
import json, pytorch_lightning as pl
from models import Regressor

def train(values):
    json.dump(values, open("values.json", "w"))
    pl.Trainer(max_epochs=1, accelerator="cpu").fit(Regressor())
"""
ARGPARSE = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float)
parser.add_argument("--sizes", type=int, nargs="+")
parser.add_argument("--on", action="store_true")
parser.add_argument("--off", type=bool, default=True)
parser.add_argument("--note")
train(vars(parser.parse_args()))
"""
HYDRA = """
import hydra, omegaconf
@hydra.main(version_base=None, config_path=".", config_name="base")
def main(config):
    train(omegaconf.OmegaConf.to_container(config, resolve=True))
main()
"""


@pytest.mark.parametrize(
    ("script", "top"),
    [(ARGPARSE, {}), (HYDRA, {"argument": "{name}={value}"})],
    ids=["argparse", "hydra"],
)
def test_values_reach_the_script_intact(script, top, capsys):
    if script is HYDRA and sys.version_info >= (3, 14):
        pytest.skip("Hydra 1.3 does not start on Python 3.14.")
    Path("train.py").write_text(ECHO + script)
    Path("base.yaml").write_text(yaml.safe_dump(dict.fromkeys(VALUES)))
    command = "python train.py" + " 'hydra.run.dir={trial_dir}/é (1)'" * bool(top)
    sweep(
        command, 0, top, parameters=options(**{k: [v] for k, v in VALUES.items()}), sampler="grid"
    )
    assert json.loads((FOLDER / "trials/0/values.json").read_text()) == VALUES
    run_printed_command(capsys.readouterr().out)
    assert json.loads(Path("values.json").read_text()) == VALUES


CLI = """
from lightning.pytorch.cli import LightningCLI
from models import UnifiedRegressor

if __name__ == "__main__":
    print("\\n", float(LightningCLI(UnifiedRegressor).trainer.callback_metrics["val_loss"]))
"""


@pytest.mark.usefixtures("pausing_at_steps_1_and_3")
def test_best_yaml_runs_with_the_users_own_lightning_cli():
    Path("train.py").write_text(CLI)
    Path("base.yaml").write_text("model: {width: 5}\ntrainer: {max_epochs: 5, accelerator: cpu}")
    command = "python train.py fit --config base.yaml"
    results = sweep(command, parameters={"model.lr": SPACE["lr"]}, sampler="random", budget=2)
    best = min(results, key=lambda result: result["metric_score"])
    command = [sys.executable, "train.py", "fit", "--config", FOLDER / "best.yaml"]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert float(output.split()[-1]) == best["curve"][-1]


def test_a_sweep_file_can_point_at_a_config():
    Path("configs").mkdir()
    Path("configs/trainer.yaml").write_text("{max_epochs: 50, logger: false}")
    Path("configs/base.yaml").write_text(
        "seed_everything: true\nckpt_path: null\ntrainer: trainer.yaml\n"
        "model: {class_path: models.Regressor, init_args: {width: 3}}"
    )
    config = {"config": "base.yaml", "trainer": {"max_epochs": 2}}
    write_sweep(
        config, "configs/sweep.yaml", parameters=options(**{"model.lr": [0.1]}), executor="serial"
    )
    assert main(["sweep", "configs/sweep.yaml", "--gpus=-1"]) == 0
    best = yaml.safe_load((FOLDER / "best.yaml").read_text())
    assert best["model"]["init_args"] == {"width": 3, "lr": 0.1}
    assert best["trainer"] == {"max_epochs": 2, "logger": False}


def test_outside_a_trial_the_entry_point_adds_nothing():
    assert not any("lightning_hpo" in type(each).__module__ for each in pl.Trainer().callbacks)
    code = "import sys, lightning_hpo.current; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    ).stdout.split()
    assert [name for name in modules if name.startswith("lightning_hpo.")] == [
        "lightning_hpo.current"
    ]


def test_the_example_script():
    output = finish(start(file=str(EXAMPLES / "script.yaml")))
    assert max(result["metric_score"] for result in saved_results(Path("results/script"))) > 0.93
    assert "train.py --epochs 15 --lr=" in output
