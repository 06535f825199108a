"""`confirm`, on the executor that the sweep had."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

from lightning_hpo.core.checks import integer
from lightning_hpo.core.errors import SweepError
from lightning_hpo.core.repeats import MOST_RUNS
from lightning_hpo.core.text import say
from lightning_hpo.executors import executor_registry
from lightning_hpo.executors.coordinated import CoordinatedExecutor
from lightning_hpo.executors.lightning import LightningExecutor
from lightning_hpo.reporting.results import Results, load
from lightning_hpo.storage.events import SweepSettings
from lightning_hpo.storage.folder import find, held
from lightning_hpo.storage.state import SweepState
from lightning_hpo.sweep.confirming import ConfirmationRun
from lightning_hpo.sweep.recipe import load_recipe
from lightning_hpo.workers.hardware import DeviceRequest, Gpus


def confirm(
    sweep: Results | str | os.PathLike[str],
    top: int = 3,
    seeds: int = 3,
    *,
    seed_option: str | None = None,
    num_workers: int | None = None,
    gpus: Gpus = None,
) -> Results:
    """Train a sweep's best few and its baseline on the same fresh seeds, and rank them anew.

    Args:
        sweep: Its folder, or what `tune` returned.
        top: How many of the best.
        seeds: For each of them, unless it is clearly out before then.
        seed_option: The option or parameter from which the code takes its own seed.
        num_workers: Runs at a time. By default, as in the sweep.
        gpus: Device indices, or -1 for the CPU. By default, as in the sweep.

    Returns:
        The sweep's results, in which each candidate has `confirmed`.
    """
    top, seeds = integer(top, "top", 1, MOST_RUNS), integer(seeds, "seeds", 2, MOST_RUNS)
    folder, spec = (sweep.folder, sweep.recipe) if isinstance(sweep, Results) else (sweep, None)
    folder = find(Path(folder)).absolute()
    with held(folder):
        state = SweepState.read(folder, keeps_metrics=False)
        if state.header is None:
            raise SweepError(f"{folder} holds no sweep. Runs launched by hand cannot be confirmed.")
        spec = spec or load_recipe(folder)
        executor = _executor(state.settings, num_workers)
        if gpus is not None:
            trainer = spec.job.program.trainer_section
            devices = DeviceRequest.read(gpus, executor.gpus_per_trial, trainer)
            spec = dataclasses.replace(spec, devices=devices)
        has_finished = executor.run(ConfirmationRun(spec, folder, state, top, seeds, seed_option))
    if not has_finished:
        raise SweepError("The confirmation was stopped. The same command goes on with it.")
    results = load(folder)
    say(f"\n{results!r}")
    return results


def _executor(settings: SweepSettings, num_workers: int | None) -> CoordinatedExecutor:
    options: dict[str, Any] = dict(settings.executor)
    name = options.pop("type", None)
    kind: Any = executor_registry.get(name)
    if kind is None or (name == "serial" and num_workers is not None):
        kind, options = LightningExecutor, {}
    if num_workers is not None:
        options["num_workers"] = num_workers
    executor: CoordinatedExecutor = kind(
        None, settings.output_feature, settings.metric, settings.split, **options
    )
    return executor
