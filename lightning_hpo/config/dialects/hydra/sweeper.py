"""Reads `hydra.sweeper`, with Hydra's own grammar, as a `hyperopt` section."""

from __future__ import annotations

import itertools
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override, QuotedString, RangeSweep
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lightning_hpo.config.dialects.algorithms import counterpart
from lightning_hpo.config.dialects.hydra.application import Application, defaults_of, sweeper_of
from lightning_hpo.core.checks import integer, known_keys, mapping, take
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.core.metrics import split_and_rest
from lightning_hpo.space import read_space
from lightning_hpo.space.ranges import MOST_OPTIONS

_KEYS = (
    *("direction", "n_trials", "n_jobs", "sampler", "params", "search_space"),
    *("custom_search_space", "_target_", "storage", "study_name", "max_failure_rate"),
    "max_batch_size",
)
_SAMPLERS = {
    "tpe": "tpe",
    "random": "random",
    "cmaes": "cmaes",
    "grid": "grid",
    "gp": "bayes",
    "qmc": "quasi",
}
_DEFAULT_TRIALS = 20


def read_sweep(application: Application) -> dict[str, Any]:
    """Also takes the sweeps out of the application's overrides, and puts fixed `params` in."""
    config = _as_one(application)
    groups = {g: name for each in application.configs() for g, name in defaults_of(each)}
    groups |= application.choices()
    with under("hydra", "sweeper"):
        sweeper = known_keys(_in_later_keys(_followed(config)), _KEYS)
        if sweeper.get("custom_search_space"):
            problem = "a function cannot give the space. Write it under `params`."
            raise ConfigError(problem, ("custom_search_space",))
        is_optunas = "optuna" in f"{groups.get('hydra/sweeper')} {sweeper.get('_target_')}" or any(
            key in sweeper for key in ("direction", "n_trials", "search_space")
        )
        section: dict[str, Any] = {"sampler": {"type": "grid"}}
        if is_optunas:
            section["sampler"] = _sampler(
                sweeper.get("sampler"), groups.get("hydra/sweeper/sampler")
            )
            count = sweeper.get("n_trials", _DEFAULT_TRIALS)
            section["num_samples"] = integer(count, "n_trials", least=1)
        if sweeper.get("n_jobs") is not None:
            section["executor"] = {"num_workers": integer(sweeper["n_jobs"], "n_jobs", least=1)}
        if sweeper.get("direction") is not None:
            section["goal"] = sweeper["direction"]
        is_grid = section["sampler"]["type"] == "grid"
        section["parameters"] = _parameters(sweeper, application, is_grid)
    return section | _scoring(_value(config, "optimized_metric"))


def _as_one(application: Application) -> Any:
    """What the configs and the command state, as far as it can be merged without the script."""
    config = OmegaConf.create()
    for each in application.configs():
        for key, value in each.items():
            try:
                config.merge_with({key: value})
            except (OmegaConfBaseException, TypeError):  # another kind of value replaces it
                config[key] = value
    for word in application.overrides:
        with under("command"):
            override = _parse(word)
        if not (override.is_sweep_override() or override.is_delete()):
            OmegaConf.update(config, override.key_or_group, _plain(override.value()), merge=False)
    return config


def _value(config: Any, key: str) -> Any:
    value = OmegaConf.select(config, key, throw_on_resolution_failure=False)
    return OmegaConf.to_container(value) if OmegaConf.is_config(value) else value


def _followed(config: Any) -> dict[str, Any]:
    """The sweeper's section, with its references followed. Some need no value."""
    if not sweeper_of(OmegaConf.to_container(config)):
        return {}
    for key in ("storage", "study_name", "sampler.seed"):
        name = f"hydra.sweeper.{key}"
        OmegaConf.update(config, name, _value(config, name))
    try:
        return mapping(OmegaConf.to_container(config.hydra.sweeper, resolve=True))
    except OmegaConfBaseException as error:
        cause = str(error).partition("\n")[0]
        raise ConfigError(f"a reference cannot be followed without the script: {cause}") from None


