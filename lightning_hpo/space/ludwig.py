"""Reads a space in Ludwig's spelling: `{type: float, low: 1e-4, high: 1, scale: log}`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lightning_hpo.checks import integer, keyword, known_keys, mapping, number
from lightning_hpo.errors import ConfigError, under
from lightning_hpo.space.dimensions import (
    MOST_GRID_STEPS,
    Category,
    Dimension,
    Float,
    Integer,
    same_value,
)
from lightning_hpo.space.space import Space

_RANGE_KEYS = ("type", "low", "high", "steps", "scale", "space", "base")
_CATEGORY_KEYS = ("type", "values")


def read_space(parameters: Mapping[str, Any]) -> Space:
    with under("parameters"):
        if not mapping(parameters):
            raise ConfigError("name at least one parameter to tune.")
        dimensions = {}
        for name, spec in parameters.items():
            with under(str(name)):
                if not isinstance(name, str):
                    raise ConfigError("a parameter's name must be text.")
                dimensions[name] = _read_dimension(spec)
    return Space(dimensions)


def _read_dimension(spec: object) -> Dimension:
    if not isinstance(spec, Mapping):
        raise ConfigError(
            "expected {type: float, low: ..., high: ...} or {type: category, values: [...]}, "
            f"got {spec!r}."
        )
    keys = known_keys(spec, {*_RANGE_KEYS, *_CATEGORY_KEYS})
    kind = keyword(_required(keys, "type"), ("float", "int", "category"), "type")
    if kind == "category":
        return _read_category(known_keys(keys, _CATEGORY_KEYS))
    return _read_range(known_keys(keys, _RANGE_KEYS), whole=kind == "int")


def _required(spec: Mapping[str, Any], key: str) -> Any:
    if key not in spec:
        raise ConfigError(f"`{key}` is missing.")
    return spec[key]


def _read_category(spec: Mapping[str, Any]) -> Category:
    values = _required(spec, "values")
    if isinstance(values, np.ndarray):
        values = values.tolist()
    if isinstance(values, str) or not isinstance(values, Sequence) or not values:
        raise ConfigError(f"expected a list of one or more values, got {values!r}.", ("values",))
    distinct: list[Any] = []
    for value in values:
        if not any(same_value(value, earlier) for earlier in distinct):
            distinct.append(value.item() if isinstance(value, np.generic) else value)
    return Category(tuple(distinct))


def _read_range(spec: Mapping[str, Any], whole: bool) -> Float | Integer:
    scales = {keyword(spec[k], ("linear", "log"), k) for k in ("scale", "space") if k in spec}
    if len(scales) > 1:
        raise ConfigError("`scale` and `space` mean the same, but disagree; keep one.")
    log = scales == {"log"}
    low, high = (number(_required(spec, key), key) for key in ("low", "high"))
    if low > high:
        raise ConfigError(f"low ({low:g}) is above high ({high:g}); swap them.")
    if spec.get("base") is not None:
        low, high = _powers(number(spec["base"], "base", least=0), low, high, log)
    if log and low <= 0:
        raise ConfigError(
            f"a log scale cannot reach zero, but low is {low:g}. "
            "Raise low above 0, or use `scale: linear`."
        )
    steps = spec.get("steps")
    if steps is not None:
        steps = integer(steps, "steps", 1, MOST_GRID_STEPS)
    if whole:
        return Integer(integer(low, "low"), integer(high, "high"), log, steps)
    return Float(low, high, log, steps)


def _powers(base: float, low: float, high: float, log: bool) -> list[float]:
    if not log:
        raise ConfigError("has a meaning only with `scale: log`.", ("base",))
    try:
        return sorted((base**low, base**high))
    except ArithmeticError:
        raise ConfigError(
            f"with a base, low and high are exponents, and {base:g}^{high:g} is out of range.",
            ("base",),
        ) from None
