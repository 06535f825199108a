"""The keys of Ludwig's files from 0.4 on, which name parts of Ray Tune and of Optuna."""

from __future__ import annotations

from typing import Any

from lightning_hpo.config.dialects.algorithms import counterpart, lacking
from lightning_hpo.config.section import HyperoptSection
from lightning_hpo.core.checks import integer, keyword, mapping, number, take
from lightning_hpo.core.errors import under
from lightning_hpo.executors import executor_registry
from lightning_hpo.sweep.settings import duration

KEYS = ("search_alg", "eval_split")
_SEARCHES = {
    **dict.fromkeys(("variant_generator", "random"), "random"),
    **dict.fromkeys(("hyperopt", "optuna", "bohb"), "tpe"),
    **dict.fromkeys(("bayesopt", "ax", "skopt", "hebo", "dragonfly"), "bayes"),
}
_NEAREST_SEARCHES = {
    **dict.fromkeys(("nevergrad", "zoopt"), "cmaes"),
    **dict.fromkeys(("cfo", "blendsearch"), "the default search; leave this key out"),
    "sigopt": "bayes",
}
_SCHEDULERS = {
    **dict.fromkeys(("async_hyperband", "asynchyperband", "asha"), "halving"),
    **dict.fromkeys(("hyperband", "hb_bohb"), "halving"),
    **dict.fromkeys(("median_stopping_rule", "medianstoppingrule"), "medianstop"),
    **dict.fromkeys(("fifo", "resource_changing"), None),
}
_POPULATION_SCHEDULERS = ("pbt", "pbt_replay", "pb2")
_OPTUNA_SAMPLERS = {
    "auto": "tpe",
    "tpe": "tpe",
    "gp": "bayes",
    "cmaes": "cmaes",
    "random": "random",
}
_OPTUNA_PRUNERS = {"median": "medianstop", "hyperband": "halving", "none": None}
# These say where Ludwig runs its trials and keeps its study.
_PLATFORM_KEYS = ("kubernetes_namespace", "trial_driver_resources", "study_name", "storage")


def translate(keys: dict[str, Any], section: HyperoptSection) -> None:
    """Takes those keys out of `keys`, which are a `hyperopt` section's."""
    take(keys, "eval_split")  # Ludwig's search reads only `split`
    search, given = take(keys, "search_alg"), take(keys, "executor")
    executor = dict(given) if isinstance(given, dict) else {}
    search = take(executor, "search_alg") or search
    if _type_of(keys.get("sampler")) == "ray":  # 0.4 has it all under the sampler
        sampler = _spec(keys.pop("sampler"), "sampler")
        search = search or take(sampler, "search_alg") or "variant_generator"
        executor = {key: take(sampler, key) for key in ("num_samples", "scheduler")} | executor
    is_optunas = _type_of(given) == "optuna" and "optuna" not in executor_registry
    with under("executor"):
        if is_optunas:
            search = None  # which that executor passes over
            _read_optuna_executor(executor, keys, section)
        _read_executor(executor, section)
    if search is not None:
        with under("search_alg"):
            sampler = _sampler(_spec(search))
        section.set("sampler", sampler, "search_alg")
    if is_optunas or isinstance(given, dict):
        given = executor
    section.set("executor", given, "executor")


def _spec(value: Any, *key: str) -> dict[str, Any]:
    return {"type": value} if isinstance(value, str) else mapping(value, *key)


def _type_of(value: Any) -> str:
    return str(take(dict(value), "type") if isinstance(value, dict) else value).strip().lower()


def _sampler(spec: dict[str, Any]) -> dict[str, Any]:
    name = take(spec, "type") or "variant_generator"
    for key in ("random_state", "random_state_seed"):
        seed = take(spec, key)
        if seed is not None:
            spec["seed"] = seed
    known = str(name).strip().lower()
    if known in _NEAREST_SEARCHES:
        raise lacking("search", name, _NEAREST_SEARCHES[known])
    if known in _SEARCHES:
        return counterpart("search", name, _SEARCHES[known], spec)
    return spec | {"type": name}


def _read_executor(executor: dict[str, Any], section: HyperoptSection) -> None:
    for key in _PLATFORM_KEYS:
        take(executor, key)
    count = take(executor, "num_samples")
    if count not in (None, -1):  # -1 is Ray's "no limit"
        section.set("num_samples", integer(count, "num_samples", least=1), "num_samples")
    limit = take(executor, "time_budget_s")
    if limit is not None:
        section.set("time_limit", duration(limit, "time_budget_s"), "time_budget_s")
    count = take(executor, "max_concurrent_trials")
    if count not in (None, "auto", 0):
        section.executor_options["num_workers"] = integer(count, "max_concurrent_trials", least=1)
    key = "cpu_resources_per_trial"
    cpus = number(take(executor, key) or 0, key, least=0)
    if cpus:
        section.executor_options["cpus_per_trial"] = cpus
    key = "gpu_resources_per_trial"
    share = take(executor, key)
    if share is not None:
        gpus = number(share, key, least=0)
        if gpus == 0:
            section.arguments["gpus"] = -1
        elif gpus >= 1 or _type_of(executor) == "ray":  # or else packing finds the share itself
            section.executor_options["gpus_per_trial"] = share
    scheduler = take(executor, "scheduler")
    if scheduler:
        with under("scheduler"):
            _read_scheduler(_spec(scheduler), section)


def _read_scheduler(scheduler: dict[str, Any], section: HyperoptSection) -> None:
    name = keyword(
        take(scheduler, "type") or "fifo", (*_SCHEDULERS, *_POPULATION_SCHEDULERS), "type"
    )
    if name in _POPULATION_SCHEDULERS:
        raise lacking("scheduler", name, "async_hyperband, which runs as the assessor halving")
    section.default_sampler = "random"
    ours = _SCHEDULERS[name]
    if ours is not None:
        section.set("assessor", counterpart("scheduler", name, ours, scheduler), "type")


def _read_optuna_executor(
    executor: dict[str, Any], keys: dict[str, Any], section: HyperoptSection
) -> None:
    take(executor, "type")
    sampler = keyword(take(executor, "sampler") or "auto", _OPTUNA_SAMPLERS, "sampler")
    section.set(
        "sampler", counterpart("sampler", sampler, _OPTUNA_SAMPLERS[sampler], {}), "sampler"
    )
    pruner = keyword(take(executor, "pruner") or "none", _OPTUNA_PRUNERS, "pruner")
    ours = _OPTUNA_PRUNERS[pruner]
    if ours is not None:
        section.set("assessor", counterpart("pruner", pruner, ours, {}), "pruner")
    take(executor, "scheduler")  # Ray's, which Ludwig fills in and this executor passes over
    if isinstance(parameters := keys.get("parameters"), dict):
        keys["parameters"] = {name: _as_optuna_reads(spec) for name, spec in parameters.items()}


def _as_optuna_reads(spec: Any) -> Any:
    """That executor includes the upper bound of `randint`, and has no grids."""
    if not isinstance(spec, dict):
        return spec
    if spec.get("space") == "randint":
        return spec | {"space": "int"}
    if spec.get("space") == "grid_search" and "values" in spec:
        return {"type": "category"} | {key: each for key, each in spec.items() if key != "space"}
    return spec
