import subprocess
import sys
from pathlib import Path

import models
import pytest
import pytorch_lightning as pl
import torch
import yaml
from sweeps import FOLDER, categories, config_for, events, run_grid, saved_results

from lightning_hpo import (
    ConfigError,
    HyperoptExecutor,
    HyperoptSampler,
    LightningExecutor,
    RandomSampler,
    SerialExecutor,
    SweepError,
    executor_registry,
)
from lightning_hpo.workers import memory

RATES = categories(lr=[0.1, 0.001, 0.03])
SPACE = {
    "model.lr": {"type": "float", "low": 1e-4, "high": 1, "scale": "log"},
    "model.width": {"type": "int", "low": 2, "high": 32},
}


def plain_loop(model, epochs):
    """The curve of a Trainer that knows nothing of us."""
    curve = []

    class Recorder(pl.Callback):
        def on_validation_end(self, trainer, pl_module):
            if not trainer.sanity_checking:
                curve.append(float(trainer.callback_metrics["val_loss"]))

    pl.seed_everything(42)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    pl.Trainer(accelerator="cpu", max_epochs=epochs, callbacks=[Recorder()], **quiet).fit(model())
    return curve


def default_search(config, kind=SerialExecutor, options=None, **arguments):
    executor = kind(None, "combined", "val_loss", "validation", **options or {})
    config = config | {"hyperopt": {"parameters": SPACE, "goal": "minimize"}}
    return executor.execute(config, experiment_name="sweep", **{"gpus": -1} | arguments)


def test_the_registry():
    assert executor_registry["lightning"] is LightningExecutor
    assert all(issubclass(kind, HyperoptExecutor) for kind in executor_registry.values())


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (SerialExecutor, {}),
        (LightningExecutor, {"num_workers": 2}),
        (LightningExecutor, {"num_workers": 1, "start_method": "spawn"}),
    ],
)
def test_scores_are_those_of_a_plain_loop(kind, options):
    results = run_grid(config_for(loader_workers=1), RATES, kind, **options)
    assert [result["status"] for result in results] == ["completed"] * 3
    for result in results:
        lr = result["parameters"]["model.lr"]
        assert result["curve"] == plain_loop(
            lambda lr=lr: models.Regressor(lr, loader_workers=1), 4
        )
        assert result["metric_score"] == min(result["curve"])
    assert saved_results() == results


@pytest.mark.parametrize("model", ["Regressor", "UnifiedRegressor"])
def test_the_best_files_hold_the_best_trial_at_its_best_epoch(model):
    config = config_for(model, trainer={"callbacks": [{"class_path": "models.Spoiler"}]})
    results = run_grid(config, categories(lr=[1e-5, 0.05]), SerialExecutor)
    best = results[1]
    assert best["curve"][-1] > best["metric_score"]
    loaded = getattr(models, model).load_from_checkpoint(FOLDER / "best.ckpt").eval()
    inputs, targets = models.rows(16, seed=1).tensors
    assert torch.nn.functional.mse_loss(loaded.layers(inputs), targets) == best["metric_score"]
    assert yaml.safe_load((FOLDER / "best.yaml").read_text())["model"]["init_args"]["lr"] == 0.05


def test_best_yaml_gives_the_same_score_in_lightning_cli(importable_tests):
    logger = {"class_path": "CSVLogger", "init_args": {"save_dir": "logs", "name": ""}}
    config = config_for(trainer={"logger": logger})
    (result,) = run_grid(config, categories(lr=[1e-05]), SerialExecutor)
    code = "from pytorch_lightning.cli import LightningCLI as C; t = C().trainer; "
    code += "print('\\n', float(t.callback_metrics['val_loss']))"
    command = [sys.executable, "-c", code, "fit", "--config", str(FOLDER / "best.yaml")]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(output.split()[-1]) == result["curve"][-1]


