"""What a user's own executor needs to train and score a configuration."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_hpo.core.checks import known_keys, mapping
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.goal import default_goals, parse_goals
from lightning_hpo.core.layers import versions
from lightning_hpo.core.metrics import (
    curve_names,
    logged_names,
    parse_metrics,
    parse_split,
    split_and_rest,
)
from lightning_hpo.core.overrides import merged
from lightning_hpo.executors.ludwig_arguments import ARGUMENTS, read_data, read_options
from lightning_hpo.sweep.programs import trial_config
from lightning_hpo.workers.hardware import DeviceRequest, Gpus

if TYPE_CHECKING:
    from lightning_hpo.runtime.experiment import Experiment


def substitute_parameters(
    config: Mapping[str, Any], parameters: Mapping[str, Any]
) -> dict[str, Any]:
    """A copy of the config with a sample's values in it.

    Args:
        config: `model`, `trainer` and so on, as in a sweep file.
        parameters: Values by their dotted names, such as `{"model.lr": 0.01}`.
    """
    result = merged(config, parameters)
    if len(versions(result)) == 1:
        return result
    from lightning_hpo.runtime.build import Builder

    # Only the parser can tell which arguments another class keeps.
    sections = {key: value for key, value in result.items() if key != "hyperopt"}
    with suppress(Exception):  # a mistake in the config is named when it is trained
        return result | Builder().resolve(sections)
    last: dict[str, Any] = versions(result)[-1]
    return last


def run_experiment(
    config: Mapping[str, Any], *arguments: Any, eval_split: str = "validation", **options: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Train one config in this process.

    Args:
        config: `model`, `trainer` and so on, as in a sweep file.
        arguments: The data, as for an executor's `execute`.
        eval_split: The split of `eval_stats`. With "test", the best weights are tested.
        options: The keywords of `execute`, and `metric` and `goal`, which say which validation
            is best. Those two default to the config's `hyperopt` section's.

    Returns:
        `train_stats` and `eval_stats`, for `get_metric_score`. They hold all that the model
        logged, each value under its logged name and without the split's prefix. `eval_stats` is
        taken at the best validation.
    """
    split = parse_split(eval_split)
    experiment = train(config, *arguments, with_test=split == "test", **options)
    train_stats = {name: _by_feature(curves) for name, curves in experiment.curves.items()}
    return train_stats, _by_feature(experiment.at_best.get(split, {}))


def _by_feature(values: Mapping[str, Any]) -> dict[str, Any]:
    return {"combined": {split_and_rest(name)[1]: v for name, v in values.items()} | dict(values)}


def train(
    config: Mapping[str, Any],
    dataset: Any = None,
    training_set: Any = None,
    validation_set: Any = None,
    test_set: Any = None,
    training_set_metadata: Any = None,
    data_format: Any = None,
    *,
    gpus: Gpus = None,
    gpu_memory_limit: float | None = None,
    output_directory: str | os.PathLike[str] = "results",
    experiment_name: str = "hyperopt",
    random_seed: int | None = None,
    fraction: float = 1.0,
    with_test: bool = False,
    metric: str | None = None,
    goal: str | None = None,
    **kwargs: Any,
) -> Experiment:
    from lightning_hpo.runtime.experiment import Experiment

    if "command" in config or "function" in config:
        raise ConfigError(
            "run_experiment trains a config with a `model`, not a script or function."
        )
    base = trial_config(config, random_seed)
    kwargs = known_keys(kwargs, (*ARGUMENTS, "resume"))
    if kwargs.get("resume") or kwargs.get("model_resume_path"):
        raise ConfigError("A single experiment cannot be resumed; the built-in executors can.")
    options, trainer = read_options(base, kwargs), base["trainer"]
    request = DeviceRequest.read(gpus, None, trainer)
    trainer["devices"] = list(request.indices[:1]) if request.indices else 1
    if request.per_trial != 1:
        raise ConfigError("a single experiment trains on one device.", ("trainer", "devices"))
    if request.indices is not None and trainer.get("accelerator") in (None, "auto", "gpu", "cuda"):
        trainer["accelerator"] = "cuda" if request.indices else "cpu"
    trainer.setdefault("default_root_dir", str(Path(output_directory, experiment_name)))
    if options.skip_save_log:
        trainer["logger"] = False
    section = mapping(config.get("hyperopt") or {}, "hyperopt")
    metric = parse_metrics(metric or section.get("metric", "loss"))[0]
    stated = goal or section.get("goal")
    goal = default_goals(parse_goals(stated)[:1] if stated else (), [metric])[0]
    feature = section.get("output_feature", "combined")
    names = (
        *curve_names(metric, feature, "validation"),
        *logged_names(metric, feature, "training"),
    )
    data = read_data(base, dataset, training_set, validation_set, test_set)
    experiment = Experiment(base, data, options, names, goal)
    experiment.run(fraction, gpu_memory_limit, with_test)
    return experiment
