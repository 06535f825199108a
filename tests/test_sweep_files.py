"""Sweep files in other tools' words, and as people save them."""

import enum
import json
import time
from pathlib import Path

import pytest
import pytorch_lightning as pl
import yaml
from models import Scripted

from lightning_hpo import AssessorCallback, ConfigError, Study, hyperopt
from lightning_hpo.config.sweep_file import opened
from lightning_hpo.space import read_space

pytestmark = pytest.mark.usefixtures("own_import_path")

MODEL = "model: models.Regressor\ntrainer: {max_epochs: 3, logger: false}\n"
SPACE = {"model.lr": {"_type": "loguniform", "_value": [1e-05, 0.1]}}
V1 = """
authorName: default
experimentName: example
trialConcurrency: 2
maxExecDuration: 1h
maxTrialNum: 7
trainingServicePlatform: local
searchSpacePath: space.json
useAnnotation: false
tuner: {builtinTunerName: TPE, classArgs: {optimize_mode: maximize}}
assessor: {builtinAssessorName: Curvefitting, classArgs: {epoch_num: 20, threshold: 0.9}}
trial: {command: python3 mnist.py, codeDir: ., gpuNum: 0}
"""
V2 = """
searchSpaceFile: space.json
trialCommand: python3 mnist.py
trialGpuNumber: 0
trialConcurrency: 2
maxExperimentDuration: 60m
maxTrialNumber: 7
tuner: {name: TPE, classArgs: {optimize_mode: maximize}}
assessor: {name: Curvefitting, classArgs: {epoch_num: 20, threshold: 0.9}}
trainingService: {platform: local}
"""


def read(text, name="sweep.yaml"):
    (path := Path("files", name)).parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    Path("files/space.json").write_text(json.dumps(SPACE, indent="\t"))
    with opened(path) as sweep:
        return sweep


@pytest.mark.parametrize("keys", [V1, V2])
@pytest.mark.parametrize("indent", ["", "  "])
def test_nnis_keys_work_at_the_top_and_in_the_section(keys, indent):
    sweep = read(f"{MODEL}hyperopt:\n  metric: score" + keys.replace("\n", f"\n{indent}"))
    section, executor = sweep.config["hyperopt"], sweep.executor
    assert set(sweep.config) == {"model", "trainer", "hyperopt"}
    assert (section["num_samples"], section["time_limit"], section["goal"]) == (7, 3600, "maximize")
    assert (executor.num_workers, sweep.arguments) == (2, {"gpus": -1})
    assert type(executor.hyperopt_sampler).__name__ == "TPESampler"
    assert executor.hyperopt_sampler.parameters == SPACE
    assert (executor.assessor.target_pos, executor.assessor.threshold) == (20, 0.9)


@pytest.mark.parametrize(
    "spec",
    [
        "{codeDir: code, classFileName: own_v1.py, className: Own, classArgs: {maxSteps: 2}}",
        "{codeDirectory: code, className: own_v2.Own, classArgs: {maxSteps: 2}}",
    ],
)
def test_a_users_assessor_stops_trials_in_a_sweep(spec):
    Path("files/code").mkdir(parents=True)
    for name in ("own_v1", "own_v2"):
        Path(f"files/code/{name}.py").write_text("from test_sweep_files import Impatient as Own")
    read(f"{MODEL}hyperopt: {{tuner: Random, assessor: {spec}, executor: serial, "
         "parameters: space.json, maxTrialNum: 2}")  # fmt: skip
    results = hyperopt("files/sweep.yaml", gpus=-1)
    assert [(each["status"], len(each["curve"])) for each in results] == [("stopped", 2)] * 2


class Impatient:
    """As if built on NNI itself, whose results are members of a plain Enum."""

    Result = enum.Enum("Result", {"Good": True, "Bad": False})

    def __init__(self, maxSteps):
        self.most, self.ends = maxSteps, []

    def assess_trial(self, trial_job_id, trial_history):
        assert isinstance(trial_job_id, str)
        return self.Result(len(trial_history) < self.most)

    def trial_end(self, trial_job_id, success):
        self.ends.append(success)


