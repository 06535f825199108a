"""A parameter's trials in a few groups, as its chart draws them and the advice cites them."""

from __future__ import annotations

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
    trials = sorted((t for t in comparison.scores if t in positions), key=positions.__getitem__)
    groups = [list(group) for _, group in itertools.groupby(trials, key=positions.__getitem__)]
    margin = 0.0
    if isinstance(parameter.axis, CategoryAxis):
        margin = 0.35 / len(parameter.axis.values)
    else:
        count = min(len(trials) // _FEWEST_IN_A_BAND, _MOST_BANDS)
        joined: list[list[int]] = [[] for _ in range(count)]
        before = 0
        for group in groups if count > 1 else ():  # equal values stay together
            joined[int((before + len(group) / 2) * count / len(trials))] += group
            before += len(group)
        groups = [group for group in joined if group]
    return [
        Band(
            positions[group[0]] - margin,
            positions[group[-1]] + margin,
            group,
            median(comparison.scores[trial] for trial in group),
        )
        for group in groups
    ]