def test_nested_classes_data_and_optimizers_are_built_as_in_lightning_cli():
    network = {"class_path": "torch.nn.Linear", "init_args": {"in_features": 4, "out_features": 1}}
    config = config_for("Assembled", epochs=1, network=network) | {
        "data": {"class_path": "models.Data"},
        "optimizer": {"class_path": "torch.optim.SGD", "init_args": {"lr": 1.0}},
        "lr_scheduler": {
            "class_path": "torch.optim.lr_scheduler.StepLR",
            "init_args": {"step_size": 5},
        },
    }
    values = {
        "model.network.bias": [False],
        "model.init_args.sizes": [[1, 2]],
        "data.batch_size": [4],
        "optimizer.lr": [0.125],
        "trainer.max_epochs": [2, 3],
    }
    parameters = {name: {"type": "category", "values": each} for name, each in values.items()}
    results = run_grid(config, parameters, SerialExecutor)
    assert [len(result["curve"]) for result in results] == [2, 3]
    logged = results[0]["eval_stats"]["combined"]
    assert (logged["lr"], logged["batch_size"], logged["has_bias"]) == (0.125, 4, 0)


@pytest.mark.parametrize("model", ["Regressor", "UnifiedRegressor"])
def test_one_batch_is_not_taken_for_all_batches(model):
    limits = {"trainer.limit_train_batches": {"type": "category", "values": [1, 0.5]}}
    config = config_for(model, epochs=1, trainer={"val_check_interval": 1})
    assert [len(result["curve"]) for result in run_grid(config, limits, num_workers=1)] == [1, 2]


def test_one_key_of_a_default_dict_is_tuned_and_the_others_stay(capsys):
    config, parameters = config_for("SelfStarter", 1), categories(**{"options.a": [5, 6, 7, 8]})
    logged = run_grid(config, parameters, SerialExecutor)[0]["eval_stats"]["combined"]
    assert (logged["a"], logged["b"]) == (5, 2)
    assert "options:\n      a: 5\n      b: 2" in (FOLDER / "best.yaml").read_text()
    assert "Do the parameters reach the model?" in capsys.readouterr().out
    assert " at 0x" not in str(events("sweep"))  # a lambda's address would refuse any resume


def test_dotted_keys_in_the_config_count_and_give_way_to_parameters():
    config = config_for() | {"trainer.max_epochs": 2, "model.init_args.lr": 0.5}
    config["model"]["init_args.width"] = 3
    (result,) = run_grid(config, categories(lr=[0.01]), SerialExecutor)
    assert result["curve"] == plain_loop(lambda: models.Regressor(0.01, 3), 2)


def test_sweeps_of_one_name_do_not_share_a_dirpath(tmp_path_factory):
    weights = tmp_path_factory.mktemp("outside the project")
    callbacks = [{"class_path": "ModelCheckpoint", "init_args": {"dirpath": str(weights)}}]
    for output in "ab":
        config = config_for(epochs=1, trainer={"callbacks": callbacks})
        run_grid(config, categories(lr=[0.1]), SerialExecutor, {"output_directory": output})
    assert len(list(weights.glob("*/0"))) == 2


def test_a_sampler_of_ones_own_gets_raw_scores():
    class Halver(HyperoptSampler):
        def __init__(self):
            super().__init__("maximize", {})
            self.drawn_rates, self.scores = [], []

        def sample(self):
            if self.finished():
                raise IndexError
            self.drawn_rates.append(0.1 / 2 ** len(self.drawn_rates))
            return {"model.lr": self.drawn_rates[-1]}

        def update(self, sampled_parameters, metric_score):
            self.scores.append(metric_score)

        def finished(self):
            return len(self.drawn_rates) == 3

    sampler = Halver()
    results = SerialExecutor(sampler, "combined", "loss", "validation").execute(
        config_for(), gpus=-1
    )
    assert [result["metric_score"] for result in results] == sorted(sampler.scores, reverse=True)
    assert len(results) == 3


def test_an_assessor_stops_trials():
    sampler = RandomSampler("minimize", SPACE, num_samples=8)
    executor = SerialExecutor(sampler, "combined", "val_loss", "validation", assessor="medianstop")
    results = executor.execute(config_for(epochs=6), gpus=-1)
    lengths = {(result["status"], len(result["curve"]) == 6) for result in results}
    assert lengths == {("completed", True), ("stopped", False)}


