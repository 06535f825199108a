import subprocess
import sys
import threading
from pathlib import Path

import nbclient
import nbformat
import pytest
import pytorch_lightning as pl
import torch
from models import Regressor
from sweeps import EXAMPLES, events, saved_results

from lightning_hpo import ConfigError, GridSampler, SweepError, report, tune

SPACE = {"lr": {"type": "float", "low": 1e-4, "high": 1, "scale": "log"}}
RATES = {"lr": {"type": "category", "values": [0.1, 0.01]}}
FOLDER = Path("results/hyperopt")


def here(train, parameters=RATES, **options):
    return tune(train, parameters, gpus=-1, executor="serial", **options)


@pytest.mark.usefixtures("pausing_at_steps_1_and_3")
@pytest.mark.private_names
def test_a_closure_over_a_local_class_is_paused_and_resumed():
    class Local(Regressor):
        pass

    calls = []

    def train(parameters):
        calls.append(parameters)
        assert len(calls) == 1, "another trial's doings show"
        trainer = pl.Trainer(max_epochs=9, accelerator="cpu", enable_progress_bar=False)
        trainer.fit(Local(parameters["lr"]))
        assert trainer.current_epoch == 9
        return trainer.callback_metrics["val_loss"]

    results = tune(train, SPACE, metric="val_loss", budget=3, gpus=-1, num_workers=2)
    assert "failed" not in {trial["status"] for trial in results}
    assert any(event["step"] for event in events("start", FOLDER))
    assert not Path("lightning_logs").exists()
    pl.seed_everything(42)
    assert train(results.best_parameters) == results[0]["curve"][-1]
    assert (
        torch.load(results.best_checkpoint)["hyper_parameters"]["lr"]
        == results.best_parameters["lr"]
    )
    frame = results.to_dataframe()
    assert list(frame["lr"]) == [trial["parameters"]["lr"] for trial in results]
    assert frame["metric_score"].min() == results.best_score
    assert f"{results.best_score:.5g}" in repr(results)


@pytest.mark.parametrize(
    "options",
    [
        {"max_epochs": 3},
        {"max_steps": 9},
        {"max_epochs": 3, "check_val_every_n_epoch": 2},
        {"max_epochs": 9, "callbacks": [pl.callbacks.EarlyStopping("val_loss", 100, patience=2)]},
        {"max_epochs": 999, "max_time": {"milliseconds": 200}},
    ],
)
def test_a_finished_trial_can_test_from_lightnings_default_checkpoint(options):
    def train(parameters):
        trainer = pl.Trainer(accelerator="cpu", **options)
        trainer.fit(Regressor())
        trainer.validate(ckpt_path="best")

    assert here(train, budget=1)[0]["status"] == "completed"


def test_a_trial_saves_and_finds_its_own_checkpoints_and_leaves_the_users_alone():
    def train(parameters):
        keeping = pl.callbacks.ModelCheckpoint("weights", "best", monitor="val_loss")
        trainer = pl.Trainer(max_epochs=1, accelerator="cpu", callbacks=[keeping])
        trainer.fit(Regressor(parameters["lr"]), ckpt_path="last")
        trainer.save_checkpoint("final.ckpt")
        trainer.validate(ckpt_path="weights/best.ckpt")
        assert Regressor.load_from_checkpoint("final.ckpt").lr == parameters["lr"]

    Path("final.ckpt").write_text("mine")
    assert [trial["status"] for trial in here(train, sampler="grid")] == ["completed"] * 2
    assert Path("final.ckpt").read_text() == "mine"


def test_resuming_every_trial_from_an_old_run_is_refused():
    Path("old.ckpt").touch()
    with pytest.raises(SweepError, match=r"told to resume from old\.ckpt"):
        here(lambda _: pl.Trainer(max_epochs=1).fit(Regressor(), ckpt_path="old.ckpt"))


@pytest.mark.skipif(torch.__version__ < "2.9", reason="fp32_precision came with torch 2.9.")
def test_categories_arrive_as_they_were_given_and_settings_are_put_back():
    def train(parameters):
        assert torch.backends.cuda.matmul.fp32_precision != "tf32"
        assert not torch.backends.cudnn.benchmark
        torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.benchmark = "tf32", True
        return parameters["activation"]()(torch.tensor(-1.0)) * hash(parameters["shape"]) ** 0

    values = {"activation": [torch.nn.ReLU, torch.nn.Tanh], "shape": [(1, 2)]}
    results = here(train, {k: {"type": "category", "values": v} for k, v in values.items()})
    assert [trial["status"] for trial in results] == ["completed"] * 2
    assert results.best_parameters == {"activation": torch.nn.Tanh, "shape": (1, 2)}


