"""How a parameter's value is put together from dimensions, and when a dimension counts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Values = Mapping[str, Any]  # by dimension; an inactive one is absent
OPTION_NAME = "_name"


@dataclass(frozen=True)
class Condition:
    """`holds` takes the list of the parents' values."""

    parents: tuple[str, ...]
    holds: Callable[[list[Any]], bool]

    def is_met(self, values: Values) -> bool:
        if not all(parent in values for parent in self.parents):
            return False
        return self.holds([values[parent] for parent in self.parents])


@dataclass(frozen=True)
class Single:
    dimension: str

    def build(self, values: Values) -> Any:
        return values[self.dimension]

    def split(self, value: Any) -> Iterator[tuple[str, Any]]:
        yield self.dimension, value


@dataclass(frozen=True)
class ListOf:
    """`length` is a dimension that the list has to itself."""

    elements: tuple[str, ...]
    length: str | None = None

    def build(self, values: Values) -> list[Any]:
        return [values[element] for element in self.elements if element in values]

    def split(self, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, Sequence) and not isinstance(value, str):
            yield from zip(self.elements, value, strict=False)
            if self.length is not None:
                yield self.length, len(value)


@dataclass(frozen=True)
class Choice:
    """One of several options, each with parameters of its own: `{"_name": "Conv", "size": 3}`."""

    dimension: str
    options: Mapping[Any, Mapping[str, Shape]]

    def build(self, values: Values) -> dict[str, Any]:
        inner = self.options[name := values[self.dimension]]
        return {OPTION_NAME: name} | {key: shape.build(values) for key, shape in inner.items()}

    def split(self, value: Any) -> Iterator[tuple[str, Any]]:
        for name, inner in self.options.items():
            if isinstance(value, Mapping) and value.get(OPTION_NAME) == name:
                yield self.dimension, name
                for key in inner.keys() & value.keys():
                    yield from inner[key].split(value[key])


@dataclass(frozen=True)
class Group:
    """A dict of parameters: `{"lr": 0.1, "momentum": 0.9}`."""

    members: Mapping[str, Shape]

    def build(self, values: Values) -> dict[str, Any]:
        return {key: shape.build(values) for key, shape in self.members.items()}

    def split(self, value: Any) -> Iterator[tuple[str, Any]]:
        for key, shape in self.members.items():
            if isinstance(value, Mapping) and key in value:
                yield from shape.split(value[key])


Shape = Single | ListOf | Choice | Group
