"""Shares a study's limits between the search and the repeats of what it has found."""

from __future__ import annotations

import math

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.repeats import Repeat
from lightning_hpo.core.trial import Trial, runs_are_identical
from lightning_hpo.space import Space
from lightning_hpo.study.limits import Stretch
from lightning_hpo.study.race import Race
from lightning_hpo.study.state import StudyState

_SHARE = 0.5  # of the budget and of the time, which is kept for the race
_ROUNDING = 1e-6


def require_repeatable(repeat: Repeat, space: Space, budget: float | None, metrics: int) -> None:
    for name in repeat.values.keys() & space.shapes.keys():
        raise ConfigError(f"{name} is tuned. Take it out of `parameters`.", ("repeat",))
    if budget is not None and budget < repeat.count:
        problem = f"one configuration takes {repeat.count} runs, and the budget is {budget:g}."
        raise ConfigError(problem, ("repeat",))
    if metrics > 1 and not repeat.is_confirmation:
        raise ConfigError("takes one metric. `require` can bound the others.", ("repeat",))


class Repeating:
    """The search sees only first runs, and goes first, so no repeat is spent on a passing leader.

    What the race leaves over goes back to the search, but for one new winner's runs.
    """

    def __init__(self, repeat: Repeat, state: StudyState, budget: float | None) -> None:
        self._repeat, self._state, self._budget = repeat, state, budget
        self._share = _SHARE
        self._time_at_start: float | None = None
        self.keep_room()

    @property
    def race(self) -> Race:
        return Race(self._state.trials, self._repeat.count)

    def keep_room(self) -> None:
        """Brings the budget's reserve up to date with the repeats so far."""
        unspent = self._share * (self._budget or 0) - self._state.repeats
        self._state.limits.reserved = max(math.floor(unspent), self._repeat.count - 1)

    def give_back(self) -> bool:
        """For when nothing is left to do. Returns whether the search has more room now."""
        if not self._share or self._state.active:
            return False
        self._share = 0.0
        self.keep_room()
        return True

    def time_for_search(self, time_left: float | None) -> float | None:
        if time_left is None:
            return None
        self._time_at_start = self._time_at_start or time_left
        rounds = math.ceil((self._repeat.count - 1) / self._state.workers)
        for_one_winner = rounds * self._state.limits.seconds_for_a_run
        return time_left - max(self._share * self._time_at_start, for_one_winner)

    def choose(self, time_left: float | None) -> Trial | None:
        """The first run of the configuration to repeat next."""
        state, race = self._state, self.race
        if self._repeat.is_confirmation:
            return None if runs_are_identical(race.entrants) else race.next_to_confirm()
        room = self._runs_left()
        if any(not trial.is_repeat for trial in state.active):  # it may turn out best
            room -= self._repeat.count - 1
        else:
            # One whole result is worth more than a budget that crashes have eaten into.
            missing = (self._repeat.count - len(trial.runs) for trial in race.entrants)
            room = max(room, min(missing, default=0))
        if time_left is not None and (seconds := state.limits.seconds_for_a_run):
            room = min(room, math.floor(time_left / seconds) * state.workers)
        return race.next_to_find_the_best(room)

    def _runs_left(self) -> float:
        state = self._state
        if self._budget is None:
            return math.inf
        if state.limits.budget is None:  # nothing is cut short, so the budget is a count
            return math.floor(self._budget - state.fractions + _ROUNDING)
        under_way = sum(state.limits.share(Stretch(trial, None)) for trial in state.active)
        return math.floor(self._budget - state.limits.spent - under_way + _ROUNDING)
