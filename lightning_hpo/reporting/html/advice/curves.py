"""Advice that follows from the shapes of the curves."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from lightning_hpo.core.goal import loss_sign
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.reporting.doubts import CLEAR_GAP, FEWEST_POINTS, WORTH_HAVING, noise
from lightning_hpo.reporting.html.advice.base import (
    CLEAR_TREND,
    Advice,
    trend,
)
from lightning_hpo.reporting.html.analysis import Analysis
from lightning_hpo.reporting.html.axes import is_number
from lightning_hpo.reporting.html.comparisons import Comparison
from lightning_hpo.reporting.html.data import ReportData


def identical(report: ReportData) -> Iterator[Advice]:
    curves = [trial.values for trial in report.trials if trial.best_step and trial.fraction == 1]
    if len(curves) < FEWEST_POINTS or not report.varied:
        return
    longest = max(curves, key=len)
    if all(curve == longest[: len(curve)] for curve in curves):
        action = "Check that the parameters reach the model."
        yield Advice("identical", "Every trial reported the very same values", action)


def still_improving(report: ReportData) -> Iterator[Advice]:
    best = report.best
    if best is None:
        return
    length = report.describe(best, best.steps)
    if best.state is not State.COMPLETED:
        if report.outcome not in (None, "finished") and not best.state.ended:
            action = f"It got as far as {length}. Run the sweep again with --resume."
            yield Advice("unfinished", "The best trial has not trained to its end", action)
        return
    tail = best.values[-max(best.steps // 3, FEWEST_POINTS) :]
    if len(tail) < FEWEST_POINTS or not all(map(is_number, best.values)):
        return
    steps = np.linspace(0, 1, len(tail))
    slope, offset = np.polyfit(steps, tail, 1)
    scatter = math.sqrt(np.square(tail - slope * steps - offset).sum() / (len(tail) - 2))
    gain = -loss_sign(report.goal) * float(slope)
    is_clear = gain > CLEAR_TREND * max(scatter, noise(best)) / math.sqrt(steps.var() * len(tail))
    is_large = gain > WORTH_HAVING * max(abs(tail[-1]), np.ptp(best.values[1:]))
    if is_clear and is_large and best.steps - best.best_step <= len(tail) / 3:
        yield Advice(
            "improving",
            f"The best trial was still improving at {length}, its last",
            f"{report.curve_metric} gained {gain:.2g} over the last "
            f"{report.position(best, len(tail) - 1):.6g} {report.unit}s. Train it for longer.",
        )


def _gap_noise(first: Trial, second: Trial) -> float:
    return CLEAR_GAP * math.hypot(noise(first), noise(second))


def within_noise(report: ReportData) -> Iterator[Advice]:
    finished = [t for t in report.ranking if t.can_win and t.state is State.COMPLETED]
    if len(finished) < 2 or (best := finished[0]) is not report.best:
        return
    if best.repeats or best.confirmed_place is not None:  # several runs say more than one curve
        return
    if report.own is not None and report.own.state is State.COMPLETED:
        rival, name = report.own, "your own configuration"
    elif len(finished) >= max(FEWEST_POINTS, len(report.trials) / 2):  # not just the chosen few
        rival, name = finished[len(finished) // 2], "a middling trial"
    else:
        return
    if rival is not best and (gain := rival.loss - best.loss) < _gap_noise(best, rival):
        yield Advice(
            "noise",
            f"The gain over {name} is within the noise",
            f"It is {gain:.2g}, and {report.curve_metric} wobbles by "
            f"{max(noise(best), noise(rival)):.2g} between reports. Before you trust it, "
            "have `lightning-hpo confirm` train the best few on fresh seeds.",
        )


def misled(analysis: Analysis) -> Iterator[Advice]:
    """Trials that went on were alike early, so their order changing is no sign by itself."""
    report, best = analysis.report, analysis.report.best
    if len(analysis.comparisons) < 2 or best is None:
        return
    early = analysis.comparisons[0]
    for late in reversed(analysis.comparisons[1:]):
        both = [trial for trial in early.scores if trial in late.scores]
        if len(both) < 2 or not _is_clearly_behind(both[0], late, report):
            continue
        agreement = trend([early.ranks[t] for t in both], [late.ranks[t] for t in both])
        if best.id in both and early.ranks[best.id] > 0.5:
            place = list(early.scores).index(best.id) + 1
            evidence = f"The best trial was then in place {place} of {len(early.scores)}."
        elif agreement < -CLEAR_GAP:
            evidence = f"Of {len(both)} trials, those ahead then were behind {late.when}."
        else:
            continue
        setting = "min_steps" if report.unit == "step" else "min_epochs"
        yield Advice(
            "misled",
            f"The ranks {early.when} misled",
            f"{evidence} Good trials may have been stopped too soon. "
            f"Set the Trainer's {setting} past the slow start.",
        )
        return


def _is_clearly_behind(trial: int, comparison: Comparison, report: ReportData) -> bool:
    leader = next(iter(comparison.scores))
    gap = abs(comparison.scores[trial] - comparison.scores[leader])
    return gap > CLEAR_GAP * _gap_noise(report.trials[trial], report.trials[leader])
