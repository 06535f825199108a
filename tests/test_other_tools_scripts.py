"""Sweep files of W&B, Hydra and NNI, run with scripts that were written for those tools."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from lightning_hpo import ConfigError, SweepError, hyperopt
from lightning_hpo.cli import main
from lightning_hpo.config.dialects import hydra
from lightning_hpo.config.sweep_file import opened
from lightning_hpo.core.arguments import Command
from lightning_hpo.space import read_space

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("own_import_path", "importable_tests")]


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def read(name="sweep.yaml"):
    with opened(name) as sweep:
        return sweep


def run(name="sweep.yaml"):
    return hyperopt(name, gpus=-1)


@pytest.mark.parametrize("macro", ["args", "args_no_boolean_flags", "args_no_equals", "args_json"])
def test_a_macro_gives_the_words_that_wandbs_agent_would(macro):
    values = {"a": 1e-05, "b": True, "c": False, "d": None, "e": ["x", 1], "f": {"g": "h i"}}
    command = ["${env}", "${interpreter}", "${program}", f"${{{macro}}}", "--last", 3]
    sweep = {"program": "a.py", "method": "grid", "command": command}
    write({"sweep.yaml": json.dumps(sweep | {"parameters": {"a": {"value": 1}}})})
    config = read().config
    ours = Command(tuple(config["command"]), config["argument"], {}, config["written_for"])
    theirs = create_sweep_command_args({"args": {k: {"value": v} for k, v in values.items()}})
    assert ours.for_trial(values, Path()) == ["python", "a.py", *theirs[macro], "--last", "3"]


WANDB = """
program: train.py
name: first try
method: grid
metric: {name: val.error, goal: minimize}
early_terminate: {type: hyperband, min_iter: 3}
run_cap: 9
parameters:
  shuffle: {value: no}
  optimizer:
    parameters:
      lr: {distribution: q_uniform, min: 1, max: 3, q: 1}
"""


def test_a_wandb_file_gives_the_same_kind_of_search():
    write({"sweep.yaml": WANDB})
    sweep = read()
    section = sweep.config["hyperopt"]
    assert (section["metric"], section["num_samples"]) == ("val.error", 9)
    assert type(sweep.executor.assessor).__name__ == "HalvingAssessor"
    assert list(read_space(section["parameters"]).configurations()) == [
        {"shuffle": False, "optimizer": {"lr": lr}} for lr in (1, 2)
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("program: train.py", "", "program: is missing"),
        ("grid", "custom", "line 4: method"),
        ("min: 1,", "min: 4,", "line 12: parameters.optimizer.parameters.lr: min"),
        ("name: first try", "command: ['${arg}']", r"Did you mean '\${args}'"),
        ("name: first try", "command: ['${envvar:NO_SUCH}']", "NO_SUCH is not set"),
    ],
)
def test_a_mistake_in_a_wandb_file_is_named(old, new, message):
    write({"sweep.yaml": WANDB.replace(old, new)})
    with pytest.raises(ConfigError, match=message):
        read()


def test_a_plain_loop_reads_wandb_config_and_is_scored_by_wandb_log():
    script = """
import argparse, wandb
parser = argparse.ArgumentParser()
parser.add_argument("--shuffle")
arguments, _ = parser.parse_known_args()
wandb.init(config={"shuffle": True, "optimizer": {"lr": 9, "momentum": 0.5}})
assert (arguments.shuffle, wandb.config.shuffle, wandb.run.offline) == ("False", False, True)
for epoch in (2, 1):
    wandb.log({"train": 0})
    wandb.log({"val": {"error": epoch * wandb.config.optimizer["lr"]}})
"""
    write({"sweep.yaml": WANDB.replace("early_terminate", "# "), "train.py": script})
    assert [each["curve"] for each in run()] == [[2, 1], [4, 2]]


def test_a_model_that_calls_wandb_log_itself_is_followed():
    script = """
import models, pytorch_lightning as pl, wandb
class Model(models.Regressor):
    def on_validation_epoch_end(self):
        wandb.log({"val.error": wandb.config.optimizer["lr"] + self.current_epoch})
wandb.init()
pl.Trainer(max_epochs=2, logger=pl.loggers.WandbLogger()).fit(Model())
"""
    sweep = WANDB.replace("run_cap: 9", "run_cap: 1\ncommand: [python, train.py]")
    write({"sweep.yaml": sweep, "train.py": script})
    assert [each["curve"] for each in run()] == [[1, 2]]


def test_a_script_that_cannot_have_the_values_ends_the_sweep():
    sweep = WANDB.replace("run_cap: 9", "command: [python, train.py]")
    write({"sweep.yaml": sweep, "train.py": "import lightning_hpo; lightning_hpo.report(1)"})
    with pytest.raises((ConfigError, SweepError), match=r"without calling wandb\.init"):
        run()


HYDRA = {
    "src/train.py": """
import hydra, lightning_hpo, pathlib

@hydra.main(version_base="1.3", config_path="../configs", config_name="train.yaml")
def main(config):
    score = config.model.width * config.scale + config.get("extra", 0)
    folder = hydra.core.hydra_config.HydraConfig.get().runtime.output_dir
    pathlib.Path(folder, "score.txt").write_text(str(score))
    print("score", score)
    return score

