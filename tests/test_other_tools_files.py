"""Files in the forms that Ludwig, NNI and AutoGL accept."""

import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_hpo import ConfigError
from lightning_hpo.config.loader import load
from lightning_hpo.config.sweep_file import opened
from lightning_hpo.space import read_space

pytestmark = pytest.mark.usefixtures("own_import_path")

LUDWIG = "hyperopt:\n  parameters: {lr: {space: loguniform, lower: 0.001, upper: 0.1}}\n  "
NNI = "search_space: {lr: {_type: uniform, _value: [0, 1]}}\n"
AUTOGL = """
ensemble: {name: null}
hpo: {max_evals: 6, name: anneal}
models:
- name: sage
  hp_space: [{parameterName: depth, type: DISCRETE, feasiblePoints: '2'}]
trainer:
  name: Sampling
  hp_space:
  - {parameterName: fanout, type: NUMERICAL_LIST, numericalType: INTEGER, length: 3, minValue: 4,
     maxValue: 4, scalingType: LOG, cutPara: [depth], cutFunc: "lambda x:x[0]"}
"""


def read(text):
    Path("sweep.yaml").write_text(f"command: python train.py\n{text}")
    with opened("sweep.yaml") as sweep:
        return sweep


def outline(sweep):
    """The sampler, the assessor, the number of trials and the goal."""
    parts = sweep.executor.hyperopt_sampler, sweep.executor.assessor
    names = [part and type(part).__name__ for part in parts]
    names = [name and name.removesuffix("Sampler").removesuffix("Assessor") for name in names]
    section = sweep.config["hyperopt"]
    return *names, section.get("num_samples"), section["goal"][:3]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            LUDWIG + "sampler: {type: ray, num_samples: 2, scheduler: {type: fifo}}",
            ("Random", None, 2, "min"),
        ),
        (
            LUDWIG + "sampler: {type: ray, search_alg: {type: bohb, max_concurrent: 2},\n"
            "    scheduler: {type: hb_bohb, reduction_factor: 4}, num_samples: 8}\n"
            "  executor: {type: ray, kubernetes_namespace: ray, cpu_resources_per_trial: 2}",
            ("TPE", "Halving", 8, "min"),
        ),
        (
            LUDWIG + "executor: {type: ray, search_alg: skopt, scheduler: {}, num_samples: 3}",
            ("Bayes", None, 3, "min"),
        ),
        (
            LUDWIG + "eval_split: validation\n"
            "  search_alg: {type: variant_generator, points_to_evaluate: null, max_concurrent: 0}\n"
            "  executor: {num_samples: null, gpu_resources_per_trial: 0.5, time_budget_s: 9,\n"
            "    trial_driver_resources: {CPU: 1}, scheduler: {type: medianstoppingrule}}",
            ("Random", "Medianstop", None, "min"),
        ),
        (
            LUDWIG + "search_alg: {type: variant_generator}\n"
            "  executor: {type: optuna, num_samples: 5, sampler: gp, pruner: hyperband,\n"
            "    study_name: a, storage: 'sqlite:///a.db'}",
            ("Bayes", "Halving", 5, "min"),
        ),
        (LUDWIG + "executor: optuna", ("TPE", None, None, "min")),
        (
            NNI + "max_trial_number: 4\ntrial_concurrency: 2\nexperiment_name: a\n"
            "training_service: {platform: local, gpu_indices: '0,1'}\n"
            "tuner: {name: TPE, class_args: {optimize_mode: maximize, seed: 3}}",
            ("TPE", None, 4, "max"),
        ),
        (
            NNI + "advisor: {builtinAdvisorName: BOHB, classArgs: {max_budget: 27, eta: 3}}",
            ("TPE", "Halving", None, "max"),
        ),
        (
            NNI + "advisor: {name: Hyperband, classArgs: {R: 9, optimize_mode: minimize}}",
            ("Random", "Halving", None, "min"),
        ),
        (
            NNI + "tuner: {builtin_tuner_name: MetisTuner}\nframeworkcontrollerConfig: {}",
            ("Bayes", None, None, "max"),
        ),
        (AUTOGL, ("Anneal", None, 6, "min")),
    ],
    ids=range(11),
)
def test_a_file_of_another_tool_gives_the_same_kind_of_search(text, expected):
    if "hyperopt:" not in text:
        text += "\nhyperopt:\n"
    assert outline(read(text.replace("hyperopt:\n", "hyperopt:\n  metric: score\n"))) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LUDWIG + "search_alg: nevergrad", "line 4.*no nevergrad search. The nearest is cmaes"),
        (LUDWIG + "executor: {scheduler: pbt}", "no pbt scheduler. The nearest is async_hyperband"),
        (NNI + "tuner: {name: SMAC}", "line 3.*no SMAC tuner. The nearest is bayes"),
        (NNI + "max_trial_number: many", "line 3: maxTrialNumber: expected"),
        (NNI + "max_trial_number: 1\nmaxTrialNumber: 2", "given twice"),
        (AUTOGL.replace("models:", "models:\n- name: gcn"), "lists 2 models"),
    ],
)
def test_what_we_lack_is_named_with_the_nearest(text, message):
    with pytest.raises(ConfigError, match=message):
        read(text)


def configurations(sweep):
    return list(read_space(sweep.config["hyperopt"]["parameters"]).configurations())


def test_a_space_means_what_its_own_executor_makes_of_it():
    ray = "hyperopt:\n  parameters: {n: {space: randint, lower: 1, upper: 2}}\n"
    assert configurations(read(ray)) == [{"n": 1}]
    assert configurations(read(ray + "  executor: optuna")) == [{"n": 1}, {"n": 2}]
    assert configurations(read(AUTOGL)) == [{"depth": 2, "fanout": [4, 4]}]
    batch = "searchSpace: {all: {_type: choice, _value: [{lr: 1, n: 2}]}}\ntuner: BatchTuner"
    assert configurations(read(batch)) == [{".": {"lr": 1, "n": 2}}]


KEYS = st.text(max_size=5)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | KEYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(DATA, st.booleans(), st.sampled_from([None, 0, "\t"]), st.sampled_from([":", " : ", "\n:"]))
def test_whatever_json_writes_is_read(data, escapes, indent, colon):
    data = {"text": ["hi \U0001f600 \x85/"], "k" * 2000: data}
    text = json.dumps(data, ensure_ascii=escapes, indent=indent, separators=(",", colon))
    Path("file.json").write_bytes(text.encode())
    assert repr(load(Path("file.json")).data) == repr(data)


def test_a_mistake_in_json_has_its_line():
    Path("file.json").write_text('{"a": "\\ud83d\\ude00",\n"b": 1,\n"b": 2}')
    with pytest.raises(ConfigError, match="line 3: b is given twice, first on line 2"):
        load(Path("file.json"))
    Path("file.yaml").write_text(yaml.dump({"sizes": (1, 2)}))
    assert load(Path("file.yaml")).data == {"sizes": [1, 2]}
