"""Turns the keys of Ludwig's later files, which name Ray Tune's parts, into ours."""

from __future__ import annotations

from typing import Any

from lightning_hpo.config.section import Section
from lightning_hpo.core.checks import integer, keyword, mapping, number, take
from lightning_hpo.core.errors import under
from lightning_hpo.core.text import say
from lightning_hpo.sweep.settings import duration

KEYS = ("search_alg",)
_SEARCHES = {"variant_generator": "random", "hyperopt": "tpe", "bayesopt": "bayes"}
_SCHEDULERS = {
    "async_hyperband": "halving",
    "asynchyperband": "halving",
    "asha": "halving",
    "median_stopping_rule": "medianstop",
    "fifo": None,
}


def translate(keys: dict[str, Any], section: Section) -> None:
    """Takes those keys out of `keys`, which are a `hyperopt` section's."""
    if (search := take(keys, "search_alg")) is not None:
        section.set("sampler", _sampler(search), "search_alg")
    if isinstance(executor := take(keys, "executor"), dict):
        with under("executor"):
            _read_executor(executor := dict(executor), section)
    section.set("executor", executor, "executor")


def _sampler(search: Any) -> dict[str, Any]:
    spec = {"type": search} if isinstance(search, str) else mapping(search, "search_alg")
    name = take(spec, "type")
    for key in ("random_state", "random_state_seed"):
        if (seed := take(spec, key)) is not None:
            spec["seed"] = seed
    return spec | {"type": _SEARCHES.get(str(name).lower(), name)}


def _read_executor(executor: dict[str, Any], section: Section) -> None:
    if (count := take(executor, "num_samples")) is not None:
        section.set("num_samples", integer(count, "num_samples", least=1), "num_samples")
    if (limit := take(executor, "time_budget_s")) is not None:
        section.set("time_limit", duration(limit, "time_budget_s"), "time_budget_s")
    if (count := take(executor, "max_concurrent_trials")) not in (None, "auto"):
        section.executor_options["num_workers"] = integer(count, "max_concurrent_trials", least=1)
    for key in ("cpu_resources_per_trial", "gpu_resources_per_trial"):
        if (share := take(executor, key)) is not None and number(share, key, least=0):
            section.executor_options[f"{key[:3]}s_per_trial"] = share
        elif share is not None and key.startswith("gpu"):
            section.arguments["gpus"] = -1
    if (scheduler := take(executor, "scheduler")) is not None:
        with under("scheduler"):
            _read_scheduler(
                {"type": scheduler} if isinstance(scheduler, str) else mapping(scheduler), section
            )


def _read_scheduler(scheduler: dict[str, Any], section: Section) -> None:
    name = keyword(take(scheduler, "type"), _SCHEDULERS, "type")
    section.default_sampler = "random"
    section.set("assessor", assessor := _SCHEDULERS[name], "type")
    if assessor is not None:
        unused = f" It has no use for {', '.join(map(str, scheduler))}." if scheduler else ""
        say(f"The scheduler {name} runs as the assessor {assessor}.{unused}")
