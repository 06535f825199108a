"""What a change of the space means for the trials so far, and for those to come."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lightning_hpo.core.trial import Trial
from lightning_hpo.space import Category, Dimension, Space
from lightning_hpo.space.constraints import Constraints

_MOST_FIRST_LOOKS = 6
_STEPS = 200  # at which a range is compared with the old one


def left_outside(
    trials: Sequence[Trial], space: Space, earlier: Sequence[Space], allows: Constraints
) -> list[int]:
    """The trials that break a constraint, or have a value that the space has lost.

    A value that never lay in a space, such as the user's own, excludes no trial.
    """

    def is_outside(parameters: Mapping[str, Any]) -> bool:
        lost = (each for each in parameters.items() if not _holds(space, *each))
        return any(_holds(old, *each) for each in lost for old in earlier)

    def breaks_a_constraint(trial: Trial) -> bool:
        return not trial.lacks_values(space.shapes) and not allows(trial.parameters)

    first_runs = (trial for trial in trials if not trial.is_repeat)
    return [t.id for t in first_runs if is_outside(t.parameters) or breaks_a_constraint(t)]


def _holds(space: Space, name: str, value: Any) -> bool:
    parts = space.split({name: value})
    return bool(parts) and all(part in space.dimensions[key] for key, part in parts.items())


def first_looks(
    best: Mapping[str, Any], old: Space, new: Space, allows: Constraints
) -> list[dict[str, Any]]:
    """The best configuration so far, with one parameter at a time moved to where none has been."""
    inside = {n: v for n, v in new.split(best).items() if v in new.dimensions[n]}
    middle = {name: dimension.decode(0.5) for name, dimension in new.dimensions.items()}
    moves = [
        [{name: value} for value in _new_values(old.dimensions.get(name), dimension)]
        for name, dimension in new.dimensions.items()
    ]
    in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*moves)))
    looks = (new.with_integers(new.build(middle | inside | move)) for move in in_turn)
    return list(itertools.islice(filter(allows, looks), _MOST_FIRST_LOOKS))


def _new_values(old: Dimension | None, new: Dimension) -> Iterator[Any]:
    """Each new option, or the middle of each stretch that a range has gained."""
    if isinstance(new, Category):
        yield from (value for value in new.values if old is None or value not in old)
    elif old is None:
        yield from (new.decode(0.25), new.decode(0.75))
    elif old != new:
        values = (new.decode(step / _STEPS) for step in range(_STEPS + 1))
        for is_old, stretch in itertools.groupby(values, old.__contains__):
            gained = list(stretch)
            if not is_old:
                yield gained[len(gained) // 2]
