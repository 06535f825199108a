"""What speaks against trusting the winner, for the summary and the report."""

from __future__ import annotations

import math
import shlex
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from lightning_hpo.core.goal import loss_sign
from lightning_hpo.core.trial import Trial
from lightning_hpo.storage.confirmation import Estimate

CLEAR_GAP = 2.0  # standard deviations of noise
FEWEST_POINTS = 4  # to see a trend or noise in
WORTH_HAVING = 0.005  # a gain, relative to the score or the curve's span
_MOST_TIED = 10
_SPIKE = 3.0  # times the usual change from one report to the next
_NEAR, _FAR = 2, 6  # reports on each side: for the curve's level, and for its usual change


class Doubt(NamedTuple):
    kind: str
    finding: str
    evidence: str

    def __str__(self) -> str:
        return f"{self.finding}. {self.evidence}"


def doubts(ranking: Sequence[Trial]) -> list[Doubt]:
    """`ranking` is best first. Runs on fresh seeds answer these, so they leave none."""
    scored = [trial for trial in ranking[:_MOST_TIED] if trial.can_win]
    if not scored or scored[0].confirmed_place is not None or scored[0].other_goals:
        return []
    return [doubt for doubt in (_tie(scored), _spike(scored[0])) if doubt]


def confirm_command(folder: Path) -> str:
    return f"lightning-hpo confirm {shlex.quote(str(folder))}"


def noise(trial: Trial) -> float:
    """How much the metric wobbles in the later half of the curve; 0 if that is too short to say.

    Second differences take out the trend, and have six times the variance of the noise. Their
    median ignores a jump, and is 0.6745 standard deviations.
    """
    values = [value for value in trial.values[trial.steps // 2 :] if math.isfinite(value)]
    if len(values) < FEWEST_POINTS:
        return 0.0
    return float(np.median(np.abs(np.diff(values, 2)))) / 0.6745 / math.sqrt(6)


def _tie(scored: list[Trial]) -> Doubt | None:
    best = scored[0]
    rivals = [trial for trial in scored[1:] if trial.missing_runs == best.missing_runs]
    close = [t for t in rivals if t.loss - best.loss <= CLEAR_GAP * _noise_of_gap(best, t)]
    if not close:
        return None
    tied = rivals[: rivals.index(close[-1]) + 1]  # with those between, however smooth their curves
    *others, last = (str(trial.id) for trial in (best, *tied))
    finding = f"Trials {', '.join(others)} and {last} cannot be told apart"
    gap = max(trial.loss for trial in tied) - best.loss
    if not gap:
        return Doubt("tie", finding, f"They tie at {best.score:.5g}.")
    source = "one run to the next" if best.repeats else "one report to the next"
    return Doubt("tie", finding, f"They are within {gap:.2g}, which is noise from {source}.")


def _noise_of_gap(best: Trial, rival: Trial) -> float:
    """A rival that was stopped early has a short and steep curve, which says little of noise."""
    if not best.repeats:
        return math.sqrt(2) * min(noise(best), noise(rival) or math.inf)
    gaps = Estimate.of([a - b for a, b in zip(best.run_scores, rival.run_scores, strict=False)])
    return (gaps and gaps.standard_error) or 0.0


def _spike(best: Trial) -> Doubt | None:
    """A last report cannot be told from a lasting gain, and a mean has no one curve."""
    step, score = best.scored_step, best.score
    if score is None or score != best.curve_score or best.repeats or not 1 < step < best.steps:
        return None

    def around(reach: int) -> list[float]:
        values = best.values[max(step - 1 - reach, 0) : step - 1] + best.values[step : step + reach]
        return list(filter(math.isfinite, values))

    sign, sides = loss_sign(best.goal), best.values[step - 2 : step + 1 : 2]
    if len(around(_FAR)) < FEWEST_POINTS or not all(map(math.isfinite, sides)):
        return None
    level, usual = median(around(_NEAR)), float(np.median(np.abs(np.diff(around(_FAR)))))
    height, least = sign * (level - score), min(sign * (side - score) for side in sides)
    if height <= max(_SPIKE * usual, WORTH_HAVING * abs(score)) or least <= usual:
        return None
    evidence = f"It reached {score:.5g} once, and the reports around it have about {level:.4g}."
    return Doubt("spike", f"Trial {best.id}'s score is a spike of its curve", evidence)
