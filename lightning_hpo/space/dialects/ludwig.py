"""Ludwig's spellings: `{type: float, low, high}`, `{space: linear, range}` and Ray Tune's.

The first also takes Optuna's words: `log`, `step`, `categorical` and `choices`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from lightning_hpo.core.checks import boolean, integer, keyword, known_keys, mapping, number
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.space.builder import MOST_DIMENSIONS, SpaceBuilder
from lightning_hpo.space.dimensions import Dimension, Float, Integer
from lightning_hpo.space.ranges import bounded, category, normal, required, rounded, stepped
from lightning_hpo.space.shapes import Shape

_RANGE_KEYS = ("type", "low", "high", "steps", "scale", "space", "base", "log", "step")
_TUNE_RANGES = [
    q + log + kind for kind in ("uniform", "randint") for q in ("", "q") for log in ("", "log")
]
_SCALES = ("linear", "log")
_LISTS = {"choice": "categories", "categorical": "categories", "grid_search": "values"}
_SPACES = (*_SCALES, *_LISTS, "int", "randn", "qrandn", *_TUNE_RANGES)
_TYPES = ("float", "real", "int", "category", "categorical")
_ALL_KEYS = (
    *(*_RANGE_KEYS, "range", "values", "choices", "categories"),
    *("lower", "upper", "q", "mean", "sd"),
)
# Left over from the first spelling in many files. Ludwig passes over them.
_UNREAD_BESIDE_SPACE = ("type", "scale", "steps", "base")


def read(builder: SpaceBuilder, name: str, spec: Mapping[str, Any]) -> Shape:
    keys = known_keys(spec, (*_ALL_KEYS, "length", "limits"))
    keys = {key: value for key, value in keys.items() if value is not None}
    length = keys.pop("length", None)
    limits = keys.pop("limits", None)
    dimension = _dimension(keys)
    if limits is not None:
        _check_limits(limits, keys, dimension)
    if length is None:
        return builder.single(name, dimension)
    if isinstance(length, Mapping):
        with under("length"):
            ends = known_keys(length, ("low", "high"))
            low, high = (integer(required(ends, k), k, 0, MOST_DIMENSIONS) for k in ("low", "high"))
            bounded({"low": low, "high": high}, log=False, whole=True)
        return builder.list_of_any_length(name, dimension, Integer(low, high))
    if isinstance(length, str) and not length.strip().isdecimal():
        with under("length"):
            parent, length_of, most = builder.length_from(length)
        return builder.list_of(name, [dimension] * most, [parent], length_of)
    return builder.list_of(name, [dimension] * integer(length, "length", 1, MOST_DIMENSIONS))


def _check_limits(limits: Any, spec: Mapping[str, Any], dimension: Dimension) -> None:
    """They say how far a sweep may move the range outwards."""
    if not isinstance(dimension, (Float, Integer)) or "low" not in spec or "base" in spec:
        raise ConfigError("goes only with a plain `low` and `high`.", ("limits",))
    if not isinstance(limits, (list, tuple)) or len(limits) != 2:
        raise ConfigError(f"expected [least, most], got {limits!r}.", ("limits",))
    with under("limits"):
        ends = dict(zip(("least", "most"), limits, strict=True))
        bounded(ends, dimension.log, isinstance(dimension, Integer))


def _dimension(spec: dict[str, Any]) -> Dimension:
    if "space" in spec:
        space = keyword(spec["space"], _SPACES, "space")
    elif "lower" in spec and "type" not in spec:
        space = "uniform"  # the default of Ludwig's Optuna executor
    else:
        space = "linear"
    if space in _LISTS:
        key = _LISTS[space]
        values = required(known_keys(spec, ("space", key, *_UNREAD_BESIDE_SPACE)), key)
        return category(values, key, exhaustive=space == "grid_search")
    if space not in _SCALES:
        return _as_in_ray_tune(space, spec)
    if "range" in spec:
        with under("range"):
            span = known_keys(mapping(spec.pop("range")), ("low", "high"))
            bounds = {key: required(span, key) for key in ("low", "high")}
        whole = all(str(each).strip().lstrip("+-").isdecimal() for each in bounds.values())
        spec = {"type": "int" if whole else "float"} | spec | bounds
    if "type" not in spec:
        raise ConfigError("`type` is missing. Add `type: float`, `int` or `category`.")
    return _typed(spec)


def _typed(spec: Mapping[str, Any]) -> Dimension:
    kind = keyword(spec["type"], _TYPES, "type")
    if kind in ("category", "categorical"):
        key = "choices" if "choices" in spec else "values"
        return category(required(known_keys(spec, ("space", key, *_UNREAD_BESIDE_SPACE)), key), key)
    spec = known_keys(spec, _RANGE_KEYS)
    are_log = {keyword(spec[k], _SCALES, k) == "log" for k in ("scale", "space") if k in spec}
    if "log" in spec:
        are_log.add(boolean(spec["log"], "log"))
    if len(are_log) > 1:
        raise ConfigError("`scale`, `space` and `log` mean the same, but disagree; keep one.")
    bounds = {key: required(spec, key) for key in ("low", "high")}
    if "base" in spec:
        bounds = _powers(number(spec["base"], "base", least=0), bounds, any(are_log))
    span = bounded(bounds, any(are_log), kind == "int", spec.get("steps"))
    return stepped(span, spec["step"]) if "step" in spec else span


def _powers(base: float, exponents: Mapping[str, Any], log: bool) -> dict[str, float]:
    if not log:
        raise ConfigError("has a meaning only with `scale: log`.", ("base",))
    span = bounded(exponents, log=False, whole=False)
    try:
        return dict(zip(exponents, sorted((base**span.low, base**span.high)), strict=True))
    except ArithmeticError:
        raise ConfigError(
            f"with a base, low and high are exponents, and {base:g}^{span.high:g} is out of range.",
            ("base",),
        ) from None


def _as_in_ray_tune(kind: str, spec: Mapping[str, Any]) -> Dimension:
    is_rounded, whole, steps = kind[0] == "q", kind.endswith("int"), spec.get("steps")
    keys = ("mean", "sd") if kind.endswith("randn") else ("lower", "upper")
    known_keys(spec, ("space", *keys, *["q"] * is_rounded, *_UNREAD_BESIDE_SPACE))
    q = spec.get("q", 1) if whole or not is_rounded else required(spec, "q")
    if kind.endswith("randn"):
        moments = {"mean": spec.get("mean", 0), "sd": spec.get("sd", 1)}
        source: Dimension = normal(moments, False, steps)
    else:
        bounds = {key: required(spec, key) for key in keys}
        if whole and number(q, "q") == 1:
            span: Any = bounded(
                bounds, "log" in kind, True, steps, kind in ("randint", "lograndint")
            )
            integers: Integer = dataclasses.replace(span, reach=0) if span.log else span
            return integers
        source = bounded(bounds, "log" in kind, False, steps)
    return rounded(source, q, whole) if is_rounded else source
