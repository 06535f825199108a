"""Scouts look before the user's first validation, and change nothing that a trial computes."""

import importlib.util
import math
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sweeps import FOLDER, config_for, events, saved_results, write_sweep

from lightning_hpo import Study
from lightning_hpo.cli import main
from lightning_hpo.core.trial import Schedule, State
from lightning_hpo.storage.folder import trial_files
from lightning_hpo.storage.state import SweepState

UNIT = {"type": "float", "low": 0, "high": 1}
PLANE = {"x": UNIT, "y": UNIT}


def learning(p, progress):
    return (0.1 + (p["x"] - 0.7) ** 2 + (p["y"] - 0.2) ** 2) * (1 + 1 / (1 + 30 * progress))


def run(study, horizon=2, workers=1, look=learning, look_seconds=None, **facts):
    """The workers take turns. A full run takes 100 seconds."""
    running = []
    while True:
        while len(running) < workers and (trial := study.ask()):
            running.append(trial)
        if not running:
            return study
        trial = running.pop(0)
        if trial.scout_share:
            seconds = look_seconds or 100 * trial.scout_share
            study.report_look(trial.id, look(trial.parameters, trial.scout_share), seconds=seconds)
            continue
        value = learning(trial.parameters, (trial.steps + 1) / horizon)
        options = {"can_scout": True, "seconds": 100 / horizon} | facts
        if study.report(trial.id, value, horizon, **options) != "continue":
            continue
        if trial.steps == horizon:
            study.finish(trial.id)
        else:
            running.append(trial)


def scouted(study):
    return [trial for trial in study.trials if trial.look]


@pytest.mark.parametrize("workers", [1, 2, 4])
def test_two_epochs_and_a_budget_of_six_see_18_configurations(workers):
    first = {"x": 0.3, "y": 0.6}
    study = run(Study(PLANE, budget=6, first=first), workers=workers)
    assert len(study.trials) >= 18
    assert study.baseline.look is None
    assert study.baseline.state is study.leader.state is State.COMPLETED
    assert len(run(Study(PLANE, budget=6, scouts=False), workers=workers).trials) < 10


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    budget=st.floats(1, 9),
    horizon=st.integers(1, 6),
    workers=st.integers(1, 5),
    odd=st.sampled_from([-1e9, math.nan, math.inf, None]),
)
def test_scouts_count_in_the_budget_and_never_score(budget, horizon, workers, odd):
    def look(p, progress):
        return odd if p["y"] > 0.6 else learning(p, progress)

    study = run(Study(PLANE, budget=budget), horizon, workers, look)
    trained = sum(trial.steps for trial in study.trials) / horizon
    assert study.spent == pytest.approx(trained + sum(t.look.share for t in scouted(study)))
    assert study.spent <= budget + 1e-9
    assert study.leader.state is State.COMPLETED
    assert study.leader.score == learning(study.leader.parameters, 1)
    assert all(trial.score is None for trial in study.trials if not trial.steps)


@pytest.mark.parametrize(
    ("arguments", "facts"),
    [
        ({}, {"horizon": 20}),
        ({}, {"can_scout": False}),
        ({}, {"can_pause": False}),
        ({}, {"horizon": 3, "earliest": 2}),
        ({}, {"schedule": Schedule(warm_up=0.4)}),
        ({}, {"overhead": 200}),
        ({"num_samples": 8}, {}),
        ({"sampler": "random", "assessor": "halving"}, {}),
        ({"require": {"size": {"max": 1}}}, {"logged": {"size": 0}}),
    ],
)
def test_where_there_are_no_scouts(arguments, facts):
    assert not scouted(run(Study(PLANE, budget=6, **arguments), **facts))


def options(count):
    values = [index / count for index in range(count)]
    return {"x": {"type": "category", "values": values}, "y": {"type": "category", "values": [0.2]}}


@pytest.mark.parametrize("budget", [10, None])
def test_a_small_space_is_not_scouted(budget):
    study = run(Study(options(5), budget=budget))
    assert [bool(trial.values) for trial in study.trials] == [True] * 5
    assert not scouted(study)


def test_the_best_scout_goes_on_when_a_space_is_used_up():
    study = run(Study(options(12), budget=6), workers=4)
    assert min(scouted(study), key=lambda trial: trial.scouted_loss).values


