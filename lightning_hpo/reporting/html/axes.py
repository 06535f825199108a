"""Where a parameter's value or a score lies on a chart, and in the model of importance."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lightning_hpo.core.goal import loss_sign
from lightning_hpo.core.text import describe_value
from lightning_hpo.space import Category, Dimension, Integer, Normal, Rounded

_LOG_RATIO = 50  # positive values that span this factor are drawn on a log scale
_MOST_TICKS = 6
_MOST_LABELS = 12
_LARGEST = 1e150  # differences and squares of anything larger overflow
_BULK, _FAR = 0.75, 30  # a score is off the chart at 30 times the range of the best 75%


def is_number(value: Any) -> bool:
    """Whether it is one that can be drawn."""
    return isinstance(value, (int, float)) and not isinstance(value, bool) and abs(value) < _LARGEST


@dataclass(frozen=True)
class NumericAxis:
    low: float
    high: float
    log: bool = False
    whole: bool = False
    has_edges: bool = False  # whether the bounds are the user's, rather than only what was seen
    is_ordered = True

    @classmethod
    def around(cls, values: Sequence[float]) -> NumericAxis:
        low, high = min(values, default=0.0), max(values, default=0.0)
        whole = all(isinstance(value, int) for value in values)
        return cls(low, high, log=low > 0 and high > _LOG_RATIO * low, whole=whole)

    def position(self, value: Any) -> float | None:
        """From 0 to 1; what lies beyond the bounds is at them."""
        if not is_number(value):
            return None
        low, high, at = map(self._warp, (self.low, self.high, self.clamp(value)))
        return (at - low) / (high - low) if low < high else 0.5

    def value_at(self, position: float) -> float:
        low, high = self._warp(self.low), self._warp(self.high)
        return (math.exp if self.log else float)(low + position * (high - low))

    def clamp(self, value: float) -> float:
        return min(max(value, self.low), self.high)

    def ticks(self) -> list[tuple[Any, str]]:
        """Round values with their labels."""
        values = self._powers() if self.log else []
        values = values if len(values) > 2 else self._multiples()
        return [(value, f"{value:.6g}".replace("e-0", "e-")) for value in values]

    def _warp(self, value: float) -> float:
        return math.log(value) if self.log else value

    def _powers(self) -> list[float]:
        first, last = math.floor(math.log10(self.low)), math.ceil(math.log10(self.high))
        factors = (1,) if last - first > 3 else (1, 3)
        values = [float(f"{k}e{power}") for power in range(first, last + 1) for k in factors]
        return _thinned([value for value in values if self.low <= value <= self.high], _MOST_TICKS)

    def _multiples(self) -> list[float]:
        least = (self.high - self.low) / (_MOST_TICKS - 1)
        if least < 1 / _LARGEST:
            return [self.low]
        power = 10.0 ** math.floor(math.log10(least))
        step = max(next(k * power for k in (1, 2, 5, 10, 20) if k * power >= least), self.whole)
        first, last = math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9)
        return [count * step for count in range(first, last + 1)]


@dataclass(frozen=True)
class CategoryAxis:
    values: tuple[Any, ...]
    is_ordered: bool = False  # they are numbers, in rising order
    has_edges: bool = False

    @classmethod
    def of(cls, values: Iterable[Any], are_stated: bool) -> CategoryAxis:
        distinct = tuple({repr(value): value for value in values}.values())
        if len(distinct) > 2 and all(map(is_number, distinct)):
            return cls(tuple(sorted(distinct)), is_ordered=True, has_edges=are_stated)
        return cls(distinct)

    @property
    def low(self) -> Any:
        return self.values[0]

    @property
    def high(self) -> Any:
        return self.values[-1]

    def position(self, value: Any) -> float | None:
        """The middle of the option's share of 0 to 1."""
        return self._positions.get(repr(value))

    def ticks(self) -> list[tuple[Any, str]]:
        return [(value, describe_value(value)) for value in _thinned(self.values, _MOST_LABELS)]

    @cached_property
    def _positions(self) -> dict[str, float]:
        return {repr(value): (i + 0.5) / len(self.values) for i, value in enumerate(self.values)}


Axis = NumericAxis | CategoryAxis


def parameter_axis(dimension: Dimension | None, tried: Sequence[Any]) -> Axis:
    """The stated dimension's or, where that does not hold them, that of the values tried."""
    if isinstance(dimension, Category):
        return CategoryAxis.of([*dimension.values, *tried], are_stated=True)
    if not all(map(is_number, tried)):
        return CategoryAxis.of(tried, are_stated=False)
    seen = NumericAxis.around(tried)
    source = dimension.source if isinstance(dimension, Rounded) else dimension
    if dimension is None or isinstance(source, Normal):
        return seen
    low, high = dimension.low, dimension.high
    if not (is_number(low) and is_number(high) and low <= seen.low and seen.high <= high):
        return seen
    if isinstance(dimension, Integer) and 2 < dimension.size <= _MOST_TICKS:
        return CategoryAxis.of([*dimension.values, *tried], are_stated=True)
    return NumericAxis(low, high, dimension.log, seen.whole, has_edges=True)


def score_axis(scores: Iterable[float], goal: str) -> NumericAxis:
    """Leaves out the far tail, since one run that blew up would flatten all the others."""
    sign = loss_sign(goal)
    losses = sorted(float(sign * score) for score in scores if is_number(score))
    if losses and (bulk := losses[int(_BULK * (len(losses) - 1))] - losses[0]):
        losses = [loss for loss in losses if loss <= losses[0] + _FAR * bulk]
    axis = NumericAxis.around([sign * loss for loss in losses])
    # A log scale spreads the low values out, and those matter only where they are the good ones.
    return NumericAxis(axis.low, axis.high, log=axis.log and goal == "minimize")


def _thinned(values: Sequence[Any], most: int) -> list[Any]:
    return list(values[:: math.ceil(len(values) / most) or 1])
