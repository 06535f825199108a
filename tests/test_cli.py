import functools
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from sweeps import EXAMPLES, FOLDER, events, finish, saved_results, start

from lightning_hpo import ConfigError, SerialExecutor
from lightning_hpo.cli import main
from lightning_hpo.config import sweep_file
from lightning_hpo.config.loader import load
from lightning_hpo.config.section import HyperoptSection

pytestmark = pytest.mark.usefixtures("own_import_path")
SWEEP = """\
model: {class_path: models.Regressor, init_args: {lr: 1e-3}}
trainer: {max_epochs: 2, logger: false}
hyperopt:
  metric: val_loss
  goal: minimize
  parameters:
    model.lr: {type: float, low: 1e-4, high: 1e-1, scale: log}
    model.width: {type: int, low: 2, high: 8}
  sampler: {type: random, num_samples: 2}
  executor: serial
"""


def sweep(text, *arguments):
    Path("sweep.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return main(["sweep", "sweep.yaml", "--gpus", "-1", *arguments])


def test_the_example_sweep():
    output = finish(start(file=str(EXAMPLES / "sweep.yaml")))
    results = saved_results()
    assert output.startswith("Using the CPU: ")
    assert {result["status"] for result in results} == {"completed", "stopped"}
    assert max(result["metric_score"] for result in results) > 0.96
    assert "forecast" in output
    for name in ("best.yaml", "best.ckpt", "hyperopt_statistics.json", "report.html"):
        assert str(FOLDER / name) in output


def test_the_example_callback():
    command = [sys.executable, EXAMPLES / "callback.py"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Stopping after epoch" in output
    assert output.count("in 20 epochs") >= 2


def test_the_installed_command_and_study_do_not_import_torch():
    command = [Path(sysconfig.get_path("scripts"), "lightning-hpo"), "sweep", "--help"]
    assert "--resume" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    code = "import sys, lightning_hpo.cli; from lightning_hpo import Study, LightningExecutor; "
    subprocess.run([sys.executable, "-c", code + "sys.exit('torch' in sys.modules)"], check=True)


MISTAKES = [
    ("model.lr:", "model.lrr:", "line 7: hyperopt.parameters.model.lrr", "Did you mean 'lr'?"),
    ("model.lr:", "modle.lr:", "line 7: hyperopt.parameters.modle.lr", "Did you mean 'model'?"),
    ("model.width:", "trainer.max_epoch:", "line 8", "Did you mean 'max_epochs'?"),
    ("low: 2, high: 8", "low: 8, high: 2", "line 8: hyperopt.parameters.model.width", "low"),
    ("low: 1e-4", "low: 0", "line 7: hyperopt.parameters.model.lr", "log"),
    ("model.width:", "model.lr:", "line 8", "given twice, first on line 7"),
    ("type: int", "type: float", "line 8: hyperopt.parameters.model.width", "int"),
    ("type: int", "type: itn", "line 8", "Did you mean 'int'?"),
    ("scale: log", "scael: log", "line 7", "Did you mean 'scale'?"),
    ("goal:", "gaol:", "line 5: hyperopt.gaol", "Did you mean 'goal'?"),
    ("minimize", "minimze", "line 5: hyperopt.goal", "Did you mean 'minimize'?"),
    ("val_loss\n  goal: minimize", "val_acc", "hyperopt", "goal: maximize"),
    ("type: random", "type: rnadom", "line 9: hyperopt.sampler.type", "Did you mean 'random'?"),
    ("num_samples", "num_sample", "line 9", "Did you mean 'num_samples'?"),
    ("executor: serial", "assessor: curvefiting", "line 10", "Did you mean 'curvefitting'?"),
    ("executor: serial", "executor: {workers: 2}", "line 10", "Did you mean 'num_workers'?"),
    ("executor: serial", "time_limit: soon", "line 10: hyperopt.time_limit", "such as"),
    ("executor: serial", "budget: -1", "line 10: hyperopt.budget", "at least"),
    ("hyperopt:", "hyperop:", "line 3", "Did you mean 'hyperopt'?"),
    ("trainer:", "trainr:", "line 2", "Did you mean 'trainer'?"),
    ("max_epochs: 2", "max_epoch: 2", "line 2: trainer.max_epoch", "Did you mean 'max_epochs'?"),
    ("max_epochs: 2", "max_epochs: many", "line 2: trainer.max_epochs", "int"),
    ("logger: false", "precision: 17", "line 2: trainer.precision", "bf16"),
    ("logger: false", "strategy: dpp", "line 2: trainer.strategy", "Did you mean 'ddp'?"),
    ("logger: false", "val_check_interval: 2.5", "line 2: trainer.val_check_interval", "2.5"),
    ("logger: false", "num_nodes: 2", "line 2: trainer.num_nodes", "one machine"),
    ("models.Regressor", "models.Regresor", "line 1: model.class_path", "mean 'Regressor'?"),
    ("models.Regressor", "modles.Regressor", "line 1: model.class_path", "no module 'modles'"),
    ("models.Regressor", "models.Data", "line 1: model.class_path", "not a LightningModule"),
    ("{lr: 1e-3}", "{widht: 3}", "line 1: model.init_args.widht", "Did you mean 'width'?"),
    ("{lr: 1e-3}}", "{lr: 1e-3}", "line 2", "begins on line 1"),
    ("  metric", "\tmetric", "line 4", "not tabs"),
    (SWEEP, "", "sweep.yaml", "expected the sections"),
]


@pytest.mark.parametrize(("right", "wrong", "place", "help"), MISTAKES)
def test_a_mistake_is_named_before_any_training(right, wrong, place, help, capsys):
    assert sweep(SWEEP.replace(right, wrong)) == 2
    error = capsys.readouterr().err
    assert error.startswith("Error: sweep.yaml")
    assert place in error
    assert help in error
    assert len(error.splitlines()) <= 3
    assert not FOLDER.parent.exists()


def test_options_override_the_file_and_an_executor_needs_no_folder(capsys, monkeypatch):
    def execute(executor, config, **options):
        return [{"parameters": options, "metric_score": 0.25}]

    filed = functools.partial(HyperoptSection, arguments={"gpus": "3", "random_seed": 7})
    monkeypatch.setattr(sweep_file, "HyperoptSection", filed)
    monkeypatch.setattr(SerialExecutor, "execute", execute)
    assert sweep(SWEEP) == 0
    assert "0.25" in capsys.readouterr().out
    (result,) = saved_results(Path("results"), key="metric_score")
    assert (result["parameters"]["gpus"], result["parameters"]["random_seed"]) == ("-1", 7)


def test_a_missing_file(capsys):
    assert main(["sweep", "nowhere.yaml"]) == 2
    assert "nowhere.yaml: No such file" in capsys.readouterr().err


def test_it_fails_if_no_trial_succeeds(capsys):
    text = SWEEP.replace(
        "Regressor, init_args: {lr: 1e-3}", "Troublemaker, init_args: {trouble: raise}"
    )
    assert sweep(text.replace("model.width", "trainer.limit_train_batches")) == 1
    assert "RuntimeError: no luck" in capsys.readouterr().out


@pytest.mark.parametrize(
    "content",
    [
        SWEEP.replace("\n", "\r\n").encode("utf-8-sig"),
        SWEEP.encode("utf-16"),
        SWEEP.replace("1e-4", "'0.0001'").replace("num_samples: 2", "num_samples: '2'"),
        SWEEP.replace("minimize", "Minimize").replace("type: float", "Type: FLOAT"),
        "# café\n---\n"
        + SWEEP.replace("max_epochs: 2", "max_epochs: &n 2").replace("low: 2", "low: *n"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_sweep(content):
    assert sweep(SWEEP) == sweep(content) == 0
    assert saved_results(Path("results/sweep-2")) == saved_results()


def test_values_are_read_as_people_mean_them():
    Path("values.yaml").write_text("[1e-3, 1.0e3, -2E+2, 010, 1_000, 1:30, no, on, true, ~]")
    assert load(Path("values.yaml")).data == [
        0.001,
        1e3,
        -200,
        10,
        1000,
        "1:30",
        "no",
        "on",
        True,
        None,
    ]


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("[" * 5000 + "]" * 5000, "levels deep"),
        ("&a [*a]", "levels deep"),
        ("#" * 2**21, "limit of 1 MB"),
        ("- &0 [x]\n" + "".join(f"- &{n + 1} [*{n}, *{n}]\n" for n in range(40)), "aliases"),
    ],
    ids=["deep", "circular", "large", "aliases"],
)
def test_a_file_past_the_limits_is_refused(text, limit):
    Path("big.yaml").write_text(text)
    with pytest.raises(ConfigError, match=limit):
        load(Path("big.yaml"))


def test_with_no_limit_a_sweep_has_a_budget_of_ten():
    assert sweep(SWEEP.replace("{type: random, num_samples: 2}", "random")) == 0
    assert len(events("end")) == 10
