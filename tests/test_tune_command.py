"""`lightning-hpo tune -- python train.py`, on scripts that know nothing of us."""

import importlib.util
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from sweeps import config_for, events, pause_at, saved_results, write_sweep

from lightning_hpo.cli import main

pytestmark = pytest.mark.usefixtures("importable_tests", "own_import_path")

# In the layout of the lightning-hydra-template.
PROJECT = {
    ".project-root": "",
    "configs/train.yaml": """
defaults: [_self_, {model: small}, {paths: default}, {hydra: default}]
seed: 3
trainer:
  _target_: pytorch_lightning.Trainer
  default_root_dir: ${paths.output_dir}
  max_epochs: 3
  accelerator: cpu
checkpoint:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  dirpath: ${paths.output_dir}/checkpoints
  monitor: val_loss
""",
    "configs/model/small.yaml": "{_target_: src.net.Net, lr: 0.01, label_smoothing: 0.1}",
    "configs/paths/default.yaml": """
root_dir: ${oc.env:PROJECT_ROOT}
log_dir: ${paths.root_dir}/logs
output_dir: ${hydra:runtime.output_dir}
""",
    "configs/hydra/default.yaml": "run:\n  dir: ${paths.log_dir}/${now:%H-%M}",
    "src/net.py": """
from models import Regressor
class Net(Regressor):
    def __init__(self, lr, label_smoothing):
        super().__init__(lr)
""",
    "src/train.py": """
import hydra, rootutils
import pytorch_lightning as pl
rootutils.setup_root(__file__, indicator=".project-root", pythonpath=True)

@hydra.main(version_base="1.3", config_path="../configs", config_name="train.yaml")
def main(config):
    pl.seed_everything(config.seed)
    callbacks = [hydra.utils.instantiate(config.checkpoint)]
    trainer = hydra.utils.instantiate(config.trainer, callbacks=callbacks)
    trainer.fit(hydra.utils.instantiate(config.model))
    print("\\n", float(callbacks[0].best_model_score))

main()
""",
}


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="Hydra 1.3 does not start on Python 3.14.")
def test_a_hydra_project_is_tuned_resumed_and_trained_again(capsys):
    write(PROJECT)
    before, folder = files_in("."), Path("results/train")
    command = ["--", "python", "src/train.py", "--config-name", "train.yaml", "seed=4"]
    assert main(["tune", "--gpus=-1", "--budget=2", *command]) == 0
    output = capsys.readouterr().out
    assert "Metric: minimize val_loss\n  model.lr: 0.002 to 0.3, log scale (now 0.01)\n" in output
    written = yaml.safe_load(Path("results/train.yaml").read_text())
    assert written["command"] == shlex.join(command[1:])
    assert list(written["hyperopt"]["parameters"]) == ["model.lr"]
    assert written["hyperopt"]["start_with"] == [{"model.lr": 0.1}]
    assert {k: v for k, v in files_in(".").items() if k.parts[0] != "results"} == before

    baseline, probe, *_ = saved_results(folder)
    assert baseline["parameters"] == {"model.lr": 0.01}
    assert probe["parameters"] == {"model.lr": 0.1}
    assert not (folder / "code/project/results").exists()

    trials = len(saved_results(folder))
    assert main(["tune", "--gpus=-1", "--budget=3", "--resume", *command]) == 0
    output = capsys.readouterr().out
    assert "as written" not in output
    assert len(saved_results(folder)) >= trials

    kept = files_in(folder)
    again = shlex.split(output.rpartition("To train the best again:\n")[2])
    words = [sys.executable if word == "python" else word for word in again]
    score = float(subprocess.check_output(["env", *words], text=True).split()[-1])
    assert score == min(result["metric_score"] for result in saved_results(folder))
    assert files_in(folder) == kept
    assert list(Path("logs").glob("*/checkpoints/*.ckpt"))


HUGGING_FACE = """
import torch
from transformers import GPT2Config, GPT2LMHeadModel, HfArgumentParser, Trainer, TrainingArguments

(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
torch.manual_seed(0)
rows = (torch.arange(64)[:, None] + torch.arange(8)) % 16
data = [{"input_ids": row, "labels": row} for row in rows]
model = GPT2LMHeadModel(GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1))
trainer = Trainer(model, arguments, train_dataset=data, eval_dataset=data[:8])
trainer.train()
trainer.evaluate(data[8:16])
history = [each["eval_loss"] for each in trainer.state.log_history if "eval_loss" in each]
print(history[:-1], file=open("curve.txt", "w"))
"""