def test_an_assessor_built_on_nni_itself_works_in_the_callback_and_the_study():
    callback = AssessorCallback(assessor := Impatient(2))
    pl.Trainer(max_epochs=5, callbacks=[callback], logger=False).fit(Scripted([0.1, 0.2]))
    assert (callback.stopped, len(callback.curve), assessor.ends) == (True, 2, [False])
    study = Study(SPACE, sampler="random", assessor=assessor)
    trial = study.ask()
    assert [study.report(trial.id, 1.0, horizon=5) for _ in range(2)] == ["continue", "stop"]


def test_a_later_ludwig_section_is_understood(capsys):
    sweep = read(
        MODEL + "hyperopt:\n  parameters: space.json\n"
        "  search_alg: {type: hyperopt, random_state_seed: 3}\n"
        "  executor: {type: ray, num_samples: 9, time_budget_s: 60, max_concurrent_trials: 4,\n"
        "    cpu_resources_per_trial: 2, gpu_resources_per_trial: 0.5,\n"
        "    scheduler: {type: async_hyperband, max_t: 9}}"
    )
    section, executor = sweep.config["hyperopt"], sweep.executor
    assert (section["num_samples"], section["time_limit"], executor.num_workers) == (9, 60, 4)
    assert (executor.cpus_per_trial, executor.gpus_per_trial) == (2, 0.5)
    assert (type(executor.hyperopt_sampler).__name__, executor.hyperopt_sampler.seed) == (
        "TPESampler",
        3,
    )
    assert "runs as the assessor halving. It has no use for max_t." in capsys.readouterr().out


def test_grid_search_values_each_run_num_samples_times():
    parameters = SPACE | {"model.width": {"space": "grid_search", "values": [2, 4]}}
    read(
        f"{MODEL}hyperopt: {{parameters: {parameters}, executor: {{type: serial, num_samples: 2}}}}"
    )
    results = hyperopt("files/sweep.yaml", gpus=-1)
    assert sorted(result["parameters"]["model.width"] for result in results) == [2, 2, 4, 4]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("tuner: {name: Evolution}", "line 5: hyperopt.tuner: there is no Evolution.*cmaes"),
        ("tuner: {name: TPE}\n  metric: val_acc", "default would minimize 'val_acc'"),
        ("sampler: tpee", "Did you mean 'tpe'"),
        ("sampler: nowhere.Sampler", "importing nowhere.Sampler raised"),
        ("sampler: models.Data", "not a class with the method `sample`"),
        ("tuner: {name: TPE, classArgs: {optimize_mode: max}}\n  goal: min", "disagree"),
        ("maxTrialNum: 3\n  num_samples: 4", "set already"),
        ("maxExecDuration: soon", "line 5: hyperopt.maxExecDuration: expected a time"),
        ("searchSpaceFile: none.json", "none.json: No such file"),
        ("searchSpace: {a: {_type: choice}}", "line 5: hyperopt.searchSpace.a: `_value` is"),
        ("metric: [val_loss, size]", "give one for each metric"),
        ("metric: [a, b]\n  goal: [min, min]\n  sampler: bayes", "follows one metric"),
    ],
)
def test_a_mistake_is_named_with_its_line(keys, message):
    with pytest.raises(ConfigError, match=message):
        read(f"{MODEL}hyperopt:\n  parameters: space.json\n  {keys}")


CLEAN = """model: {class_path: models.Regressor, init_args: {scheduler: "café"}}
trainer: {max_epochs: 3, deterministic: true, logger: false}
hyperopt:
  goal: maximize
  metric: score
  budget: 5
  sampler: {type: random, num_samples: 3}
  parameters:
    model.lr: {type: float, low: 0.001, high: 0.1, scale: log}
    model.width: {type: int, low: 2, high: 8}
"""
AS_JSON = json.dumps(yaml.safe_load(CLEAN), indent="\t")


