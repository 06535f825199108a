"""The default policy: whether to try a new configuration or go on with a paused one, and which."""

from __future__ import annotations

import heapq
import itertools
import math
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from lightning_hpo.core.pareto import holds_its_own
from lightning_hpo.core.trial import Plan, State, Trial
from lightning_hpo.samplers.gaussian_process import Array
from lightning_hpo.search.costs import CostModel
from lightning_hpo.search.ladder import Ladder
from lightning_hpo.search.model import OutcomeModel
from lightning_hpo.search.policy import Policy
from lightning_hpo.search.rungs import opening_size
from lightning_hpo.search.settings import SearchSettings

_MOST_COMPARED = 256  # at a rung, which bounds the time of a decision


class HalvingPolicy(Policy):
    """Each stretch between rungs has a price that rises with use, and the cheapest goes next.

    Where a rung's order is reliable, a rung three times as late admits a third as many trials.
    The less reliable it is, the more go on, until the search is one of full runs.
    """

    pauses = True

    def __init__(
        self,
        ladder: Ladder,
        model: OutcomeModel,
        costs: CostModel,
        trials: Sequence[Trial],
        settings: SearchSettings,
    ) -> None:
        self._ladder, self._model, self._trials, self._settings = ladder, model, trials, settings
        self._costs = costs
        self._on_front: set[int] = set()  # may hold their own on several metrics

    def choices(self, can_add: bool) -> Iterator[Trial | None]:
        ladder = self._ladder
        yield from (self._trials[index] for index in sorted(ladder.unranked))
        first = ladder.rungs[ladder.entry]
        opening = opening_size(first.fraction, self._settings)
        if can_add and len(first.passed) < self._settings.compared_first * opening:
            yield None
        yield from self._waiting_on_front()
        yield from self._by_price(can_add)

    def objection(self, trial: Trial, plan: Plan) -> str | None:
        if trial.other_goals:
            self._on_front.add(trial.id)
        return None

    def recall(self, trial: Trial, plan: Plan) -> None:
        self.objection(trial, plan)

    def next_review(self, trial: Trial | None) -> int | None:
        return self._ladder.next_step(trial)

    def is_ranked(self, trial: Trial) -> bool:
        return len(self._ladder.curves[trial.id].marks) > self._ladder.first_trained

    def objection_at_review(self, trial: Trial) -> str | None:
        """None if it is the best at its rung, or on the front, or the next rung has room."""
        level = len(self._ladder.curves[trial.id].marks) - 1
        if not self._ladder.first_trained <= level < len(self._ladder.rungs) - 1:
            return None
        if self._ladder.rungs[level].passed[0][1] == trial.id:
            return None
        if trial.other_goals and holds_its_own(trial, self._trials):
            return None
        if self._has_room(level, float(self._surcharges(level, [trial.id])[0])):
            return None
        return f"at {trial.curve_score:.4g}, it is less promising than most so far"

    def prospects(self) -> list[Trial]:
        found = [(-np.inf, index) for index in self._ladder.unranked]
        for rung in self._ladder.rungs[self._ladder.first_trained : -1]:
            for place, (mark, index) in enumerate(rung.waiting[:_MOST_COMPARED]):
                if place < 3 or rung.rank(mark) < 0.5:
                    found.append((place - rung.fraction, index))
        return [*self._waiting_on_front(), *(self._trials[index] for _, index in sorted(found))]

    def _waiting_on_front(self) -> Iterator[Trial]:
        """The paused trials that still hold their own, the furthest trained first."""
        trials = (self._trials[index] for index in self._on_front)
        for trial in sorted(trials, key=lambda trial: (-trial.steps, trial.id)):
            if trial.state is not State.PAUSED:
                continue
            if not trial.is_excluded and holds_its_own(trial, self._trials):
                yield trial
            else:
                self._on_front.discard(trial.id)

    def _by_price(self, can_add: bool) -> Iterator[Trial | None]:
        settings, entered, entry = self._settings, self._entered(), self._ladder.entry
        # With many workers, the best trial's own time to its end is what the result waits for.
        discount = settings.leader_discount * math.sqrt(len(self._ladder.running) + 1)
        # An offer first holds its rung's least price, so that few rungs need to be predicted.
        offers: list[tuple[float, int, int | None]] = []
        if can_add:
            offers.append((entered[entry] * (1 + entered[entry] / settings.crowd), -1, None))
        cuts = itertools.accumulate(self._cuts()[entry:], operator.mul)
        for level, cut in enumerate(cuts, entry):
            count = entered[level + 1]
            if self._ladder.rungs[level].waiting:
                price = (count + 1) * (1 + count / settings.crowd) * cut
                offers.append((price / discount, level, None))
        heapq.heapify(offers)
        while offers:
            price, level, index = heapq.heappop(offers)
            if level < 0:
                yield None
            elif index is not None:
                yield self._trials[index]
            else:
                surcharge, index = self._best_offer(level, discount)
                if can_add or self._has_room(level, surcharge):
                    heapq.heappush(offers, (price * discount * surcharge, level, index))

    def _has_room(self, level: int, surcharge: float) -> bool:
        """Whether the next rung has had less than its share of this one's trials."""
        here, there = self._entered()[level : level + 2]
        if level < self._ladder.first_trained:  # trials that had no scout use up none of its share
            curves = self._ladder.curves
            there -= sum(bool(each.marks) and math.isnan(each.marks[0]) for each in curves)
        return there * self._cuts()[level] * surcharge <= here

    def _entered(self) -> list[int]:
        """For each rung, the trials that have reached it or are about to."""
        pairs = zip(self._ladder.rungs, self._ladder.approaching(), strict=True)
        return [len(rung.passed) + len(coming) for rung, coming in pairs]

    def _cuts(self) -> list[float]:
        """For each rung but the last, how many trials should reach it for each that goes on."""
        fractions = itertools.pairwise(rung.fraction for rung in self._ladder.rungs)
        pairs = zip(fractions, self._model.reliabilities(), strict=True)
        return [(later / earlier) ** reliability for (earlier, later), reliability in pairs]

    def _best_offer(self, level: int, discount: float) -> tuple[float, int]:
        """Of the trials that wait at a rung, the least factor on its price, and whose it is."""
        rung = self._ladder.rungs[level]
        ids = _spread_over(rung.waiting)
        surcharges = self._surcharges(level, ids)
        if len(rung.passed) > 1 and rung.waiting[0] == rung.passed[0]:
            surcharges[0] /= discount
        return float(surcharges.min()), ids[surcharges.argmin()]

    def _surcharges(self, level: int, ids: list[int]) -> Array:
        """A best value that no later one has matched was luck, or the trial is overfitting."""
        staleness = np.array([self._ladder.curves[index].staleness for index in ids])
        by_rank = 1 + self._settings.rank_penalty * self._ranks(level, ids)
        return np.asarray(by_rank * np.exp(self._settings.stale_penalty * staleness))

    def _ranks(self, level: int, ids: list[int]) -> Array:
        """For each trial, the share of those at its rung whose optimistic outcome is better."""
        field = _spread_over(self._ladder.rungs[level].passed)
        places = {index: place for place, index in enumerate(dict.fromkeys(field + ids))}
        prediction = self._model.predict_trials(level, list(places))
        bounds = prediction.optimistic(self._settings.promotion_optimism)
        bounds += self._costs.of_trials(list(places))
        rivals, own = np.sort(bounds[: len(field)]), bounds[[places[index] for index in ids]]
        return rivals.searchsorted(own) / len(field)


def _spread_over(ranking: Sequence[tuple[float, int]]) -> list[int]:
    """The trials of a ranking or, if it is long, an even sample that begins with the best."""
    return [index for _, index in ranking[:: len(ranking) // _MOST_COMPARED + 1]]
