"""W&B, MLflow and Comet, through their real clients, offline and on local files."""

import json
import os
import random
import signal
import zipfile
from collections import defaultdict
from pathlib import Path

import pytest
import pytorch_lightning as pl
from models import Regressor
from pytorch_lightning.loggers import CometLogger, MLFlowLogger, WandbLogger
from stateful import QUIET
from sweeps import events, pause_at, saved_results

from lightning_hpo import current_trial, tune
from lightning_hpo.runtime.recovery.pacing import Pacer

pytestmark = [pytest.mark.slow, pytest.mark.private_names]
# No telemetry, no error reports, and no questions to a cloud's metadata service.
OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_X_DISABLE_STATS": "true",
    "WANDB_X_DISABLE_META": "true",
    "WANDB_X_DISABLE_MACHINE_INFO": "true",
    "WANDB_CONSOLE": "off",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "COMET_START_ONLINE": "false",
    "COMET_ERROR_TRACKING_ENABLE": "false",
    "COMET_AUTO_LOG_ENV_DETAILS": "false",
    "COMET_AUTO_LOG_GIT_METADATA": "false",
    "COMET_AUTO_LOG_GIT_PATCH": "false",
    "COMET_AUTO_LOG_CO2": "false",
    "DO_NOT_TRACK": "true",
}
MLFLOW_STORES = ("file:./runs", "sqlite:///mlflow.db")


class Crashing(Regressor):
    """The first trial fills a cache, and so starts twice. The second is killed after a save."""

    def prepare_data(self):
        if not Path("cache").exists():
            Path("cache").write_text(str(random.random()))

    def on_train_epoch_start(self):
        trial = current_trial()
        Pacer.is_due = lambda _: self.current_epoch == 2
        if trial.id == 1 and self.current_epoch == 2 and not Path("killed").exists():
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)


def train(parameters):
    loggers = [MLFlowLogger(run_name="mine", tracking_uri=uri) for uri in MLFLOW_STORES]
    loggers += [WandbLogger(name="mine"), CometLogger(name="mine")]
    pl.Trainer(max_epochs=3, **QUIET | {"logger": loggers}).fit(Crashing(**parameters))


def comet_runs():
    runs = defaultdict(list)
    for path in Path(".cometml-runs").glob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            key = json.loads(archive.read("experiment.json"))["offline_id"]
            runs.setdefault(key, [])
            for line in archive.read("messages.json").splitlines():
                metric = json.loads(line)["payload"].get("metric") or {}
                if metric.get("metricName") == "val_loss":
                    runs[key].append((metric["step"], metric["metricValue"]))
    return [[value for _, value in sorted(each)] for each in runs.values()]


def test_each_trial_is_one_run_across_its_processes(monkeypatch, tmp_path):
    for name, value in (OFFLINE | {"HOME": str(tmp_path / "home")}).items():
        monkeypatch.setenv(name, value)
    pause_at((1,), monkeypatch, lets_go=True)
    space = {"lr": {"type": "category", "values": [0.01, 0.1]}}
    tune(train, space, "val_loss", sampler="grid", gpus=-1, num_workers=1, experiment_name="sweep")
    assert sorted(each["step"] for each in events("start")) == [0, 0, 0, 1, 1, 2]
    first, second = (result["curve"] for result in saved_results())
    curves = sorted([first, second])

    # Offline, Comet writes a stretch only as it ends, so the killed one's epoch is missing.
    assert sorted(comet_runs()) == sorted([first, second[::2]])

    stretches = [path.name.rpartition("-")[2] for path in Path("wandb").glob("offline-run-*")]
    assert sorted(map(stretches.count, set(stretches))) == [2, 3]

    for uri in MLFLOW_STORES:
        assert_runs_in_mlflow(uri, curves)


def assert_runs_in_mlflow(uri, curves):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("lightning_logs").experiment_id])
    histories = [client.get_metric_history(run.info.run_id, "val_loss") for run in runs]
    assert sorted([point.value for point in each] for each in histories) == curves
    assert sorted(run.data.params["lr"] for run in runs) == ["0.01", "0.1"]
    assert sorted(run.data.metrics["hpo/score"] for run in runs) == sorted(map(min, curves))
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert all(run.info.run_name.startswith("mine-sweep") for run in runs)
