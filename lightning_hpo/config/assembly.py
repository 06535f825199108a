"""Builds the assessor, the sampler and the executor that a `hyperopt` section describes."""

from __future__ import annotations

from typing import Any

from lightning_hpo.assessors import Assessor, assessor_registry
from lightning_hpo.assessors.foreign import as_assessor
from lightning_hpo.config.components import kind_and_options
from lightning_hpo.config.section import HyperoptSection
from lightning_hpo.core.checks import accepted_options, construct, take
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.core.goal import agreed_goals, default_goals
from lightning_hpo.core.metrics import parse_metrics, parse_split
from lightning_hpo.core.plain import plain
from lightning_hpo.core.text import say
from lightning_hpo.executors import HyperoptExecutor, executor_registry
from lightning_hpo.executors.coordinated import DEFAULT_BUDGET, CoordinatedExecutor
from lightning_hpo.samplers import HyperoptSampler, RandomSampler, sampler_registry
from lightning_hpo.samplers.optuna import wrap_optuna
from lightning_hpo.space import space_or_empty
from lightning_hpo.study.parts import can_be_endless, goals_of
from lightning_hpo.sweep.settings import SweepLimits

_COORDINATED_KEYS = (
    *("time_limit", "horizon", "warm_start"),
    *("start_with", "constraints", "require", "repeat"),
)


def assemble(section: HyperoptSection) -> HyperoptExecutor:
    """Also fills in the section's goal."""
    keys = section.keys
    if "parameters" not in keys:
        raise ConfigError("`parameters` is missing.")
    metrics = parse_metrics(keys.get("metric", "loss"))
    assessor = _assessor(keys.get("assessor"))
    goals = goals_of(keys.get("goal"), keys.get("sampler"), assessor)
    goals = agreed_goals(
        {"goal" if "goal" in keys else "the assessor": goals or None}, section.goals
    )
    is_goal_stated = bool(goals)
    goals = default_goals(goals, metrics, section.default_goal or "minimize")
    keys["goal"], metric = (list(goals), metrics) if metrics[1:] else (goals[0], metrics[0])
    feature = keys.get("output_feature", "combined")
    if not isinstance(feature, str) or not feature:
        raise ConfigError(f"expected a name, got {feature!r}.", ("output_feature",))
    split = parse_split(keys.get("split", "validation"))
    with under("executor"):
        spec = keys.get("executor") or {}
        kind, options = kind_and_options(spec, executor_registry, "execute", "lightning")
    is_ours = issubclass(kind, CoordinatedExecutor)
    if metrics[1:] and not is_ours:
        raise ConfigError("several metrics need one of the built-in executors.", ("metric",))
    left = [key for key in _COORDINATED_KEYS if key in keys and not is_ours]
    if left:
        say(f"It is left to {kind.__name__} to honour {', '.join(left)}.")
    sampler = _sampler(section, knows_limits=is_ours)
    for name, value in (section.executor_options | {"assessor": assessor}).items():
        if value is not None and not _goes_without_saying(kind, name, value):
            take(options, name)
            options[name] = value
    with under("executor"):
        executor: HyperoptExecutor = construct(
            kind, sampler, feature, metric, split, options=options
        )
    if isinstance(executor, CoordinatedExecutor):
        executor.is_metric_named, executor.is_goal_stated = "metric" in keys, is_goal_stated
    return executor


def _goes_without_saying(kind: type, option: str, value: Any) -> bool:
    """One worker is all that some executors have, and only a cluster hands out cores."""
    is_harmless = option == "cpus_per_trial" or (
        option in ("num_workers", "gpus_per_trial") and value == 1
    )
    return is_harmless and option not in accepted_options(kind)


def _assessor(spec: Any) -> Assessor | None:
    if spec is not None and isinstance(spec, (str, dict, type)):
        with under("assessor"):
            kind, options = kind_and_options(spec, assessor_registry, "assess_trial")
            spec = construct(kind, options=options)
    return None if spec is None else as_assessor(spec)


def _sampler(section: HyperoptSection, knows_limits: bool) -> HyperoptSampler | None:
    """An executor that does not know a sweep's limits runs until its sampler has finished."""
    keys, limits = section.keys, SweepLimits.read(section.keys)
    has_grid = _has_grid_search(keys["parameters"])
    spec = keys.get(
        "sampler", "random" if has_grid or not knows_limits else section.default_sampler
    )
    spec = wrap_optuna(spec, keys["goal"], keys["parameters"])
    if isinstance(spec, HyperoptSampler) and not _same_space(spec, keys["parameters"]):
        raise ConfigError("this sampler was made for other `parameters`.", ("sampler",))
    if spec is None or isinstance(spec, HyperoptSampler):
        return spec
    with under("sampler"):
        kind, options = kind_and_options(spec, sampler_registry, "sample")
        if not issubclass(kind, HyperoptSampler):
            raise ConfigError(f"{kind.__name__} must be a subclass of HyperoptSampler.")
    if "num_samples" in accepted_options(kind) and "num_samples" not in map(str.lower, options):
        if has_grid and issubclass(kind, RandomSampler):  # as in Ludwig, a count of whole grids
            options["num_samples"] = keys.pop("num_samples", 1)
        elif knows_limits and can_be_endless(kind):
            options["num_samples"] = None
        elif count := limits.num_samples or (
            not knows_limits and (limits.budget or DEFAULT_BUDGET)
        ):
            options["num_samples"] = int(count)
    try:
        sampler: HyperoptSampler = construct(
            kind, keys["goal"], keys["parameters"], options=options
        )
    except ConfigError as error:
        if error.key[:1] == ("parameters",):
            raise
        raise ConfigError(error.problem, ("sampler", *error.key)) from None
    return sampler


def _same_space(sampler: HyperoptSampler, parameters: Any) -> bool:
    return bool(plain(getattr(sampler, "parameters", parameters)) == plain(parameters))


def _has_grid_search(parameters: Any) -> bool:
    dimensions = space_or_empty(parameters).dimensions.values()
    return any(getattr(each, "exhaustive", False) for each in dimensions)