def _in_later_keys(sweeper: dict[str, Any]) -> dict[str, Any]:
    """The plugin's first release has its options under `optuna_config`, and names its sampler."""
    options = mapping(take(sweeper, "optuna_config") or {}, "optuna_config")
    if options:
        options["sampler"] = {"_target_": options.get("sampler"), "seed": take(options, "seed")}
    return sweeper | options


def _sampler(given: Any, choice: Any) -> dict[str, Any]:
    options = mapping(given or {}, "sampler")
    take(options, "_partial_")
    target = take(options, "_target_")
    name = str(target or choice or "tpe").rpartition(".")[2]
    known = name.lower().removesuffix("sampler")
    if known in _SAMPLERS:
        return counterpart("sampler", name, _SAMPLERS[known], options)
    stated = {key: value for key, value in options.items() if value is not None}
    return stated | {"type": "optuna", "sampler": target or f"{known}sampler"}


def _scoring(metric: Any) -> dict[str, Any]:
    """The score is what the script returns. The template names it, and returns its last value."""
    if isinstance(metric, list):
        return {"metric": metric, "score": "last"}
    if not isinstance(metric, str) or split_and_rest(metric)[0] != "validation":
        return {}
    return {"metric": metric, "score": "best" if "best" in metric else "last"}


def _parameters(sweeper: dict[str, Any], application: Application, is_grid: bool) -> Any:
    parameters = {}
    if sweeper.get("params") is None and sweeper.get("search_space"):
        parameters = mapping(sweeper["search_space"], "search_space")
        _require_space(parameters, "search_space")
    params = mapping(sweeper.get("params") or {}, "params")
    lines = [(f"{name}={value}", ("params", str(name))) for name, value in params.items()]
    fixed: dict[str, str] = {}
    for line, key in (*lines, *((word, ()) for word in application.overrides)):
        with under(*key):
            override = _parse(line)
            name = override.get_key_element()
            # As in Hydra, the command goes over the config.
            parameters = {k: v for k, v in parameters.items() if k.lstrip("+") != name.lstrip("+")}
            fixed.pop(name, None)
            if override.is_sweep_override():
                parameters[name] = _dimension(override, is_grid)
                _require_space({name: parameters[name]})
            else:
                fixed[name] = line
    application.overrides = list(fixed.values())
    if not parameters:
        raise ConfigError("name at least one parameter to tune, under `params`.")
    return parameters


def _require_space(parameters: dict[str, Any], key: str | None = None) -> None:
    try:
        read_space(parameters)
    except ConfigError as error:
        raise ConfigError(error.problem, (key, *error.key[1:]) if key else ()) from None


def _parse(line: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([line])[0]
    except HydraException as error:
        cause = " ".join(str(error).partition("See https")[0].split())
        raise ConfigError(f"Hydra cannot read {line!r}: {cause}") from None


def _dimension(override: Override, is_grid: bool) -> dict[str, Any]:
    sweep = override.value()
    if isinstance(sweep, IntervalSweep):
        kind = "int" if isinstance(sweep.start, int) and isinstance(sweep.end, int) else "float"
        scale = {"scale": "log"} if "log" in sweep.tags else {}
        return {"type": kind, "low": sweep.start, "high": sweep.end} | scale
    if isinstance(sweep, RangeSweep) and not (is_grid or sweep.shuffle) and sweep.step > 0:
        # The Optuna sweeper includes the end of a range, though Hydra's grids do not.
        is_whole = all(isinstance(each, int) for each in (sweep.start, sweep.stop, sweep.step))
        bounds = {"low": sweep.start, "high": sweep.stop, "step": sweep.step}
        return {"type": "int" if is_whole else "float"} | bounds
    try:
        values = list(itertools.islice(override.sweep_iterator(), MOST_OPTIONS + 1))
    except (HydraException, ValueError):
        raise ConfigError("list the options with choice(...).") from None
    if getattr(sweep, "shuffle", False):
        values.sort(key=repr)  # a space must be the same when a sweep resumes
    return {"type": "category", "values": _plain(values)}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if isinstance(value, dict):
        return {_plain(key): _plain(each) for key, each in value.items()}
    return value.text if isinstance(value, QuotedString) else value