def test_a_scout_looks_after_the_warm_up():
    study = run(Study(PLANE, budget=6), schedule=Schedule(warm_up=0.15))
    assert {trial.look.share for trial in scouted(study)} == {0.15}


def test_scouts_end_if_their_validation_is_dear():
    assert len(scouted(run(Study(PLANE, budget=10), look_seconds=40))) == 1


def test_scouts_end_if_their_order_misleads():
    def reversed_order(p, progress):
        return 3 - learning(p, progress)

    study = run(Study(PLANE, budget=25), look=reversed_order)
    assert 8 <= len(scouted(study)) < 30
    assert not any(trial.look for trial in study.trials[-10:])
    assert study.leader.score < 0.115


def test_a_trial_whose_scout_fails_trains_without():
    study = run(Study(PLANE, budget=6), look=lambda p, progress: None)
    (trial,) = scouted(study)
    assert trial.values
    assert trial.error is None


@pytest.mark.parametrize(("horizon", "workers", "budget"), [(2, 4, 5), (2, 8, 8), (1, 8, 12)])
def test_scouts_that_fail_together_keep_to_the_budget(horizon, workers, budget):
    study = run(Study(PLANE, budget=budget), horizon, workers, lambda p, progress: None)
    assert scouted(study)
    assert study.spent <= budget + 1e-9
    assert study.leader.state is State.COMPLETED


SCRIPT = """
import argparse, os, time
import pytorch_lightning as pl
from models import Regressor, rows
from torch.utils.data import DataLoader

class FineTune(Regressor):
    def train_dataloader(self):
        return DataLoader(rows(160), 8, shuffle=True)

    def on_validation_end(self):
        if not self.trainer.sanity_checking:
            with open("own.txt", "a") as file:
                print(float(self.trainer.callback_metrics["val_loss"]), file=file)

    def on_validation_epoch_end(self):
        {more}

def train(lr):
    pl.seed_everything(0)
    trainer = pl.Trainer(accelerator="cpu", logger=pl.loggers.CSVLogger("logs"), {trainer})
    trainer.fit(FineTune(lr, epoch_seconds=0.12))

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.05)
    train(parser.parse_args().lr)
"""
RATES = {"lr": {"type": "float", "low": 1e-4, "high": 0.3, "scale": "log"}}


def sweep(trainer="max_epochs=2", more="pass", budget=4, **keys):
    Path("train.py").write_text(SCRIPT.format(trainer=trainer, more=more))
    keys |= {"metric": "val_loss", "parameters": RATES, "budget": budget}
    write_sweep({"command": "python train.py"}, **{"scouts": True} | keys)
    assert main(["sweep", "sweep.yaml", "--gpus=-1", "--workers=1", "--resume"]) == 0
    return saved_results()


@pytest.mark.private_names
@pytest.mark.usefixtures("importable_tests", "own_import_path")
@pytest.mark.parametrize(
    "trainer",
    [
        "max_epochs=2",
        pytest.param("max_epochs=2, check_val_every_n_epoch=2", marks=pytest.mark.slow),
        pytest.param("max_steps=40, val_check_interval=20", marks=pytest.mark.slow),
    ],
)
def test_a_promoted_trial_computes_what_it_would_alone(trainer):
    results = sweep(trainer)
    looked_at = [each for each in results if not each["curve"]]
    assert len(looked_at) >= 3
    for each in looked_at:
        assert each["metric_score"] is None
        assert math.isfinite(each["scout"]["value"])
        assert not trial_files(FOLDER, each["trial_id"]).own_files()
    promoted = max((each for each in results if "scout" in each), key=lambda r: len(r["curve"]))
    own = FOLDER / "trials" / str(promoted["trial_id"])
    assert list(map(float, (own / "own.txt").read_text().split())) == promoted["curve"]
    assert len(list(own.glob("logs/*/version_*"))) == 1
    assert "only scouted" in (FOLDER / "trials.csv").read_text("utf-8-sig")

    code = {"__name__": "alone"}
    exec(Path("train.py").read_text(), code)
    code["train"](promoted["parameters"]["lr"])
    alone = list(map(float, Path("own.txt").read_text().split()))
    assert promoted["curve"] == alone[: len(promoted["curve"])] != []


