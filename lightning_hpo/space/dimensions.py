"""The kinds of parameter. Each maps the unit interval onto its values, and back."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_hpo.core.errors import ConfigError

MOST_GRID_STEPS = 1_000_000
_NORMAL = NormalDist()
_NORMAL_REACH = 4.0  # in standard deviations: a search must have bounds, and 99.99% lie within
_NORMAL_TAIL = _NORMAL.cdf(-_NORMAL_REACH)
_NEEDS_STEPS = "a grid needs `steps`, the number of values to try in this range."


def _between(low: float, high: float, unit: float, log: bool) -> float:
    if log:
        return math.exp(_between(math.log(low), math.log(high), unit, log=False))
    return (1 - unit) * low + unit * high


def _position(low: float, high: float, value: float, log: bool) -> float:
    if log:
        low, high, value = math.log(low), math.log(high), math.log(max(value, low))
    return min(max((value - low) / (high - low), 0.0), 1.0) if low < high else 0.5


def _spaced(low: float, high: float, steps: int, log: bool) -> list[float]:
    points = np.geomspace(low, high, steps) if log else np.linspace(low, high, steps)
    # Without rounding error, so that people see 0.3 and 8 is not rounded down to 7.
    return [min(max(float(f"{point:.14g}"), low), high) for point in points]


def _is_within(value: Any, low: float, high: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and low <= float(value) <= high


def same_value(first: Any, second: Any) -> bool:
    """Equality under which True is not 1, and a tuple is the list that YAML makes of it."""
    if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)):
        return len(first) == len(second) and all(map(same_value, first, second))
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(same_value(first[k], second[k]) for k in first)
    return isinstance(first, bool) == isinstance(second, bool) and bool(first == second)


@dataclass(frozen=True)
class Float:
    low: float
    high: float
    log: bool = False
    steps: int | None = None

    @property
    def size(self) -> int | None:
        """How many values there are; None if they cannot be counted."""
        return 1 if self.low == self.high else None

    @property
    def values(self) -> Sequence[float]:
        """All of them, if they can be counted."""
        return [self.low]

    def decode(self, unit: float) -> float:
        return min(max(_between(self.low, self.high, unit, self.log), self.low), self.high)

    def encode(self, value: float) -> float:
        return _position(self.low, self.high, value, self.log)

    def snap(self, units: NDArray[np.float64]) -> NDArray[np.float64]:
        """`encode(decode(unit))` for many units at once."""
        return units if self.size is None else np.full_like(units, 0.5)

    def __contains__(self, value: Any) -> bool:
        return _is_within(value, self.low, self.high)

    def grid(self) -> Sequence[float]:
        if self.steps is None and 0 < self.high - self.low < 1:
            raise ConfigError(_NEEDS_STEPS)
        steps = self.steps or int(self.high - self.low + 1)
        if steps > MOST_GRID_STEPS:
            raise ConfigError(f"a grid takes at most {MOST_GRID_STEPS:,} values; set `steps`.")
        return list(dict.fromkeys(_spaced(self.low, self.high, steps, self.log)))


@dataclass(frozen=True)
class Integer:
    """Each integer owns a stretch of length 1 that begins `reach` below it.

    On a log scale this matters: Optuna rounds a draw (0.5), and Ray Tune rounds it down (0).
    """

    low: int
    high: int
    log: bool = False
    steps: int | None = None
    reach: float = 0.5

    @property
    def size(self) -> int:
        return self.high - self.low + 1

    @property
    def values(self) -> Sequence[int]:
        return range(self.low, self.high + 1)

    def decode(self, unit: float) -> int:
        value = round(_between(*self._span, unit, self.log) - self._shift)
        return min(max(value, self.low), self.high)

    def encode(self, value: float) -> float:
        return _position(*self._span, value + self._shift, self.log)

    def snap(self, units: NDArray[np.float64]) -> NDArray[np.float64]:
        to_scale, from_scale = (np.log, np.exp) if self.log else (np.positive, np.positive)
        low, high = to_scale(self._span)
        values = np.round(from_scale(low + units * (high - low)) - self._shift)
        values = values.clip(float(self.low), float(self.high))
        return np.asarray((to_scale(values + self._shift) - low) / (high - low))

    def __contains__(self, value: Any) -> bool:
        return _is_within(value, self.low, self.high) and value == int(value)

    def grid(self) -> Sequence[int]:
        if self.steps is None:
            return self.values
        return sorted(set(map(math.floor, _spaced(self.low, self.high, self.steps, self.log))))

    @property
    def _span(self) -> tuple[float, float]:
        return self.low - self.reach, self.high + 1 - self.reach

    @property
    def _shift(self) -> float:
        """From an integer to the middle of its stretch."""
        return 0.5 - self.reach


@dataclass(frozen=True)
class Normal:
    """With `log`, the exponential of a normal draw."""

    mean: float
    deviation: float
    log: bool = False
    steps: int | None = None
    size = None
    values = ()

    @property
    def low(self) -> float:
        return self._at(-_NORMAL_REACH)

    @property
    def high(self) -> float:
        return self._at(_NORMAL_REACH)

    def decode(self, unit: float) -> float:
        share = _between(_NORMAL_TAIL, 1 - _NORMAL_TAIL, min(max(unit, 0.0), 1.0), log=False)
        return min(max(self._at(_NORMAL.inv_cdf(share)), self.low), self.high)

    def encode(self, value: float) -> float:
        value = math.log(max(value, self.low)) if self.log else value
        share = _NORMAL.cdf((value - self.mean) / self.deviation)
        return _position(_NORMAL_TAIL, 1 - _NORMAL_TAIL, share, log=False)

    def snap(self, units: NDArray[np.float64]) -> NDArray[np.float64]:
        return units

    def __contains__(self, value: Any) -> bool:
        return _is_within(value, self.low, self.high)

    def grid(self) -> Sequence[float]:
        if self.steps is None:
            raise ConfigError(_NEEDS_STEPS)
        return [self.decode((step + 0.5) / self.steps) for step in range(self.steps)]

    def _at(self, deviations: float) -> float:
        value = self.mean + deviations * self.deviation
        return math.exp(value) if self.log else value


@dataclass(frozen=True)
class Beta:
    """The beta distribution, on the range from 0 to 1."""

    a: float
    b: float
    low, high, log = 0.0, 1.0, False
    size = steps = None
    values = ()

    def decode(self, unit: float) -> float:
        from scipy.special import betaincinv

        return float(betaincinv(self.a, self.b, min(max(unit, 0.0), 1.0)))

    def encode(self, value: float) -> float:
        from scipy.special import betainc

        return float(betainc(self.a, self.b, min(max(value, 0.0), 1.0)))

    def snap(self, units: NDArray[np.float64]) -> NDArray[np.float64]:
        return units

    def __contains__(self, value: Any) -> bool:
        return _is_within(value, self.low, self.high)

    def grid(self) -> Sequence[float]:
        raise ConfigError("a grid cannot try a beta distribution. List its values.")


@dataclass(frozen=True)
class Rounded:
    """A draw from `source`, rounded to `origin` plus one of these `multiples` of `unit`.

    With `clipped`, a value beyond the source's bounds stands for that bound, as in NNI.
    """

    source: Float | Normal | Beta
    unit: float
    multiples: range
    whole: bool = False
    clipped: bool = False
    origin: float = 0.0

    @property
    def size(self) -> int:
        return self.multiples.stop - self.multiples.start

    @property
    def values(self) -> Sequence[float]:
        if self.size > MOST_GRID_STEPS:
            raise ConfigError(f"a grid takes at most {MOST_GRID_STEPS:,} values; set `steps`.")
        return list(map(self._value, self.multiples))

    @property
    def low(self) -> float:
        return self._value(self.multiples[0])

    @property
    def high(self) -> float:
        return self._value(self.multiples[-1])

    @property
    def log(self) -> bool:
        return self.source.log and self.low > 0

    @property
    def is_always_whole(self) -> bool:
        return all(float(each).is_integer() for each in (self.unit, self.low, self.high))

    def decode(self, unit: float) -> float:
        return self._value(self._multiple(self.source.decode(unit)))

    def encode(self, value: float) -> float:
        middle = self.origin + self._multiple(value) * self.unit
        return sum(self.source.encode(middle + side * self.unit) for side in (-0.5, 0.5)) / 2

    def snap(self, units: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.array([self.encode(self.source.decode(unit)) for unit in units.tolist()])

    def __contains__(self, value: Any) -> bool:
        is_within = _is_within(value, self.low, self.high)
        return is_within and math.isclose(value, self._value(self._multiple(value)))

    def grid(self) -> Sequence[float]:
        if self.source.steps is None:
            return self.values
        return sorted({self._value(self._multiple(each)) for each in self.source.grid()})

    def _multiple(self, value: float) -> int:
        nearest = round((value - self.origin) / self.unit)
        return min(max(nearest, self.multiples[0]), self.multiples[-1])

    def _value(self, multiple: int) -> float:
        # In decimals, so that -0.3 + 3 × 0.1 is 0.
        value = float(Decimal(repr(self.origin)) + multiple * Decimal(repr(self.unit)))
        if self.clipped:
            value = min(max(value, self.source.low), self.source.high)
        return round(value) if self.whole else value


@dataclass(frozen=True)
class Category:
    values: tuple[Any, ...]
    exhaustive: bool = False  # whether random search goes through all of them
    weights: tuple[float, ...] | None = None  # how often random search draws each

    @property
    def size(self) -> int:
        return len(self.values)

    def decode(self, unit: float) -> Any:
        return copy.deepcopy(self.values[min(max(int(unit * self.size), 0), self.size - 1)])

    def draw(self, unit: float) -> Any:
        """Like `decode`, with a stretch for each value that is as long as its weight."""
        if self.weights is None:
            return self.decode(unit)
        ends = np.cumsum(self.weights)
        return self.decode((int(ends.searchsorted(unit * ends[-1], "right")) + 0.5) / self.size)

    def encode(self, value: Any) -> float:
        for index, option in enumerate(self.values):
            if same_value(option, value):
                return (index + 0.5) / self.size
        raise ValueError(f"{value!r} is not one of {list(self.values)!r}.")

    def snap(self, units: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray((np.floor(units * self.size).clip(0, self.size - 1) + 0.5) / self.size)

    def __contains__(self, value: Any) -> bool:
        return any(same_value(option, value) for option in self.values)

    def grid(self) -> Sequence[Any]:
        return self.values


Dimension = Float | Integer | Normal | Beta | Rounded | Category
