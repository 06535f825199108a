"""What the runs on fresh seeds say of each candidate."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any, NamedTuple

from lightning_hpo.core.goal import loss_sign
from lightning_hpo.storage.state import SweepState

CONFIRM = "confirm"  # the name of the runs' folder, within the sweep's


class Estimate(NamedTuple):
    mean: float
    standard_error: float | None  # s / sqrt(n); None for one run
    runs: int

    @classmethod
    def of(cls, values: Sequence[float]) -> Estimate | None:
        if not values:
            return None
        error = stdev(values) / math.sqrt(len(values)) if values[1:] else None
        return cls(fmean(values), error, len(values))


@dataclass(frozen=True)
class Candidate:
    trial: int  # in the sweep
    scores: Sequence[float | None]  # on each seed that it got; None where a run gave none
    goal: str
    is_baseline: bool = False
    problem: str | None = None  # why it did not get all seeds, or cannot win

    @property
    def score(self) -> Estimate | None:
        return Estimate.of([score for score in self.scores if score is not None])

    def gain_over(self, other: Candidate) -> Estimate | None:
        """Paired, over the seeds that both have. It is positive where this one is better."""
        pairs = zip(self.scores, other.scores, strict=False)
        sign = loss_sign(self.goal)
        return Estimate.of([sign * (b - a) for a, b in pairs if a is not None and b is not None])

    def as_result(self) -> dict[str, Any]:
        mean, error, _ = self.score or (None, None, 0)
        return {"mean": mean, "standard_error": error, "scores": list(self.scores)}


def candidates(state: SweepState) -> list[Candidate]:
    """Those of the latest confirmation, best first."""
    entries = state.confirmed.candidates if state.confirmed else ()
    return [
        Candidate(
            each["trial"],
            each["scores"],
            state.settings.goal,
            each["trial"] == state.baseline,
            each.get("problem"),
        )
        for each in entries
    ]
