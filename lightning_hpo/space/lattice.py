"""Numbers the combinations of some values for each dimension, without listing them."""

from __future__ import annotations

import bisect
import copy
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.space.shapes import Condition

_MOST_CASES = 20_000  # combinations of the values on which other dimensions depend
Axes = Mapping[str, Sequence[Any]]
Conditions = Mapping[str, tuple[Condition, ...]]


class Lattice:
    """Names count in alphabetical order, the last fastest. An inactive dimension repeats nothing.

    `axes` has each dimension after those that it depends on.
    """

    def __init__(self, axes: Axes, conditions: Conditions) -> None:
        families = sorted(_families(axes, conditions), key=min)
        self._families = [_Family({n: axes[n] for n in each}, conditions) for each in families]
        self.size = math.prod(family.size for family in self._families)

    def at(self, index: int) -> dict[str, Any]:
        """The values of the active dimensions."""
        values: dict[str, Any] = {}
        for family in reversed(self._families):
            index, position = divmod(index, family.size)
            values |= family.at(position)
        return copy.deepcopy(values)


def _families(axes: Axes, conditions: Conditions) -> list[list[str]]:
    """The sets of dimensions that conditions tie together."""
    family_of = {name: {name} for name in axes}
    for name, own in conditions.items():
        for parent in (parent for condition in own for parent in condition.parents):
            joined = family_of[parent]
            if joined is not family_of[name]:
                joined |= family_of[name]
                family_of.update(dict.fromkeys(family_of[name], joined))
    families: dict[int, list[str]] = {}
    for name in axes:
        families.setdefault(id(family_of[name]), []).append(name)
    return list(families.values())


class _Family:
    """Has a case for each setting of the parents, in which the other dimensions are free."""

    def __init__(self, axes: Axes, conditions: Conditions) -> None:
        self._axes = axes
        parents = {p for name in axes for each in conditions.get(name, ()) for p in each.parents}
        cases: list[tuple[dict[str, Any], tuple[str, ...]]] = [({}, ())]
        for name, values in axes.items():
            earlier, cases = cases, []
            for fixed, free in earlier:
                if not all(each.is_met(fixed) for each in conditions.get(name, ())):
                    cases.append((fixed, free))
                elif name not in parents:
                    cases.append((fixed, (*free, name)))
                elif len(cases) + _count(values) <= _MOST_CASES:
                    cases += [(fixed | {name: value}, free) for value in values]
                else:
                    problem = f"its conditions have over {_MOST_CASES:,} cases, too many to list."
                    raise ConfigError(problem, (name,))
        self._cases = cases
        sizes = (math.prod(_count(axes[name]) for name in free) for _, free in cases)
        *self._starts, self.size = itertools.accumulate(sizes, initial=0)

    def at(self, index: int) -> dict[str, Any]:
        case = bisect.bisect_right(self._starts, index) - 1
        fixed, free = self._cases[case]
        index, values = index - self._starts[case], dict(fixed)
        for name in reversed(free):
            index, position = divmod(index, _count(self._axes[name]))
            values[name] = self._axes[name][position]
        return values


def _count(values: Sequence[Any]) -> int:
    """`len` fails on a range of all 64-bit seeds."""
    return values.stop - values.start if isinstance(values, range) else len(values)
