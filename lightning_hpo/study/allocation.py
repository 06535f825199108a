"""Whether to try a new configuration or to go on with a paused one, and which."""

from __future__ import annotations

import heapq
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from lightning_hpo.assessors.ladder import Ladder
from lightning_hpo.samplers.gaussian_process import Array
from lightning_hpo.study.outlook import Outlook

_OPTIMISM = 1.3  # in standard deviations
_RANK_PENALTY = 6  # what the least promising run at a rung adds to its price; the best adds none
_HEAD_START = 2  # runs counted into each later rung, so that its first is picked from many
_CROWD = 30  # runs at a rung that double the price of the next, which teaches less by then
_MOST_COMPARED = 256


class Allocation:
    """Each stretch between rungs has a price that rises with use, and the cheapest goes next.

    Where a rung's order is reliable, a rung three times as late admits a third as many runs.
    The less reliable it is, the more go on, until the search is one of full runs.
    """

    def __init__(self, ladder: Ladder, outlook: Outlook) -> None:
        self._ladder, self._outlook = ladder, outlook

    def choices(self, can_add: bool, favoured: Iterable[int]) -> Iterator[int | None]:
        """The runs to train next, `favoured` ones first. None stands for a new one."""
        ladder = self._ladder
        yield from sorted(ladder.unranked)
        if can_add and len(ladder.rungs[0].passed) < self._outlook.opening:
            yield None
        yield from favoured
        entered, cuts = self._entered(), self._cuts()
        # An offer first holds its rung's least price, so that few rungs need to be predicted.
        offers: list[tuple[float, int, int | None]] = []
        if can_add:
            offers.append((entered[0] * (1 + entered[0] / _CROWD), -1, None))
        for level, cut in enumerate(itertools.accumulate(cuts, operator.mul)):
            count = entered[level + 1]
            if ladder.rungs[level].waiting:
                offers.append(((count + _HEAD_START) * (1 + count / _CROWD) * cut, level, None))
        heapq.heapify(offers)
        while offers:
            price, level, run = heapq.heappop(offers)
            if run is not None or level < 0:
                yield run
                continue
            run, rank = self._queue(level)[0]
            if can_add or self._has_room(level, rank):
                heapq.heappush(offers, (price * (1 + _RANK_PENALTY * rank), level, run))

    def deserves_more(self, run: int) -> bool:
        """The rule for a run that can only go on or stop: it is the best here, or there is room."""
        level = len(self._ladder.runs[run].marks) - 1
        if not 0 <= level < len(self._ladder.rungs) - 1:
            return True
        is_best = self._ladder.rungs[level].passed[0][1] == run
        return is_best or self._has_room(level, float(self._ranks(level, [run])[0]))

    def prospects(self) -> list[int]:
        """The paused runs that may yet be resumed, likeliest first. It asks no model."""
        found = [(-np.inf, run) for run in self._ladder.unranked]
        for rung in self._ladder.rungs[:-1]:
            for place, (loss, run) in enumerate(rung.waiting[:_MOST_COMPARED]):
                if place < 3 or rung.rank(loss) < 0.5:
                    found.append((place - rung.fraction, run))
        return [run for _, run in sorted(found)]

    def _has_room(self, level: int, rank: float) -> bool:
        """Whether the next rung has had less than its share of this one's runs."""
        here, there = self._entered()[level : level + 2]
        return there * self._cuts()[level] * (1 + _RANK_PENALTY * rank) <= here

    def _entered(self) -> list[int]:
        """For each rung, the runs that have reached it or are about to."""
        pairs = zip(self._ladder.rungs, self._ladder.approaching(), strict=True)
        return [len(rung.passed) + len(coming) for rung, coming in pairs]

    def _cuts(self) -> list[float]:
        """For each rung but the last, how many runs should reach it for each that goes on."""
        pairs = itertools.pairwise(rung.fraction for rung in self._ladder.rungs)
        return [
            (later / earlier) ** reliability
            for (earlier, later), reliability in zip(
                pairs, self._outlook.reliabilities(), strict=True
            )
        ]

    def _queue(self, level: int) -> list[tuple[int, float]]:
        """The runs that wait at a rung, each with its rank there, the most promising first."""
        runs = _spread_over(self._ladder.rungs[level].waiting)
        ranks = self._ranks(level, runs).tolist() if runs else []
        return sorted(zip(runs, ranks, strict=True), key=lambda pair: pair[1])

    def _ranks(self, level: int, runs: list[int]) -> Array:
        """For each run, the share of those at its rung whose optimistic outlook is better."""
        field = _spread_over(self._ladder.rungs[level].passed)
        places = {run: place for place, run in enumerate(dict.fromkeys(field + runs))}
        mean, deviation = self._outlook.surrogate().predict_runs(level, list(places))
        bounds = mean - _OPTIMISM * deviation
        rivals, own = np.sort(bounds[: len(field)]), bounds[[places[run] for run in runs]]
        return rivals.searchsorted(own) / len(field)


def _spread_over(ranking: Sequence[tuple[float, int]]) -> list[int]:
    """The runs of a ranking or, if it is long, an even sample that begins with the best."""
    return [run for _, run in ranking[:: len(ranking) // _MOST_COMPARED + 1]]