main()
""",
    "src/eval.py": "import hydra\nhydra.main(config_path='../configs', config_name='train')",
    "configs/train.yaml": "defaults: [_self_, model: small, hparams_search: null]\nscale: 1\nn: 4",
    "configs/model/small.yaml": "width: 1",
    "configs/model/large.yaml": "width: 2",
    "configs/hparams_search/sizes.yaml": """# @package _global_
defaults:
  - override /hydra/sweeper: optuna
  - override /hydra/sweeper/sampler: grid
scale: 10
hydra:
  mode: MULTIRUN
  sweeper:
    storage: sqlite:///${hydra.sweep.dir}/study.db
    direction: maximize
    n_trials: ${n}
    n_jobs: 1
    sampler: {seed: '${seed}'}
    params:
      model: choice(small, large)
      +extra: 3
""",
}
SEARCH = "configs/hparams_search/sizes.yaml"


def test_a_hydra_sweepers_config_runs_with_its_script_and_the_winner_runs_alone():
    write(HYDRA)
    results = run(SEARCH)
    assert [(each["parameters"], each["metric_score"]) for each in results] == [
        ({"model": "large"}, 23),
        ({"model": "small"}, 13),
    ]
    assert not Path("outputs").exists()
    folder = results.folder / "trials" / str(results[0]["trial_id"])
    (own,) = folder.rglob("score.txt")
    own.write_text("kept")
    words = shlex.split((folder / "command.txt").read_text())
    assert "score 23" in subprocess.check_output(["env", *words], text=True)
    assert own.read_text() == "kept"


@pytest.mark.parametrize(
    ("text", "overrides", "names"),
    [
        (f"command: python src/train.py\nconfig: {SEARCH}", ["hparams_search=sizes"], ["model"]),
        (
            "command: python src/train.py -m hparams_search=sizes scale=1,2 model=large",
            ["hparams_search=sizes", "model=large"],
            ["scale"],
        ),
        (
            "command: python src/train.py\n" + HYDRA[SEARCH] + "optimized_metric: val/acc",
            ["++scale=10", "++optimized_metric=val/acc"],
            ["model"],
        ),
    ],
    ids=["named", "selected", "pasted"],
)
def test_a_sweep_file_may_name_select_or_hold_the_sweepers_config(text, overrides, names):
    write(HYDRA | {"sweep.yaml": text})
    config = read().config
    assert {*overrides, "+extra=3"} <= set(config["command"])
    assert "-m" not in config["command"]
    assert (list(config["hyperopt"]["parameters"]), config["hyperopt"]["num_samples"]) == (names, 4)


def test_the_tune_command_takes_the_space_of_a_selected_sweeper():
    write(HYDRA)
    command = ["python", "src/train.py", "-m", "hparams_search=sizes"]
    assert main(["tune", "--dry-run", "--budget=2", "--", *command]) == 0
    section = read("results/train.yaml").config["hyperopt"]
    assert (list(section["parameters"]), section["budget"]) == (["model"], 2)


@pytest.mark.parametrize("words", ["fit -c a.yaml", "-model big", "-m big", "--config-name"])
def test_another_scripts_flags_are_not_taken_for_hydras(words):
    data = {"command": f"python train.py {words}"}
    assert hydra.translated(data, Path()) == data


def test_the_sweepers_first_release_is_read():
    old = """hydra:
  sweeper:
    optuna_config: {direction: maximize, n_trials: 3, sampler: RandomSampler, seed: 5}
    search_space: {scale: {type: float, low: 1, high: 2}}
"""
    write(HYDRA | {SEARCH: "# @package _global_\n" + old})
    section = read(SEARCH).config["hyperopt"]
    assert (section["goal"], section["num_samples"]) == ("maximize", 3)
    assert section["sampler"] == {"type": "random", "seed": 5}


def test_a_mistake_in_a_sweepers_config_is_named_with_its_line():
    write(HYDRA | {SEARCH: HYDRA[SEARCH].replace("choice(", "chioce(")})
    with pytest.raises(
        ConfigError, match=r"line 15: hydra.sweeper.params.model: Hydra cannot read"
    ):
        read(SEARCH)


def test_an_nni_experiment_runs_its_own_command():
    functions = "get_next_parameter = get_current_parameter = None"
    write(
        {
            # NNI itself is too large to install for this. Each function that is used is replaced.
            "code/nni.py": f"report_intermediate_result = report_final_result = {functions}",
            "code/train.py": "import nni\nx = nni.get_next_parameter()['x']\n"
            "nni.report_intermediate_result({'default': 9 - x})\nnni.report_final_result(x)",
            "sweep.yaml": "search_space: {x: {_type: choice, _value: [1, 2]}}\n"
            "trial_command: python3 train.py\ntrial_code_directory: code\n"
            "tuner: {name: GridSearch, class_args: {optimize_mode: maximize}}",
        }
    )
    assert [(each["metric_score"], each["curve"]) for each in run()] == [(2, [7]), (1, [8])]
