"""Each trial is one unbroken run in the user's loggers, with its parameters and its score."""

import csv
import itertools
import json
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
import pytorch_lightning as pl
import yaml
from models import Regressor
from pytorch_lightning.loggers import CSVLogger, Logger, TensorBoardLogger
from sweeps import FOLDER, config_for, events, run_grid
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from lightning_hpo import tune
from lightning_hpo.storage.checkpoints import TrialFiles
from lightning_hpo.sweep.coordinator import Coordinator

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("letting_go_at_steps_1_and_3"),
    pytest.mark.private_names,
]
STEPS = [3, 7, 11, 15]  # of the four validations
QUIET = {"accelerator": "cpu", "enable_progress_bar": False, "enable_checkpointing": False}
BOTH = [
    {"class_path": f"{kind}Logger", "init_args": {"save_dir": ".", "name": kind}}
    for kind in ("CSV", "TensorBoard")
]


def choice(*values):
    return {"type": "category", "values": list(values)}


def only_run(trial, name):
    (run,) = (FOLDER / "trials" / str(trial) / name).iterdir()
    return run


def read_csv(run):
    series = defaultdict(list)
    for row in csv.DictReader((run / "metrics.csv").read_text().splitlines()):
        for name, value in row.items():
            if value:
                series[name].append((int(row["step"]), float(value)))
    return series, yaml.safe_load((run / "hparams.yaml").read_text())


def read_tensorboard(run):
    """As TensorBoard does: files in the order of their names, and the first declaration."""
    series, declared = defaultdict(list), {}
    for path in sorted(run.glob("events.*")):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                if value.tag.startswith("_hparams_"):
                    data = HParamsPluginData.FromString(value.metadata.plugin_data.content)
                    declared.setdefault(data.WhichOneof("data"), data)
                else:
                    series[value.tag].append((event.step, value.simple_value))
    values = declared["session_start_info"].session_start_info.hparams
    parameters = {name: getattr(each, each.WhichOneof("kind")) for name, each in values.items()}
    metrics = [each.name.tag for each in declared["experiment"].experiment.metric_infos]
    assert "hpo/score" in metrics
    return series, parameters | {"declared": metrics}


def assert_whole(result, read, name, parameters=None):
    series, logged = read(only_run(result["trial_id"], name))
    assert series["val_loss"] == list(zip(STEPS, result["curve"], strict=True))
    assert [step for step, _ in series["train_loss"]] == STEPS
    assert series["hpo/score"] == list(
        zip(STEPS, itertools.accumulate(result["curve"], min), strict=True)
    )
    assert (parameters or result["parameters"]).items() <= logged.items()
    return series, logged


def tune_here(train, parameters, **options):
    options |= {"metric": "val_loss", "sampler": "grid", "experiment_name": "sweep"}
    return tune(train, parameters, gpus=-1, **options)


def test_a_config_sweep():
    space = {"model.lr": choice(0.01), "trainer.gradient_clip_val": choice(2.0)}
    config = config_for("UnifiedRegressor", trainer={"logger": BOTH})
    results = run_grid(config, space)
    assert len(events("start")) == 3
    for result in results:
        for read, name in ((read_csv, "CSV"), (read_tensorboard, "TensorBoard")):
            series, logged = assert_whole(result, read, name)
            assert logged["width"] == 8
            assert "hp_metric" not in series


@pytest.mark.parametrize("lost", ["the latest checkpoint", "all checkpoints"])
def test_steps_that_a_crash_made_void_are_dropped(lost, monkeypatch):
    task_for, crashes = Coordinator._task_for, []
    folder = FOLDER.absolute() / "trials/0"

    def losing(coordinator, trial):
        if trial.steps == 1 and not crashes:
            shutil.copy(folder / "hpo-resume-1.ckpt", "earlier.ckpt")
        if trial.steps == 3 and not crashes:
            crashes.append(trial)
            TrialFiles(folder).remove("resume")
            if lost == "the latest checkpoint":
                shutil.copy("earlier.ckpt", folder / "hpo-resume-1.ckpt")
        return task_for(coordinator, trial)

    monkeypatch.setattr(Coordinator, "_task_for", losing)
    config = config_for(trainer={"logger": BOTH})
    (result,) = run_grid(config, {"model.lr": choice(0.01)})
    assert len(events("report")) > 4
    assert_whole(result, read_csv, "CSV")
    assert_whole(result, read_tensorboard, "TensorBoard")


def test_a_function_that_validates_first_and_declares_its_own_metrics():
    class Declaring(Regressor):
        def on_train_start(self):
            self.logger.log_hyperparams(self.hparams, {"own": 0.5})

    def train(parameters):
        board = TensorBoardLogger(".", "TensorBoard", default_hp_metric=False)
        trainer = pl.Trainer(max_epochs=4, logger=[board, CSVLogger(".", "CSV")], **QUIET)
        model = Declaring(lr=parameters["lr"] / 2)
        trainer.validate(model, verbose=False)
        trainer.fit(model)

    tune_here(train, {"lr": choice(0.02), "unsaved": choice("x")})
    for read, name in ((read_csv, "CSV"), (read_tensorboard, "TensorBoard")):
        series, logged = read(only_run(0, name))
        assert [step for step, _ in series["val_loss"]] == [0, *STEPS]
        assert {"lr": 0.01, "hpo/lr": 0.02, "unsaved": "x"}.items() <= logged.items()
    assert series["own"] == [(0, 0.5)]
    assert "own" in logged["declared"]


@pytest.mark.parametrize("split", ["training", "test"])
def test_a_score_on_another_split(split):
    class Tested(Regressor):
        def test_step(self, batch):
            self.log("test_loss", 0.25)

    def train(parameters):
        trainer, model = pl.Trainer(max_epochs=4, **QUIET), Tested(**parameters)
        trainer.fit(model)
        trainer.test(model, model.val_dataloader(), verbose=False)

    options = {"sampler": "grid", "experiment_name": "sweep"}
    results = tune(train, {"lr": choice(0.02)}, "loss", gpus=-1, split=split, **options)
    series, _ = read_tensorboard(only_run(0, "lightning_logs"))
    assert [value for _, value in series["hpo/score"]] == [results.best_score]


def test_a_logger_of_another_kind():
    class Lines(Logger):
        name, version = "lines", 0

        def log_hyperparams(self, params):
            self.log_metrics(dict(params), None)

        def log_metrics(self, metrics, step):
            with Path("lines").open("a") as file:
                print(json.dumps(metrics | {"step": step}), file=file)

    def train(parameters):
        pl.Trainer(max_epochs=4, logger=Lines(), **QUIET).fit(Regressor())

    results = tune_here(train, {"batch": choice(7)})
    lines = [json.loads(line) for line in (FOLDER / "trials/0/lines").read_text().splitlines()]
    assert {"batch": 7, "step": None} in lines
    assert [line["step"] for line in lines if "val_loss" in line] == STEPS
    assert [line["hpo/score"] for line in lines if "hpo/score" in line][-1] == results.best_score