def test_the_default_search_pauses_resumes_and_finishes_its_leader():
    config = config_for(epochs=12, lr=0.001, epoch_seconds=0.2)
    results = default_search(config, LightningExecutor, {"num_workers": 2}, budget=6)
    best, own = results[0], next(result for result in results if result["trial_id"] == 0)
    assert own["parameters"] == {"model.lr": 0.001, "model.width": 8}
    assert own["status"] == best["status"] == "completed"
    assert best["metric_score"] < own["metric_score"]
    assert len(results) > 6
    assert sum(len(result["curve"]) for result in results) <= 6 * 12
    resumed = {event["trial"] for event in events("start") if event["step"]}
    assert resumed
    for result in results:
        if result["trial_id"] in resumed:
            lr, width = result["parameters"].values()
            unbroken = plain_loop(lambda lr=lr, width=width: models.Regressor(lr, width), 12)
            assert result["curve"] == unbroken[: len(result["curve"])]
    assert len(list(FOLDER.glob("trials/*/hpo-best-*.ckpt"))) <= 3


def test_trials_that_can_neither_wait_nor_save_train_again(monkeypatch):
    monkeypatch.setattr(memory, "_MOST_WAITING", 0)
    config, options = config_for(epochs=12, epoch_seconds=0.1), {"num_workers": 1}
    results = default_search(config, LightningExecutor, options, budget=5, skip_save_progress=True)
    assert events("pause")
    assert not any(event["step"] and "woken" not in event for event in events("start"))
    assert results[0]["status"] == "completed"
    lr, width = results[0]["parameters"].values()
    assert results[0]["curve"] == plain_loop(lambda: models.Regressor(lr, width), 12)
    assert (FOLDER / "best.ckpt").exists()


def test_a_short_fine_tune_is_stopped_in_mid_epoch():
    config = config_for(epochs=1, epoch_seconds=1, trainer={"val_check_interval": 1})
    results = default_search(config, num_samples=12)
    assert sum(len(result["curve"]) for result in results) < 0.8 * 12 * 4
    assert results[0]["status"] == "completed"


def test_without_limits_a_full_training_is_as_long_as_the_first():
    stopping = {"monitor": "val_loss", "min_delta": 100, "patience": 5}
    callbacks = [{"class_path": "EarlyStopping", "init_args": stopping}]
    results = default_search(config_for(epochs=None, trainer={"callbacks": callbacks}), budget=4)
    assert results[0]["status"] == "completed"
    assert 3 * 6 <= sum(len(result["curve"]) for result in results) <= 4 * 6


def test_a_time_limit_ends_the_sweep():
    results = default_search(config_for(epochs=5, epoch_seconds=0.05), time_limit="5s")
    assert len(results) > 1
    assert all(event["time"] < 5.1 for event in events("start"))


def test_trials_that_all_fail_alike_end_the_sweep():
    config = config_for("Troublemaker", trouble="raise")
    with pytest.raises(SweepError, match=r"(?s)all failed alike.*RuntimeError: no luck"):
        run_grid(config, categories(lr=[n / 100 for n in range(1, 20)]), SerialExecutor)
    assert [result["status"] for result in saved_results()] == ["failed"] * 4


def test_a_metric_that_is_never_logged_ends_the_sweep():
    executor = SerialExecutor(RandomSampler("minimize", SPACE), "combined", "val_los", "validation")
    with pytest.raises(SweepError, match="Did you mean 'val_loss'"):
        executor.execute(config_for(), gpus=-1, experiment_name="sweep")
    assert len(events("start")) == 1