MAIN_CLASSES = """
import dataclasses, lightning_hpo, models, pytorch_lightning as pl

@dataclasses.dataclass
class Options:
    lr: float

class Model(models.Regressor):
    def __init__(self, options):
        super().__init__(options.lr)

def train(parameters):
    pl.Trainer(max_epochs=1).fit(Model(Options(**parameters)))

results = lightning_hpo.tune(train, {"lr": {"type": "category", "values": [0.25]}}, gpus=-1)
print(Model.load_from_checkpoint(results.best_checkpoint, weights_only=False).hparams.options)
"""


def test_a_checkpoint_can_hold_the_callers_own_classes(importable_tests):
    output = subprocess.check_output([sys.executable, "-c", MAIN_CLASSES], text=True)
    assert output.endswith("Options(lr=0.25)\n")


def test_a_lambda_that_returns_its_score():
    results = here(
        lambda p: (p["x"] - 0.3) ** 2, {"x": {"type": "float", "low": 0, "high": 1}}, budget=20
    )
    assert len(results) == 20
    assert results.best_parameters["x"] == pytest.approx(0.3, abs=0.05)
    assert results.best_checkpoint is None


def test_a_plain_loop_is_stopped_and_not_paused_by_the_serial_executor():
    def train(parameters):
        for epoch in range(1, 28):
            report(abs(parameters["lr"] - 0.01) + 1 / epoch, horizon=27)

    results = here(train, SPACE, budget=5)
    assert len(results[0]["curve"]) == 27
    assert len(results) > 5
    assert events("pause", FOLDER) == []


def test_report_does_nothing_outside_a_trial():
    assert report(1.0) is None
    assert not hasattr(pl.Trainer.fit, "__wrapped__")


def fit_twice(parameters):
    for _ in range(2):
        trainer = pl.Trainer(max_epochs=1, accelerator="cpu")
        trainer.fit(Regressor(parameters["lr"]))
    return 1 + parameters["lr"]


def test_fitting_twice_names_the_cause_and_the_way_out():
    with pytest.raises(SweepError, match=r"a second time.*follow_fit"):
        here(fit_twice, metric="val_loss")
    assert (
        here(fit_twice, sampler=GridSampler("maximize", RATES), follow_fit=False).best_score == 1.1
    )


def test_a_function_that_reports_nothing():
    with pytest.raises(SweepError, match=r"without a whole Trainer\.fit"):
        here(lambda parameters: None)


def test_no_success_is_an_error_with_the_traceback():
    with pytest.raises(SweepError, match="ZeroDivisionError"):
        here(lambda parameters: 1 / 0)


def test_a_closure_that_cannot_be_sent():
    lock = threading.Lock()
    with pytest.raises(ConfigError, match=r"cannot be sent to the trials.*lock"):
        here(lambda parameters: lock.locked())


def test_a_function_can_run_ddp():
    def train(parameters):
        pl.Trainer(max_epochs=2, accelerator="cpu", devices=2).fit(Regressor(parameters["lr"]))

    with pytest.raises(SweepError, match="gpus_per_trial"):
        here(train)
    results = tune(train, RATES, sampler="grid", gpus=-1, executor={"gpus_per_trial": 2})
    assert [len(trial["curve"]) for trial in results] == [2, 2]


def test_the_example_loop_which_has_no_main_guard():
    subprocess.run([sys.executable, EXAMPLES / "plain_loop.py"], check=True, capture_output=True)
    assert max(trial["metric_score"] for trial in saved_results(FOLDER)) > 0.95
    assert "layers.0.weight" in torch.load(FOLDER / "best.ckpt")


def test_the_example_notebook():
    notebook = nbformat.read(EXAMPLES / "notebook.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=".")
    assert "weight_decay" in notebook.cells[-1].outputs[-1].data["text/html"]
    assert min(trial["metric_score"] for trial in saved_results(FOLDER)) < 0.5


def test_torch_save_replaces_no_file_of_the_users():
    def train(parameters):
        for name in ("model.pt", "exports/model.pt", "new.pt"):
            torch.save(parameters["x"], name)
            assert torch.load(name) == parameters["x"]
        return parameters["x"]

    Path("exports").mkdir()
    for name in ("model.pt", "exports/model.pt"):
        torch.save("mine", name)
    space = {"x": {"type": "category", "values": [1, 2]}}
    results = tune(train, space, sampler="grid", executor="serial", gpus=-1)
    assert [result["status"] for result in results] == ["completed"] * 2
    assert torch.load("model.pt") == torch.load("exports/model.pt") == "mine"
    assert torch.load(results.folder / "trials/1/model.pt") == 2


def test_one_of_optunas_samplers_can_be_passed():
    import optuna

    sampler = optuna.samplers.RandomSampler(seed=0)
    assert len(here(lambda parameters: parameters["lr"], SPACE, sampler=sampler, budget=3)) == 3
