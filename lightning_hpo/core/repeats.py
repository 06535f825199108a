"""How the runs of one configuration differ from each other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lightning_hpo.core.checks import integer
from lightning_hpo.core.errors import ConfigError

MOST_RUNS = 1000
_SEEDS = 2**32
_KEY = ("repeat",)


@dataclass(frozen=True)
class Repeat:
    count: int
    values: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # each run's, by name
    first_seed: int | None = None  # of consecutive ones; None if all runs have the sweep's
    is_confirmation: bool = False  # whether it is to measure each mean, and not just find the best

    def as_stated(self) -> int | Mapping[str, Sequence[Any]]:
        """The value of the key `repeat`."""
        return self.values or self.count

    def values_at(self, index: int) -> dict[str, Any]:
        return {name: each[index] for name, each in self.values.items()}

    def seed_at(self, index: int) -> int | None:
        return None if self.first_seed is None else (self.first_seed + index) % _SEEDS


def read_repeat(given: Any, seed: int = 0) -> Repeat | None:
    """From `3` or `{fold: [0, 1, 2]}`. Several names' lists are taken side by side."""
    if given is None or isinstance(given, Repeat):
        return given
    if not isinstance(given, Mapping):
        count = integer(given, "repeat", 1, MOST_RUNS)
        return Repeat(count, first_seed=seed) if count > 1 else None
    are_lists = all(isinstance(each, (list, tuple, range)) for each in given.values())
    counts = {len(each) for each in given.values()} if are_lists else set()
    if len(counts) != 1 or not 0 < min(counts) <= MOST_RUNS:
        problem = (
            "expected a number of seeds, or lists of one length, such as {fold: [0, 1, 2]}, "
            f"with up to {MOST_RUNS} values. Got {given!r:.200}."
        )
        raise ConfigError(problem, _KEY)
    return Repeat(counts.pop(), {str(name): list(each) for name, each in given.items()})
