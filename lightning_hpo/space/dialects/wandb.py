"""The spelling of Weights & Biases: `{distribution: log_uniform_values, min, max}`, `{values}`."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from lightning_hpo.core.checks import keyword, known_keys, number
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.space.builder import SpaceBuilder
from lightning_hpo.space.dimensions import Beta, Category, Dimension, Float, same_value
from lightning_hpo.space.ranges import (
    LARGEST_EXPONENT,
    bounded,
    category,
    listed,
    normal,
    required,
    rounded,
)
from lightning_hpo.space.shapes import Shape

_BOUNDS = ("min", "max")
_KEYS_BY_DISTRIBUTION = {
    "constant": ("value",),
    "categorical": ("values", "probabilities"),
    "categorical_w_probabilities": ("values", "probabilities"),
    "int_uniform": _BOUNDS,
    "uniform": _BOUNDS,
    "log_uniform": _BOUNDS,
    "log_uniform_values": _BOUNDS,
    "inv_log_uniform": _BOUNDS,
    "inv_log_uniform_values": _BOUNDS,
    "normal": ("mu", "sigma"),
    "log_normal": ("mu", "sigma"),
    "beta": ("a", "b"),
}
_ROUNDED = ("uniform", "log_uniform", "log_uniform_values", "normal", "log_normal", "beta")
_DISTRIBUTIONS = (*_KEYS_BY_DISTRIBUTION, *(f"q_{each}" for each in _ROUNDED))
_ALL_KEYS = {"distribution", "q", "desc"}.union(*_KEYS_BY_DISTRIBUTION.values())


def is_spelling(spec: Mapping[str, Any]) -> bool:
    keys = {str(key).lower() for key in spec}
    has_own_key = not keys.isdisjoint(("distribution", "value", "values", *_BOUNDS))
    return has_own_key and keys.isdisjoint(("type", "space"))


def read(builder: SpaceBuilder, name: str, spec: Mapping[str, Any]) -> Shape:
    keys = known_keys(spec, _ALL_KEYS)
    full_name = distribution_of(keys)
    kind, is_rounded = full_name.removeprefix("q_"), full_name.startswith("q_")
    known_keys(keys, ("distribution", "desc", *_KEYS_BY_DISTRIBUTION[kind], *["q"] * is_rounded))
    dimension = _dimension(kind, keys)
    if is_rounded:
        q = keys.get("q", 1)
        dimension = rounded(dimension, q, whole=isinstance(q, int), beyond="kept")
    return builder.single(name, dimension)


def distribution_of(spec: Mapping[str, Any]) -> str:
    """The one that is named, or else the one that the other keys imply."""
    if "distribution" in spec:
        return keyword(spec["distribution"], _DISTRIBUTIONS, "distribution")
    if "value" in spec:
        return "constant"
    if "values" in spec:
        return "categorical"
    are_whole = all(str(spec.get(key)).strip().lstrip("+-").isdecimal() for key in _BOUNDS)
    return "int_uniform" if are_whole else "uniform"


def _dimension(kind: str, spec: Mapping[str, Any]) -> Dimension:
    if kind == "constant":
        return category([required(spec, "value")], "value")
    if kind.startswith("categorical"):
        return _weighted(spec)
    if kind.endswith("normal"):
        return normal({"mu": spec.get("mu", 0), "sigma": spec.get("sigma", 1)}, "log" in kind)
    if kind == "beta":
        return Beta(*(number(spec.get(key, 1), key, least=1e-3) for key in ("a", "b")))
    bounds = {key: required(spec, key) for key in _BOUNDS}
    span = bounded(bounds, log=kind.endswith("_values"), whole=kind == "int_uniform")
    if not kind.endswith("log_uniform"):
        return span
    if max(abs(span.low), abs(span.high)) > LARGEST_EXPONENT:
        raise ConfigError(f"{kind} takes natural logarithms. For values, use {kind}_values.")
    sign = -1 if kind.startswith("inv_") else 1
    ends = math.exp(sign * span.low), math.exp(sign * span.high)
    return Float(min(ends), max(ends), log=True)


def _weighted(spec: Mapping[str, Any]) -> Category:
    values = listed(required(spec, "values"), "values")
    if spec.get("probabilities") is None:
        return category(values, "values")
    key = "probabilities"
    weights = [number(each, key, least=0) for each in listed(spec[key], key)]
    if len(weights) != len(values) or not math.isclose(sum(weights), 1, abs_tol=1e-4):
        raise ConfigError("give one for each of the `values`, with a sum of 1.", (key,))
    pairs = [(value, weight) for value, weight in zip(values, weights, strict=True) if weight]
    possible = category([value for value, _ in pairs], "values")
    if possible.size < len(pairs):  # a value that comes twice has the sum of its weights
        pairs = [(v, sum(w for each, w in pairs if same_value(each, v))) for v in possible.values]
    return dataclasses.replace(possible, weights=tuple(weight for _, weight in pairs))