def test_a_folder_is_never_reused():
    for _ in range(2):
        run_grid(config_for(epochs=1), categories(lr=[0.1]), SerialExecutor)
    assert sorted(path.name for path in FOLDER.parent.iterdir()) == ["sweep", "sweep-2"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize(
    ("trainer", "gpus"), [({}, 0), ({}, "0,1"), ({}, [1]), ({"accelerator": "gpu"}, None)]
)
def test_a_missing_gpu_is_an_error(trainer, gpus):
    with pytest.raises(ConfigError, match="sees no GPU"):
        run_grid(config_for(trainer=trainer), RATES, SerialExecutor, {"gpus": gpus})
    assert not FOLDER.parent.exists()


def test_parallel_trials_do_not_collide(tmp_path, monkeypatch):
    for name, value in {"NTASKS": "2", "PROCID": "1", "JOB_NAME": "night", "JOB_ID": "7"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    network = {"class_path": "torch.nn.Linear", "init_args": {"in_features": 4, "out_features": 1}}
    trainer = {
        "callbacks": [{"class_path": "ModelCheckpoint", "init_args": {"dirpath": "my weights"}}],
        "logger": {"class_path": "CSVLogger", "init_args": {"save_dir": "my logs"}},
    }
    config = config_for("Assembled", 2, trainer, network=network) | {
        "data": {"class_path": "models.Data", "init_args": {"download_to": "data.bin"}},
        "optimizer": {"class_path": "torch.optim.SGD", "init_args": {"lr": 0.1}},
    }
    output = tmp_path / "résultats 結果"
    results = run_grid(
        config, categories(flag=[True, False]), execute={"output_directory": output}, num_workers=2
    )
    assert [result["status"] for result in results] == ["completed"] * 2
    for trial in "01":
        assert len(list(output.glob(f"sweep/trials/{trial}/my weights/*.ckpt"))) == 1
        assert len(list(output.glob(f"sweep/trials/{trial}/my logs/**/metrics.csv"))) == 1
    assert not Path("my weights").exists()
    assert Path("data.bin").exists()
    assert (output / "sweep/best.ckpt").exists()


def test_ddp_trials_wait_and_wake_together(pausing_at_steps_1_and_3):
    config = config_for(epochs=5, trainer={"devices": 2})
    first, second = run_grid(config, categories(lr=[0.05], epoch_seconds=[0, 0.01]))
    starts = [each for each in events("start") if each["trial"] == 0]
    assert [(each["step"], "woken" in each) for each in starts] == [(0, 0), (1, 1), (3, 1)]
    assert first["curve"] == second["curve"] != plain_loop(models.Regressor, 5)


def test_ddp_trials_stop_and_fail_as_one():
    config = config_for("Troublemaker", trainer={"devices": 2, "strategy": "ddp"})
    results = run_grid(config, categories(trouble=["nan", "raise", "segfault", "none"]))
    assert [result["status"] for result in results] == ["stopped", "failed", "failed", "completed"]


def test_a_misbehaving_trial_affects_no_other():
    troubles = ["none", "raise", "segfault", "exit", "hard_exit", "hang", "nan", "odd_signal"]
    troubles += ["flood", "odd_metric", "settings", "killed_once", "none again"]
    results = run_grid(
        config_for("Troublemaker"), categories(trouble=troubles), num_workers=1, trial_timeout=8
    )
    by_trouble = dict(zip(troubles, results, strict=True))
    errors = {
        "raise": 'raise RuntimeError(f"no luck',
        "segfault": "SIGSEGV",
        "exit": "SystemExit",
        "hard_exit": "exited with code 0",
        "hang": "trial_timeout",
        "odd_signal": "signal 35",
    }
    for trouble, text in errors.items():
        result = by_trouble[trouble]
        assert (result["status"], result["metric_score"]) == ("failed", None)
        assert text in result["error"]
    assert by_trouble["nan"]["status"] == "stopped"
    for trouble in ("flood", "odd_metric", "killed_once", "none again"):
        assert by_trouble[trouble]["curve"] == by_trouble["none"]["curve"], by_trouble[trouble]

    def file(trouble, name):
        return FOLDER / "trials" / str(troubles.index(trouble)) / name

    assert file("flood", "output.log").stat().st_size < 21 * 2**20
    assert len({file(trouble, "pid").read_text() for trouble in troubles}) == len(troubles)