def test_hugging_faces_trainer_is_followed_paused_and_stopped(monkeypatch):
    if importlib.util.find_spec("transformers") is None:
        pytest.skip("transformers is not installed; .ci/run has it.")
    Path("train.py").write_text(HUGGING_FACE)
    pause_at((1,), monkeypatch)
    command = (
        "python train.py --output_dir out --use_cpu --max_steps 14 --eval_strategy steps "
        "--eval_steps 4 --max_grad_norm 0 --optim sgd"
    )
    rates = {"learning_rate": {"type": "category", "values": [0.1, 1e30]}}
    write_sweep({"command": command}, metric="eval_loss", parameters=rates, sampler="grid")
    assert main(["sweep", "sweep.yaml", "--gpus=-1", "--workers=1"]) == 0
    by_rate = {each["parameters"]["learning_rate"]: each for each in saved_results()}
    good, diverged = by_rate[0.1], by_rate[1e30]
    own = Path(f"results/sweep/trials/{good['trial_id']}/curve.txt")
    assert good["curve"] == yaml.safe_load(own.read_text())
    assert {event["horizon"] for event in events("report")} == {len(good["curve"])}
    assert any(event["trial"] == good["trial_id"] for event in events("pause"))
    assert diverged["status"] == "stopped"
    assert "lm_head.weight" in torch.load("results/sweep/best.ckpt")
    assert not Path("out").exists()


def test_auto_in_a_config_keeps_its_range_when_the_sweep_resumes(capsys):
    keys = {"parameters": {"model.lr": "auto"}, "executor": "serial"}
    for count in (1, 2):
        write_sweep(config_for(epochs=1, lr=0.01), num_samples=count, **keys)
        assert main(["sweep", "sweep.yaml", "--gpus=-1", "--resume"]) == 0
    assert capsys.readouterr().out.count("model.lr: 0.002 to 0.3, log scale (now 0.01)") == 1
    first, second = (each["parameters"]["model.lr"] for each in saved_results())
    assert first == 0.01 != second


def test_a_value_that_does_not_arrive_ends_a_sweep_in_which_others_have(capsys):
    Path("train.py").write_text("""
import argparse, lightning_hpo
parser = argparse.ArgumentParser()
parser.add_argument("--depth", type=lambda word: int(float(word)))
parser.add_argument("--set")
lightning_hpo.report(int(parser.parse_args().set.removeprefix("width:")))
""")
    parameters = {
        "depth": {"type": "category", "values": [1, 2.5, 3]},
        "width": {"type": "category", "values": [7], "argument": "--set width:{value}"},
    }
    write_sweep({"command": "python train.py"}, parameters=parameters, sampler="grid")
    assert main(["sweep", "sweep.yaml", "--gpus=-1", "--workers=1"]) == 1
    assert "depth: the value 2.5 reached the script as 2" in capsys.readouterr().err
    assert [each["metric_score"] for each in saved_results()] == [7]


def test_a_command_is_needed(capsys):
    assert main(["tune", "--budget", "3"]) == 2
    assert "lightning-hpo tune -- python train.py" in capsys.readouterr().err


def test_each_sweep_resumes_with_the_file_that_it_ran(capsys):
    Path("train.py").write_text("""
import argparse, lightning_hpo
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
lightning_hpo.report({"val_loss": parser.parse_args().lr}, horizon=1)
""")

    def tune(*options):
        assert main(["tune", "--gpus=-1", "--workers=1", *options, "--", "python", "train.py"]) == 0
        return capsys.readouterr().out

    assert "lightning-hpo sweep results/train.yaml --gpus=-1 --workers=1\n" in tune("--dry-run")
    edited = Path("results/train.yaml").read_text().replace("minimize", "maximize")
    Path("results/train.yaml").write_text(edited)
    assert "file is results/train.yaml" in tune("--dry-run", "--resume")
    assert "file is results/train-2.yaml" in tune("--budget=1")
    assert "file is results/train-2.yaml" in tune("--dry-run", "--resume")
    assert len(saved_results(Path("results/train-2"))) == 1
    assert Path("results/train.yaml").read_text() == edited
