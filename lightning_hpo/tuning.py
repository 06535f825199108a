"""Sweeps that are started from Python: `tune` for a function, Ludwig's `hyperopt` for a config."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lightning_hpo.assessors import Assessor
from lightning_hpo.config.auto.space import without_auto
from lightning_hpo.config.sweep_file import SweepFile, opened
from lightning_hpo.core.errors import SweepError
from lightning_hpo.core.plain import plain
from lightning_hpo.core.text import say
from lightning_hpo.executors.base import Metric
from lightning_hpo.reporting.results import Results
from lightning_hpo.samplers import HyperoptSampler
from lightning_hpo.samplers.base import Goal
from lightning_hpo.space import Category, Parameters, as_data, space_or_empty
from lightning_hpo.storage.results import share_statistics
from lightning_hpo.sweep.settings import LIMIT_KEYS
from lightning_hpo.workers.hardware import Gpus


def tune(
    train: Callable[[dict[str, Any]], Any],
    parameters: Parameters,
    metric: Metric | None = None,
    goal: Goal | None = None,
    budget: float | None = None,
    *,
    sampler: str | Mapping[str, Any] | HyperoptSampler | None = None,
    assessor: str | Mapping[str, Any] | Assessor | None = None,
    num_workers: int | None = None,
    gpus: Gpus = None,
    gpu_memory_limit: float | None = None,
    output_directory: str | os.PathLike[str] = "results",
    experiment_name: str = "hyperopt",
    random_seed: int | None = None,
    resume: bool | str | os.PathLike[str] = False,
    accept_changes: bool = False,
    follow_fit: bool = True,
    **hyperopt: Any,
) -> Results:
    """Search for the parameters with which `train(parameters)` does best.

    Args:
        train: Builds and fits its own Trainer, which logs `metric`. Without a Trainer, it calls
            `report` after each epoch, or just returns its score. Each trial calls it in a fresh
            process.
        parameters: The search space: each name with its range or its values.
        metric: A logged name, or a list of several. By default the number that `train` returns,
            or else the validation loss.
        goal: "minimize" (the default) or "maximize"; a list for several metrics.
        budget: Training to spend, in full trainings. It is 10 if there is no other limit.
        sampler: Chooses the configurations. With neither this nor an assessor, the default
            search runs.
        assessor: Stops or pauses trials.
        num_workers: Trials at a time. By default, as many as fit.
        gpus: Device indices. None is all that are visible, and -1 the CPU.
        gpu_memory_limit: MB for each trial, on each of its GPUs.
        output_directory: Where the sweep's folder is made.
        experiment_name: The name of that folder.
        random_seed: For the sampler and every trial. By default 42.
        resume: True goes on with the newest sweep of this name; a path names the folder.
        accept_changes: Resume with the edited code, and keep the earlier scores.
        follow_fit: With False, only calls of `report` count, and not what a Trainer logs.
        hyperopt: The other keys of a sweep file's `hyperopt` section, such as `time_limit`,
            `constraints`, `warm_start` and `executor`.

    Raises:
        ConfigError: An argument is wrong.
        SweepError: No trial succeeded, or the sweep could not go on.
    """
    parameters = as_data(parameters)
    with_objects = _object_finder(parameters)
    if callable(own := train):
        train = functools.wraps(own)(lambda values: own(with_objects(values)))
    hyperopt.update(
        parameters=plain(parameters, ("parameters",)), metric=metric, goal=goal, budget=budget
    )
    hyperopt.update(sampler=sampler, assessor=assessor)
    data = {"function": train, "follow_fit": follow_fit, "hyperopt": hyperopt}
    arguments = {
        "gpus": gpus,
        "gpu_memory_limit": gpu_memory_limit,
        "output_directory": output_directory,
        "experiment_name": experiment_name,
        "random_seed": random_seed,
        "resume": resume,
        "accept_changes": accept_changes or None,
    }
    sweep = SweepFile.read(data, Path(), num_workers, arguments)
    trials = sweep.run()
    trials = [trial | {"parameters": with_objects(trial["parameters"])} for trial in trials]
    results = Results(
        trials, sweep.executor.metric, getattr(sweep.executor, "folder", Path(output_directory))
    )
    if not results or results[0]["metric_score"] is None:
        raise SweepError(repr(results))
    results.recipe = getattr(sweep.executor, "recipe", None)
    say(f"\n{results!r}")
    return results


def hyperopt(
    config: Mapping[str, Any] | str | os.PathLike[str],
    dataset: Any = None,
    training_set: Any = None,
    validation_set: Any = None,
    test_set: Any = None,
    *,
    output_directory: str | os.PathLike[str] = "results",
    skip_save_hyperopt_statistics: bool = False,
    **arguments: Any,
) -> Results:
    """Run the sweep of a config or of a sweep file, and print its results.

    Args:
        config: A sweep file's path, or its contents as a dict.
        dataset: A DataModule, in place of the config's `data`.
        training_set: A DataLoader; likewise `validation_set` and `test_set`.
        output_directory: Where the sweep's folder is made. As in Ludwig, it also gets a copy of
            `hyperopt_statistics.json`.
        skip_save_hyperopt_statistics: Leave that copy out.
        arguments: Those of an executor's `execute`, such as `gpus` and `resume`.
    """
    arguments.update(dataset=dataset, training_set=training_set, validation_set=validation_set)
    arguments.update(test_set=test_set, output_directory=output_directory)
    limits = {key: arguments.pop(key) for key in LIMIT_KEYS if arguments.get(key) is not None}
    with opened(config, None, arguments, **limits) as sweep:
        trials = sweep.run()
    parent = Path(output_directory).expanduser()
    results = Results(trials, sweep.executor.metric, getattr(sweep.executor, "folder", parent))
    results.recipe = getattr(sweep.executor, "recipe", None)
    if not skip_save_hyperopt_statistics:
        share_statistics(parent, results.folder, sweep.settings(), trials)
    say(f"\n{results!r}")
    return results


def _object_finder(parameters: Parameters) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """A sweep holds classes as their names and tuples as lists; this gives the originals back."""
    space = space_or_empty(without_auto(parameters))
    originals = {
        (name, repr(plain(value, ("parameters", name)))): value
        for name, dimension in space.dimensions.items()
        if isinstance(dimension, Category)
        for value in dimension.values
    }
    shapes = space.shapes

    def with_objects(sample: dict[str, Any]) -> dict[str, Any]:
        known = [name for name in shapes if name in sample]
        parts = (part for name in known for part in shapes[name].split(sample[name]))
        values = {name: originals.get((name, repr(value)), value) for name, value in parts}
        return sample | {name: shapes[name].build(values) for name in known}

    return with_objects
