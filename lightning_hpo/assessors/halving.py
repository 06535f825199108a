"""Successive halving (Li et al. 2020)."""

from __future__ import annotations

import math

import numpy as np

from lightning_hpo.assessors.records import CurveStore, RecordingAssessor, Run

_MOST_RATIO = 4  # from one rung to the next
_SHORTEST_LOOK = 1 / 64  # of a run


class HalvingAssessor(RecordingAssessor):
    """Compares runs at rungs. If the next is three times as late, the best third go on.

    That is its rule in a callback, which can only stop a run. In a study it stands for the
    default search's policy, which pauses runs instead and chooses which to resume.

    Args:
        optimize_mode: "maximize" or "minimize". By default the callback's or the sweep's.
    """

    needs_horizon = True
    pauses_in_a_study = True

    def __init__(self, optimize_mode: str | None = None) -> None:
        super().__init__(optimize_mode)
        # One for each sign, since the direction may be given after runs are recalled.
        self._bests = {1: CurveStore(), -1: CurveStore()}

    def _learn(self, run: Run, success: bool) -> None:
        for sign, store in self._bests.items():
            store.add(_bests(sign * run.values), run.horizon)

    def _object(self, run: Run) -> str | None:
        step, rungs = len(run.values), _rungs(run.horizon or 1)
        if step not in rungs[:-1]:
            return None
        best, others = _bests(self._sign * run.values)[-1], self._bests[self._sign]
        rivals = others.at(step, run.horizon)
        ahead = np.count_nonzero(rivals > best) + np.count_nonzero(rivals == best) / 2
        if ahead / (len(rivals) + 1) < step / rungs[rungs.index(step) + 1]:
            return None
        place = f"{round(ahead) + 1} of {len(rivals) + 1}"
        return f"is at best {self._sign * best:.4g}, which ranks {place} at this point"


def _bests(scores: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(np.where(np.isfinite(scores), scores, -np.inf))


def _rungs(horizon: int) -> list[int]:
    first = max(_SHORTEST_LOOK * horizon, 1)
    count = math.ceil(math.log(horizon / first, _MOST_RATIO) - 1e-9)
    return sorted({round(step) for step in np.geomspace(first, horizon, count + 1).tolist()})
