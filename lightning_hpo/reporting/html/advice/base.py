"""What the rules share. `benchmarks/advice.py` measures their thresholds on recorded runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lightning_hpo.reporting.doubts import FEWEST_POINTS
from lightning_hpo.reporting.html.comparisons import Comparison, rank_correlation

CLEAR_TREND = 4.0  # a t statistic

CLEAR_TREND = 4.0  # a t statistic


class Change(NamedTuple):
    """To one parameter of the next sweep. What is None stays as it is."""

    parameter: str
    low: float | None = None
    high: float | None = None
    values: list[Any] | None = None


class Advice(NamedTuple):
    kind: str
    finding: str
    action: str
    parameters: tuple[str, ...] = ()
    evidence: Comparison | None = None  # whose charts of those parameters show it
    changes: tuple[Change, ...] = ()


def trend(first: Sequence[float], second: Sequence[float]) -> float:
    """The t statistic of the rank correlation: r · sqrt((n − 2) / (1 − r²))."""
    if len(first) <= FEWEST_POINTS:
        return 0.0
    correlation = rank_correlation(first, second)
    return correlation * math.sqrt((len(first) - 2) / max(1 - correlation**2, 1e-9))


def listed(texts: Sequence[str]) -> str:
    return f"{', '.join(texts[:-1])} and {texts[-1]}" if len(texts) > 1 else texts[0]
