"""A parameter's trials in a few groups, as its chart draws them and the advice cites them."""

from __future__ import annotations

import bisect
import itertools
from statistics import median
from typing import NamedTuple

from lightning_hpo.reporting.html.axes import CategoryAxis
from lightning_hpo.reporting.html.comparisons import Comparison
from lightning_hpo.reporting.html.data import Parameter

_MOST_BANDS = 4
_FEWEST_IN_A_BAND = 3


class Band(NamedTuple):
    start: float  # positions on the parameter's axis
    end: float
    trials: list[int]
    median: float


def bands(parameter: Parameter, comparison: Comparison) -> list[Band]:
    """One for each option or, along a range, up to four with equally many trials."""
    positions = parameter.positions
    trials = [trial for trial in parameter.trials_in_order if trial in comparison.scores]
    places = [positions[trial] for trial in trials]
    if isinstance(parameter.axis, CategoryAxis):
        margin = 0.35 / len(parameter.axis.values)
        firsts = set(places)
    else:
        margin, count = 0.0, min(len(trials) // _FEWEST_IN_A_BAND, _MOST_BANDS)
        firsts = {places[index * len(trials) // count] for index in range(count) if count > 1}
    starts = sorted(bisect.bisect_left(places, place) for place in firsts)  # ties stay together
    groups = [trials[start:end] for start, end in itertools.pairwise([*starts, len(trials)])]
    return [
        Band(
            positions[group[0]] - margin,
            positions[group[-1]] + margin,
            group,
            median(map(comparison.scores.__getitem__, group)),
        )
        for group in groups
    ]
