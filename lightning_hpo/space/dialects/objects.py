"""Optuna's distributions and Ray Tune's domains, written out as data. Neither is imported."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from lightning_hpo.core.errors import ConfigError, under

_MODULES = ("optuna.distributions", "ray.tune.search.sample", "ray.tune.sample")


def as_data(parameters: Any) -> Any:
    """A space with such objects, in the spellings that a file could hold; any other as it is.

    As in Ray Tune, a dict of domains is then a parameter whose value is a dict, and anything else
    is a constant. A parameter in one of the other spellings may stand beside them.
    """
    if not isinstance(parameters, Mapping) or not _holds_domain(parameters):
        return parameters
    with under("parameters"):
        return _members(parameters)


def _members(parameters: Mapping[str, Any]) -> dict[str, Any]:
    result = {}
    for name, value in parameters.items():
        with under(str(name)):
            result[name] = _spelled(value)
    return result


def _spelled(value: Any) -> Any:
    if _is_grid(value):
        return {"space": "grid_search", "values": _options(value["grid_search"])}
    if _classes(value):
        is_optunas = "BaseDistribution" in _classes(value)
        return _from_optuna(value) if is_optunas else _from_ray(value)
    if isinstance(value, Mapping) and _holds_domain(value):
        return {"parameters": _members(value)}
    if isinstance(value, Mapping) and _is_spelled(value):
        return value
    return {"value": _options([value])[0]}


def _is_spelled(value: Mapping[str, Any]) -> bool:
    """A constant such as `{"type": "adam"}` is not."""
    is_typed = "type" in value and not {"low", "values", "choices"}.isdisjoint(value)
    return is_typed or not {"space", "_value", "distribution"}.isdisjoint(value)


def _from_optuna(distribution: Any) -> dict[str, Any]:
    classes = _classes(distribution)
    if "CategoricalDistribution" in classes:
        return {"type": "category", "values": list(distribution.choices)}
    is_whole = "IntDistribution" in classes
    spec = {"type": "int" if is_whole else "float"}
    spec |= {"low": distribution.low, "high": distribution.high}
    if distribution.log:
        return spec | {"scale": "log"}
    has_step = distribution.step is not None and not (is_whole and distribution.step == 1)
    return spec | {"step": distribution.step} if has_step else spec


def _from_ray(domain: Any) -> dict[str, Any]:
    classes, sampler = _classes(domain), domain.get_sampler()
    if "Categorical" in classes:
        if domain.is_grid():
            return {"space": "grid_search", "values": _options(domain.categories)}
        return {"space": "choice", "categories": _options(domain.categories)}
    if "Function" in classes:
        raise ConfigError(
            "a search cannot model `sample_from`. Tune the values that it draws, and compute the "
            "rest in your function; or use `when`, `length` or `constraints`."
        )
    q = None
    if "Quantized" in _classes(sampler):
        q, sampler = sampler.q, sampler.sampler
    log = "log" if "LogUniform" in _classes(sampler) else ""
    bounds = {"lower": domain.lower, "upper": domain.upper}
    if "Normal" in _classes(sampler):
        kind, bounds = "randn", {"mean": sampler.mean, "sd": sampler.sd}
    elif "Integer" not in classes:
        kind = f"{log}uniform"
    elif q in (None, 1):
        return {"space": f"{log}randint"} | bounds
    elif not log:
        first = math.ceil(domain.lower / q) * q
        return {"type": "int", "low": first, "high": domain.upper, "step": q}
    else:
        kind = "lograndint"
    return {"space": kind} | bounds if q is None else {"space": f"q{kind}"} | bounds | {"q": q}


def _options(values: Any) -> list[Any]:
    if _holds_domain(list(values)):
        raise ConfigError(
            "a list cannot hold domains. Give each a name of its own, or use `length` or `when`."
        )
    return list(values)


def _holds_domain(value: Any) -> bool:
    if _classes(value) or _is_grid(value):
        return True
    if isinstance(value, Mapping):
        return any(map(_holds_domain, value.values()))
    return isinstance(value, (list, tuple)) and any(map(_holds_domain, value))


def _is_grid(value: Any) -> bool:
    """`tune.grid_search` gives a plain dict."""
    is_alone = isinstance(value, Mapping) and list(value) == ["grid_search"]
    return is_alone and not isinstance(value["grid_search"], Mapping)


def _classes(value: Any) -> set[str]:
    """The names of those of its classes that are Optuna's or Ray Tune's."""
    return {each.__name__ for each in type(value).__mro__ if each.__module__ in _MODULES}
