"""The configurations that are tried before any that the sampler proposes."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from lightning_hpo.core.checks import suggest
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.core.trial import Trial
from lightning_hpo.space import Category, Space
from lightning_hpo.space.constraints import Constraints
from lightning_hpo.space.dimensions import same_value


class Planned(NamedTuple):
    parameters: dict[str, Any]
    may_be_baseline: bool = False  # if the study has none by then
    is_partial: bool = False  # the user's code has its own values for the other parameters

    def is_tried_by(self, trial: Trial) -> bool:
        if self.is_partial:
            return same_value(trial.origin.given, self.parameters)
        return same_value(trial.parameters, self.parameters)


class Agenda:
    """Nothing on it is tried twice, so a resumed study can be given the same one."""

    def __init__(self, trials: Sequence[Trial], adapt: Callable[[Any], dict[str, Any]]) -> None:
        self._trials, self._adapt = trials, adapt
        self._entries: list[Planned] = []

    def __bool__(self) -> bool:
        while self._entries and any(map(self._entries[0].is_tried_by, self._trials)):
            del self._entries[0]
        return bool(self._entries)

    def add(self, entries: Iterable[Planned]) -> None:
        self._entries += (e._replace(parameters=self._adapt(e.parameters)) for e in entries)

    def take(self) -> Planned | None:
        return copy.deepcopy(self._entries.pop(0)) if self else None

    def drop_as_written(self) -> None:
        self._entries = [each for each in self._entries if each.parameters]


def read_start_with(given: Any, space: Space) -> list[dict[str, Any]]:
    """A number may lie outside its range, since a log range cannot hold a weight decay of 0."""
    if given is None:
        return []
    entries = [given] if isinstance(given, Mapping) else given
    with under("start_with"):
        is_list = isinstance(entries, (list, tuple))
        if not (is_list and all(isinstance(each, Mapping) and each for each in entries)):
            raise ConfigError(f"expected a list such as [{{lr: 0.01}}], got {given!r:.200}.")
        for entry in entries if len(space) else ():
            for name, value in entry.items():
                with under(str(name)):
                    _check_value(name, value, space)
    return [dict(entry) for entry in entries]


def _check_value(name: str, value: Any, space: Space) -> None:
    if name not in space.shapes:
        raise ConfigError(f"it is not among the parameters. {suggest(name, space.shapes)}")
    parts = space.split({name: value})
    if not parts:
        raise ConfigError(f"{value!r} is not a value that this parameter takes.")
    for key, part in parts.items():
        dimension = space.dimensions[key]
        if isinstance(dimension, Category):
            if part not in dimension:
                raise ConfigError(f"{part!r} is not one of {list(dimension.values)!r:.200}.")
        elif isinstance(part, bool) or not isinstance(part, Real) or part != part:
            raise ConfigError(f"expected a number, got {part!r}.")


def completed(entry: Mapping[str, Any], space: Space, own: Mapping[str, Any]) -> dict[str, Any]:
    """A parameter that is left out gets the user's own value, or else the middle of its range."""
    if not len(space):
        return dict(entry)
    middle = {name: dimension.decode(0.5) for name, dimension in space.dimensions.items()}
    known = {
        name: value
        for name, value in space.split(own).items()
        if value in space.dimensions[name] or not isinstance(space.dimensions[name], Category)
        if value is not None or value in space.dimensions[name]
    }
    return space.build(middle | known | space.split(entry))


def as_written(
    space: Space, allows: Constraints, own: Mapping[str, Any] | None, has_own_values: bool
) -> list[Planned]:
    """The user's own configuration, if it can be the baseline."""
    if has_own_values:
        return [Planned({}, may_be_baseline=True, is_partial=True)]
    if own is None or own not in space:
        return []
    whole = space.build(space.split(own))
    return [Planned(whole, may_be_baseline=True)] if allows(whole) else []


def opening(
    space: Space,
    allows: Constraints,
    start_with: Sequence[Mapping[str, Any]],
    own: Mapping[str, Any],
    has_own_values: bool,
) -> list[Planned]:
    """What `start_with` asks for. With `has_own_values`, the user's code fills in the gaps."""
    planned = []
    for entry in start_with:
        whole = completed(entry, space, own)
        is_partial = has_own_values and not whole.keys() <= entry.keys()
        if not is_partial and (broken := allows.broken_by(whole)):
            raise ConfigError(f"{whole} breaks the constraint `{broken}`.", ("start_with",))
        planned.append(Planned(dict(entry) if is_partial else whole, True, is_partial))
    return planned
