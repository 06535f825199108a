"""Collects what the readers find into a space."""

from __future__ import annotations

import functools
import graphlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lightning_hpo.core.checks import BOOLEAN_WORDS, integer, mapping, suggest
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.space.dimensions import Category, Dimension, Integer, same_value
from lightning_hpo.space.shapes import Condition, ListOf, Shape, Single
from lightning_hpo.space.space import Space

MOST_DIMENSIONS = 1000
Conditions = tuple[Condition, ...]


class WrongDependedParameterError(ConfigError):
    """A parameter depends on one that the space does not have."""


class SpaceBuilder:
    """Plain parameters go in first, since a list's length or a condition may name a later one."""

    def __init__(self) -> None:
        self._dimensions: dict[str, Dimension] = {}
        self._conditions: dict[str, Conditions] = {}
        self._shapes: dict[str, Shape] = {}
        self._presence: dict[str, Conditions] = {}
        self._dimensions_of: dict[str, list[str]] = {}  # by parameter

    def parameter(self, name: str, read: Callable[[], Shape]) -> None:
        """`read` adds the parameter's dimensions."""
        if name in self._shapes:
            raise ConfigError("this parameter is given twice.")
        before = len(self._dimensions)
        self._shapes[name] = read()
        self._dimensions_of[name] = list(self._dimensions)[before:]

    def single(self, name: str, dimension: Dimension, conditions: Conditions = ()) -> Single:
        if name in self._dimensions:
            raise ConfigError(f"the name {name!r} is taken by a part of another parameter.")
        if len(self._dimensions) == MOST_DIMENSIONS:
            raise ConfigError(f"a space has at most {MOST_DIMENSIONS:,} dimensions.")
        self._dimensions[name] = dimension
        if conditions:
            self._conditions[name] = conditions
        return Single(name)

    def list_of(
        self,
        name: str,
        elements: Sequence[Dimension],
        parents: Sequence[str] = (),
        length: Callable[[list[Any]], Any] = sum,
    ) -> ListOf:
        """`length` takes the parents' values, and says how many of the elements to keep."""
        for index, element in enumerate(elements):
            kept = Condition(tuple(parents), functools.partial(_is_longer, length, index))
            self.single(f"{name}[{index}]", element, (kept,) if parents else ())
        return ListOf(tuple(f"{name}[{index}]" for index in range(len(elements))))

    def list_of_any_length(self, name: str, element: Dimension, lengths: Integer) -> ListOf:
        own = self.single(f"len({name})", lengths).dimension
        return ListOf(self.list_of(name, [element] * lengths.high, [own]).elements, own)

    def length_from(self, text: str, prefix: str = "") -> tuple[str, Callable[..., int], int]:
        """From `layers` or `layers - 1`: the parent, the list's length and the most it can be."""
        parent, offset = text.strip(), 0
        match = re.fullmatch(r"(.*\S)\s*([-+])\s*(\d{1,6})", parent)
        if match and prefix + parent not in self._dimensions:
            parent, offset = match[1], int(match[2] + match[3])
        if prefix:
            parent = self.named_in_any_group(parent, prefix)
        dimension = self.parent(parent)
        counts = dimension.values if isinstance(dimension, Category) else [dimension.high]
        if dimension.size is None or not all(_is_whole(count) for count in counts):
            raise ConfigError(f"{parent} is not always a whole number, so it cannot be a length.")
        most = integer(max(counts) + offset, "length", 0, MOST_DIMENSIONS)
        return parent, functools.partial(sum, start=offset), most

    def named_in_any_group(self, name: str, prefix: str) -> str:
        """The dimension of this name in the group `prefix`, or else in the only group with one."""
        others = [each for each in self._dimensions if each.partition(".")[2] == name]
        if prefix + name in self._dimensions or not others:
            return prefix + name
        if len(others) > 1:
            raise WrongDependedParameterError(f"{name!r} could be {' or '.join(others)}.")
        return others[0]

    def parent(self, name: str) -> Dimension:
        if name not in self._dimensions:
            problem = f"there is no single-valued parameter {name!r} for it to depend on."
            raise WrongDependedParameterError(f"{problem} {suggest(name, self._dimensions)}")
        return self._dimensions[name]

    def restrict(self, name: str, when: Mapping[str, Any]) -> None:
        """The parameter exists only when each of the others has this value, or one of these."""
        for parent, wanted in mapping(when).items():
            dimension = self.parent(parent)
            options = wanted if isinstance(wanted, list) and wanted not in dimension else [wanted]
            options = [_as_value(option, dimension) for option in options]
            with under(parent):
                if dimension.size is None:
                    raise ConfigError("a condition needs a category or an integer, not a range.")
                for option in options or [options]:
                    if option not in dimension:
                        raise ConfigError(f"{option!r} is not among its values.")
            condition = one_of(parent, options)
            self._presence[name] = (*self._presence.get(name, ()), condition)
            for part in self._dimensions_of[name]:
                self._conditions[part] = (condition, *self._conditions.get(part, ()))

    def finish(self, order: Sequence[str]) -> Space:
        """`order` has the parameters' names as the user gave them."""
        parents = {
            part: [parent for each in self._conditions.get(part, ()) for parent in each.parents]
            for name in order
            for part in self._dimensions_of[name]
        }
        try:
            names = list(graphlib.TopologicalSorter(parents).static_order())
        except graphlib.CycleError as error:
            raise ConfigError(f"these depend on each other: {', '.join(error.args[1])}.") from None
        return Space(
            {name: self._dimensions[name] for name in names},
            {name: self._shapes[name] for name in order},
            {name: self._conditions[name] for name in names if name in self._conditions},
            self._presence,
        )


def one_of(parent: str, options: Sequence[Any]) -> Condition:
    return Condition((parent,), functools.partial(_is_among, tuple(options)))


def _as_value(option: Any, dimension: Dimension) -> Any:
    """`yes` is True, unless the dimension has the word itself."""
    return option if option in dimension else BOOLEAN_WORDS.get(str(option).lower(), option)


def _is_among(options: tuple[Any, ...], values: list[Any]) -> bool:
    return any(same_value(option, values[0]) for option in options)


def _is_longer(length: Callable[[list[Any]], Any], index: int, values: list[Any]) -> bool:
    return bool(index < length(values))


def _is_whole(value: Any) -> bool:
    return type(value) in (int, float) and value == int(value)