@pytest.mark.usefixtures("importable_tests", "own_import_path")
def test_a_scout_writes_to_no_shared_file_and_fails_no_trial():
    append = "print(self.global_step, file=open('all.txt', 'a'), flush=True)"
    results = sweep(more=append, shared_paths=["all.txt"])
    assert set(Path("all.txt").read_text().split()) == {"0", "20", "40"}
    (failed,) = events("scout")
    assert "A scout leaves no files" in failed["error"]
    assert all(each["metric_score"] is not None for each in results)


OUTSIDE = """if "LIGHTNING_HPO_SCOUT" in os.environ:
            os.makedirs(self.trainer.default_root_dir, exist_ok=True)
            print("scout", file=open(self.trainer.default_root_dir + "/notes.txt", "w"))

    def configure_callbacks(self):
        if "LIGHTNING_HPO_SCOUT" in os.environ:
            return pl.callbacks.ModelCheckpoint({folder!r}, every_n_train_steps=1)"""


@pytest.mark.slow
@pytest.mark.usefixtures("importable_tests", "own_import_path")
def test_a_scout_leaves_nothing_in_a_temporary_folder_of_the_users(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    (folder / "notes.txt").write_text("mine")
    sweep(f"max_epochs=2, default_root_dir={str(folder)!r}", OUTSIDE.format(folder=str(folder)))
    assert events("scout")
    assert not any(each.get("error") for each in events("scout"))
    assert [path.read_text() for path in folder.rglob("*") if path.is_file()] == ["mine"]


@pytest.mark.slow
@pytest.mark.usefixtures("importable_tests", "own_import_path")
def test_a_resumed_sweep_keeps_its_scouts_and_can_do_without():
    before = {each["trial_id"]: each["scout"] for each in sweep(budget=3) if "scout" in each}
    spent = SweepState.read(FOLDER).spent
    results = sweep(budget=5, scouts=False)
    assert before == {each["trial_id"]: each["scout"] for each in results if "scout" in each} != {}
    assert spent + 1 <= SweepState.read(FOLDER).spent <= 5


@pytest.mark.slow
@pytest.mark.usefixtures("importable_tests", "own_import_path")
def test_all_ranks_scout_together():
    config = config_for(epochs=2, epoch_seconds=3, trainer={"devices": 2, "strategy": "ddp"})
    write_sweep(
        config, metric="val_loss", parameters={"model.lr": RATES["lr"]}, budget=3, scouts=True
    )
    assert main(["sweep", "sweep.yaml", "--gpus=-1", "--workers=1"]) == 0
    assert events("scout")
    assert all(math.isfinite(each["value"]) for each in events("scout"))
    assert not any(each.get("error") for each in saved_results())


HUGGING_FACE = """
import time, torch
from transformers import GPT2Config, GPT2LMHeadModel, HfArgumentParser, Trainer, TrainingArguments

(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
torch.manual_seed(0)
data = [{"input_ids": r, "labels": r} for r in (torch.arange(160)[:, None] + torch.arange(8)) % 16]
model = GPT2LMHeadModel(GPT2Config(vocab_size=16, n_positions=8, n_embd=8, n_layer=1, n_head=1))
model.register_forward_hook(lambda *_: time.sleep(0.5))  # or a scout would not pay
trainer = Trainer(model, arguments, train_dataset=data, eval_dataset=data[:8])
trainer.train()
steps = [each["step"] for each in trainer.state.log_history if "eval_loss" in each]
print(*steps, file=open("steps.txt", "w"))
"""


@pytest.mark.usefixtures("own_import_path")
def test_hugging_faces_trainer_is_scouted():
    if importlib.util.find_spec("transformers") is None:
        pytest.skip("transformers is not installed; .ci/run has it.")
    Path("train.py").write_text(HUGGING_FACE)
    command = (
        "python train.py --output_dir out --use_cpu --num_train_epochs 2 --eval_strategy epoch"
    )
    rates = {"learning_rate": RATES["lr"]}
    write_sweep({"command": command}, metric="eval_loss", parameters=rates, budget=3, scouts=True)
    assert main(["sweep", "sweep.yaml", "--gpus=-1", "--workers=1"]) == 0
    assert len({each["value"] for each in events("scout")} - {None}) == len(events("scout")) >= 3
    whole = [each for each in saved_results() if "scout" in each and each["status"] == "completed"]
    assert (FOLDER / f"trials/{whole[0]['trial_id']}/steps.txt").read_text() == "20 40\n"