def meaning(sweep):
    sampler = sweep.executor.hyperopt_sampler
    config = {key: value for key, value in sweep.config.items() if key != "hyperopt"}
    return config, read_space(sampler.parameters), sampler.goal, sampler.num_samples


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "  # a note\r\n"),
        "---\n" + CLEAN + "...\n",
        CLEAN.replace("0.001", "1e-3").replace("high: 0.1", 'high: "1E-1"'),
        CLEAN.replace("low: 2", "low: '2'").replace("samples: 3", 'samples: "3"'),
        CLEAN.replace("\n  ", "\n\n  ").replace("budget: 5", "budget: 5.0"),
        CLEAN.replace("hyperopt", "HyperOpt").replace("goal: maximize", "Goal: MAXIMISE"),
        CLEAN.replace("type: float", "Type: Float").replace("type: random", "TYPE: Random"),
        CLEAN.replace("budget: 5", "budget: &n 3").replace("samples: 3", "samples: *n"),
        "x-range: &range {type: int, low: 2}\n" + CLEAN.replace("type: int, low: 2", "<<: *range"),
        AS_JSON,
        AS_JSON.replace("\n", "\r\n").encode("utf-8-sig"),
    ],
    ids=range(13),
)
def test_a_file_as_people_save_it_means_the_same(text):
    assert meaning(read(text)) == meaning(read(CLEAN))


def test_yes_no_and_quoted_numbers_reach_the_model_as_what_it_takes():
    text = """
    model: {class_path: models.Regressor, init_args: {persistent: false, lr: 0.1}}
    trainer: {max_epochs: 2, logger: false, fast_dev_run: false}
    hyperopt:
      executor: serial
      parameters:
        model.own_generator: {type: category, values: [true, false]}
        model.width: {type: category, values: [4, 8]}
    """
    sloppy = text.replace("false", "no").replace("true", "Yes").replace("0.1", '"1e-1"')
    runs = []
    for each in (text, sloppy.replace("[4, 8]", '["4", "8"]')):
        read(each)
        results = hyperopt("files/sweep.yaml", gpus=-1)
        runs.append({(r["trial_id"], r.get("baseline"), r["curve"][0]) for r in results})
    assert runs[0] == runs[1]
    assert any(is_baseline for _, is_baseline, _ in runs[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: " + "x" * 2**20, "larger than the limit"),
        ("a: " + "[" * 100_000, "nested more than"),
        ("a: [" + "1," * 400_000 + "]", "over 100,000 keys and values"),
        ("a: &a [*a]", "nested more than"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)),
            "over 100,000 keys and values",
        ),
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
    ],
    ids=range(6),
)
def test_a_file_past_the_limits_is_refused_quickly(text, message):
    began = time.process_time()
    with pytest.raises(ConfigError, match=message):
        read(text)
    assert time.process_time() - began < 5


def test_an_nni_space_with_bare_names_and_whole_floats_reaches_the_model_and_the_data():
    space = {"width": {"_type": "quniform", "_value": [4, 16, 4]}}
    space |= {
        "batch_size": {"_type": "choice", "_value": [16]},
        "max_epochs": {"_type": "randint", "_value": [1, 2]},
    }
    keys = {"searchSpace": space, "maxTrialNum": 1, "trialConcurrency": 1}
    config = {
        "model": "models.Regressor",
        "data": "models.Data",
        "hyperopt": {"executor": "serial"},
    }
    results = hyperopt(config | keys, gpus=-1)
    best = yaml.safe_load((results.folder / "best.yaml").read_text())
    assert repr(best["model"]["init_args"]) == repr(
        {"width": int(results.best_parameters["width"])}
    )
    assert (best["data"]["init_args"], best["trainer"]) == ({"batch_size": 16}, {"max_epochs": 1})


@pytest.mark.parametrize(
    ("keys", "goal"),
    [
        ("{tuner: Random, assessor: {name: Medianstop}}", "maximize"),
        ("{tuner: {name: TPE, classArgs: {tpe_args: {gamma: 1}}}}", "minimize"),
        ("{tuner: {name: GP, classArgs: {utility: ei}}}", "maximize"),
        ("{assessor: medianstop}", "minimize"),
    ],
)
def test_nnis_own_default_directions_hold(keys, goal):
    keys = yaml.safe_load(keys) | {"metric": "score", "parameters": SPACE}
    with opened({"hyperopt": keys, "trainingService": {"gpuIndices": [2, 3]}}) as sweep:
        assert (sweep.config["hyperopt"]["goal"], sweep.arguments["gpus"]) == (goal, [2, 3])
