"""Turns a sweep file's `hyperopt` section into an executor."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from lightning_hpo.assessors import Assessor, assessor_registry
from lightning_hpo.checks import accepted_options, construct, keyword, known_keys, mapping, suggest
from lightning_hpo.config.loader import load
from lightning_hpo.errors import ConfigError, under
from lightning_hpo.executors import HyperoptExecutor, executor_registry
from lightning_hpo.executors.programs import command_words
from lightning_hpo.executors.settings import LIMIT_KEYS, Limits
from lightning_hpo.goal import default_goals
from lightning_hpo.metrics import parse_metrics, parse_split
from lightning_hpo.overrides import combined
from lightning_hpo.samplers import HyperoptSampler, sampler_registry
from lightning_hpo.study.parts import goals_of

T = TypeVar("T")

_KEYS = (
    *("parameters", "goal", "metric", "output_feature", "split"),
    *("sampler", "assessor", "executor", "warm_start", *LIMIT_KEYS),
)


@dataclass(frozen=True)
class SweepFile:
    config: dict[str, Any]
    executor: HyperoptExecutor

    @classmethod
    def read(cls, data: Any, home: Path, num_workers: int | None = None) -> SweepFile:
        """Files that it names are looked for in the working directory, and then in `home`."""
        if not isinstance(data, Mapping):
            raise ConfigError("expected the sections `model`, `trainer` and `hyperopt`.")
        config = {str(key).lower(): value for key, value in data.items()}
        config = _with_included(config, home)
        if config.get("command") is not None:
            config["command"] = [_found(word, home) for word in command_words(config["command"])]
        if "hyperopt" not in config:
            near = (key for key in config if suggest(key, ["hyperopt"]).endswith("?"))
            if (typo := next(near, None)) is not None:
                raise ConfigError("unknown section. Did you mean 'hyperopt'?", (typo,))
            raise ConfigError("there is no `hyperopt` section, which names the parameters to tune.")
        with under("hyperopt"):
            section = known_keys(mapping(config["hyperopt"]), _KEYS)
            executor = _read_section(section, num_workers)
        return cls(config | {"hyperopt": section}, executor)


def _found(name: str, home: Path) -> str:
    is_only_at_home = os.path.isfile(home / name) and not os.path.lexists(name)  # noqa: PTH113
    return str(home / name) if is_only_at_home else name


def _with_included(config: dict[str, Any], home: Path, depth: int = 0) -> dict[str, Any]:
    """`config` names one file or several, each overriding those before. A section may too."""
    names = config.pop("config", None) or []
    if names and depth > 1:
        raise ConfigError("files include each other more than two deep.")
    included: dict[str, Any] = {}
    for name in names if isinstance(names, list) else [names]:
        with under("config"):
            path = Path(_found(str(name), home))
            included = combined(
                included, _with_included(mapping(load(path).data), path.parent, depth + 1)
            )
    for section in config.keys() & ("model", "data", "trainer", "optimizer", "lr_scheduler"):
        if str(config[section]).endswith((".yaml", ".yml")):
            with under(section):
                config[section] = load(Path(_found(config[section], home))).data
    result: dict[str, Any] = combined(included, config)
    return result


def _read_section(section: dict[str, Any], num_workers: int | None) -> HyperoptExecutor:
    """Also fills in the section's goal."""
    if "parameters" not in section:
        raise ConfigError("`parameters` is missing.")
    Limits.read(section)
    metrics = parse_metrics(section.get("metric", "loss"))
    assessor = _read_assessor(section.get("assessor"))
    goals = default_goals(goals_of(section.get("goal"), section.get("sampler"), assessor), metrics)
    section["goal"], metric = (list(goals), metrics) if metrics[1:] else (goals[0], metrics[0])
    sampler = _read_sampler(section)
    arguments = (sampler, _text(section, "output_feature", "combined"), metric)
    split = parse_split(section.get("split", "validation"))
    with under("executor"):
        kind, options = _kind_and_options(
            section.get("executor") or {}, executor_registry, "lightning"
        )
        if num_workers is not None:
            options["num_workers"] = num_workers
        if assessor is not None:
            options["assessor"] = assessor
        return construct(kind, *arguments, split, options=options)


def _text(section: Mapping[str, Any], key: str, default: str) -> str:
    value = section.get(key, default)
    if not isinstance(value, str) or not value:
        raise ConfigError(f"expected a name, got {value!r}.", (key,))
    return value


def _read_assessor(spec: Any) -> Assessor | None:
    if spec is None or isinstance(spec, Assessor):
        return spec
    with under("assessor"):
        kind, options = _kind_and_options(spec, assessor_registry)
        return construct(kind, options=options)


def _read_sampler(section: Mapping[str, Any]) -> HyperoptSampler | None:
    given = section.get("sampler")
    if given is None or isinstance(given, HyperoptSampler):
        return given
    with under("sampler"):
        kind, options = _kind_and_options(given, sampler_registry)
    if "num_samples" in accepted_options(kind):
        options.setdefault("num_samples", None)  # the sweep's limits end it
    try:
        return construct(kind, section["goal"], section["parameters"], options=options)
    except ConfigError as error:
        if error.key[:1] == ("parameters",):
            raise
        raise ConfigError(error.problem, ("sampler", *error.key)) from None


def _kind_and_options(
    spec: Any, registry: Mapping[str, type[T]], default: str | None = None
) -> tuple[type[T], dict[str, Any]]:
    """From a bare name, or `{type: name, ...options}`."""
    spec = {"type": spec} if isinstance(spec, str) else mapping(spec)
    options = {str(key).lower(): value for key, value in spec.items()}
    name = options.pop("type", default)
    if name is None:
        raise ConfigError(f"`type` is missing. Choose from: {', '.join(sorted(registry))}.")
    return registry[keyword(name, registry, "type")], options
