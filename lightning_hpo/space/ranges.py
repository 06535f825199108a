"""Checked dimensions from what people type. Every dialect's reader uses these."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from lightning_hpo.core.checks import integer, number
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.space.dimensions import (
    MOST_GRID_STEPS,
    Category,
    Float,
    Integer,
    Normal,
    Rounded,
    same_value,
)

MOST_OPTIONS = 100_000
LARGEST_EXPONENT = 700
Beyond = Literal["left out", "clipped", "kept"]


def required(spec: Mapping[str, Any], key: str) -> Any:
    if key not in spec:
        raise ConfigError(f"`{key}` is missing.")
    return spec[key]


def listed(values: Any, key: str) -> Sequence[Any]:
    if isinstance(values, np.ndarray):
        values = values.tolist()
    if isinstance(values, str) or not isinstance(values, Sequence) or not values:
        raise ConfigError(f"expected a list of one or more values, got {values!r}.", (key,))
    if len(values) > MOST_OPTIONS:
        raise ConfigError(f"takes at most {MOST_OPTIONS:,} values; use a range.", (key,))
    return values


def category(values: Any, key: str, exhaustive: bool = False) -> Category:
    distinct = []
    alike: dict[Any, list[Any]] = {}
    for value in listed(values, key):
        value = value.item() if isinstance(value, np.generic) else value
        # Only values that might be equal are compared, so that a long list is quick to read.
        rivals = alike.setdefault(value if isinstance(value, (int, float)) else _kind(value), [])
        if not any(same_value(value, rival) for rival in rivals):
            rivals.append(value)
            distinct.append(value)
    return Category(tuple(distinct), exhaustive)


def _kind(value: Any) -> str:
    if isinstance(value, Mapping):
        return str(sorted((str(key), _kind(each)) for key, each in value.items()))
    return str(list(map(_kind, value)) if isinstance(value, (list, tuple)) else value)


def bounded(
    bounds: Mapping[str, Any], log: bool, whole: bool, steps: Any = None, excluded: bool = False
) -> Float | Integer:
    """`bounds` has the lower and the upper bound, under the names that the user gave them."""
    read = integer if whole else number
    (first, low), (second, high) = ((key, read(value, key)) for key, value in bounds.items())
    if low > high:
        raise ConfigError(f"{first} ({low:g}) is above {second} ({high:g}); swap them.")
    if excluded and low == high:
        raise ConfigError(f"{second} is excluded, so {low:g} to {high:g} holds no value.")
    if log and low <= 0:
        raise ConfigError(
            f"a log scale cannot reach zero, but {first} is {low:g}. "
            f"Raise {first} above 0, or use a linear scale."
        )
    if whole:
        return Integer(int(low), int(high) - excluded, log, _steps(steps))
    return Float(low, high, log, _steps(steps))


def normal(moments: Mapping[str, Any], log: bool, steps: Any = None) -> Normal:
    (_, mean), (key, deviation) = ((key, number(value, key)) for key, value in moments.items())
    if deviation <= 0:
        raise ConfigError(f"must be above 0, got {deviation:g}.", (key,))
    if log and abs(mean) + 4 * deviation > LARGEST_EXPONENT:
        raise ConfigError("the mean and the deviation are those of the logarithm, and too large.")
    return Normal(mean, deviation, log, _steps(steps))


def rounded(source: Any, q: Any, whole: bool = False, beyond: Beyond = "left out") -> Rounded:
    """`beyond` is what becomes of a multiple outside the bounds that is the nearest to one."""
    unit = _spacing(q, "q", source, whole)
    reach = 1e-9 if beyond == "left out" and isinstance(source, Float) else 0.5 - 1e-9
    first, last = math.ceil(source.low / unit - reach), math.floor(source.high / unit + reach)
    if first > last:
        raise ConfigError(f"no multiple of {unit:g} lies within the bounds.", ("q",))
    is_clipped = beyond != "kept" and isinstance(source, Float)
    return Rounded(source, unit, range(first, last + 1), whole, is_clipped)


def stepped(span: Float | Integer, step: Any) -> Integer | Rounded:
    """The lower bound, and each `step` from there within the upper one, all equally likely."""
    unit = _spacing(step, "step", span, whole=isinstance(span, Integer))
    if isinstance(span, Integer) and unit == 1:
        return span
    if span.log or span.steps is not None:
        raise ConfigError("cannot go with a log scale or with `steps`.", ("step",))
    count = math.floor((span.high - span.low) / unit + 1e-9) + 1
    source = Float(span.low - unit / 2, span.low + (count - 0.5) * unit)
    return Rounded(source, unit, range(count), isinstance(span, Integer), origin=span.low)


def _spacing(value: Any, key: str, span: Any, whole: bool) -> float:
    unit = integer(value, key) if whole else number(value, key)
    if unit <= 0 or not math.isfinite((abs(span.low) + abs(span.high)) / unit):
        raise ConfigError(f"must be above 0, got {unit:g}.", (key,))
    return unit


def _steps(steps: Any) -> int | None:
    return None if steps is None else integer(steps, "steps", 1, MOST_GRID_STEPS)
