"""What to do next. Each rule stays silent unless chance is an unlikely explanation."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lightning_hpo.core.goal import loss_sign
from lightning_hpo.core.text import counted, describe_value
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.reporting.html.analysis import Analysis
from lightning_hpo.reporting.html.axes import CategoryAxis, is_number
from lightning_hpo.reporting.html.comparisons import Comparison, rank_correlation
from lightning_hpo.reporting.html.data import Parameter, ReportData
from lightning_hpo.reporting.html.failures import causes

# These were set on simulated sweeps whose truth is known: docs/report.md.
_EDGE = 0.2  # of a range
_PEAK_DOUBT = 0.05  # of a range; the model bends back to the mean where the trials end
_MATTERS, _IDLE = 0.05, 0.01  # shares of importance
_GOOD_FIT = 0.7  # below it, an effect could hide in what the model does not explain
_ORDER_LASTS = 0.3  # a rank correlation, among trials that were chosen for being alike
_TRIALS_PER_PARAMETER = 5
_CLEAR_TREND = 4.0  # a t statistic
_CLEAR_GAP = 2.0  # standard deviations of noise
_FEWEST_POINTS = 4  # to see a trend or noise in
_WORTH_HAVING = 0.005  # a gain, relative to the score or the curve's span
_MOST_CAUSES = 3


class Advice(NamedTuple):
    kind: str
    finding: str
    action: str
    parameters: tuple[str, ...] = ()


def advise(analysis: Analysis) -> list[Advice]:
    report = analysis.report
    failures = list(_failures(report))
    blamed = {name for advice in failures for name in advice.parameters}
    if identical := list(_identical(report)):
        return [*identical, *failures]
    return [
        *failures,
        *_edges(analysis),
        *_still_improving(report),
        *_within_noise(report),
        *(list(_misled(analysis)) or _idle(analysis, blamed)),  # which rests on early ranks
    ]


def _failures(report: ReportData) -> Iterator[Advice]:
    for cause in causes(report)[:_MOST_CAUSES]:
        finding = f"{len(cause.trials)} of {counted(len(report.trials), 'trial')} failed"
        finding += " alike" if len(cause.trials) > 1 else ""
        action = f"{cause.text}\nTrial {cause.trials[0]} was the first."
        if cause.region is None:
            yield Advice("failures", finding, action)
            continue
        name, condition, others = cause.region
        action = (
            f"{cause.text}\nOf the other trials, {others or 'none'} had such a value. "
            "Fix the cause, or leave those values out of the search."
        )
        yield Advice("failures", f"{finding}, all with {name} {condition}", action, (name,))


def _identical(report: ReportData) -> Iterator[Advice]:
    curves = [trial.values for trial in report.trials if trial.best_step and trial.fraction == 1]
    if len(curves) < _FEWEST_POINTS or not report.varied:
        return
    longest = max(curves, key=len)
    if all(curve == longest[: len(curve)] for curve in curves):
        action = "Check that the parameters reach the model."
        yield Advice("identical", "Every trial reported the very same values", action)


def _edges(analysis: Analysis) -> Iterator[Advice]:
    best = analysis.report.best if analysis.comparisons else None
    for parameter in analysis.report.varied:
        axis = parameter.axis
        if best is None or best.id not in parameter.positions or not axis.has_edges:
            continue
        is_top = parameter.positions[best.id] > 0.5
        bound = axis.high if is_top else axis.low
        if not _improves_towards(axis.position(bound) or 0.0, parameter, best, analysis):
            continue
        side, way = ("top", "above") if is_top else ("bottom", "below")
        action = f"Extend the range {way} {describe_value(bound)}."
        if bound == 0 or (bound == 1 and isinstance(bound, int) and not is_top):
            action = f"If it cannot go {way} {bound:g}, fix it there."
        yield Advice(
            "edge",
            f"The best {parameter.name} is at the {side} of its range",
            f"The best trial has {describe_value(parameter.values[best.id])}, and scores improve "
            f"all the way to that end. {action}",
            (parameter.name,),
        )


def _improves_towards(edge: float, parameter: Parameter, best: Trial, analysis: Analysis) -> bool:
    """The best trial's value alone says little: samplers like the edges of an idle parameter."""
    gaps = {trial: abs(position - edge) for trial, position in parameter.positions.items()}
    if gaps[best.id] > (0 if isinstance(parameter.axis, CategoryAxis) else _EDGE):
        return False
    fits = [(c, fit) for c, fit in analysis.importance.items() if parameter in fit.shares]
    comparison = fits[-1][0] if fits else analysis.comparisons[0]
    trials = [trial for trial in comparison.scores if trial in gaps]
    nearest = min((gaps[trial] for trial in trials), default=1.0)
    trend = _trend([gaps[trial] for trial in trials], [comparison.ranks[t] for t in trials])
    if not fits:
        return trend > _CLEAR_TREND and gaps[best.id] == nearest
    fit = fits[-1][1]
    is_peak = abs(fit.peaks[parameter] - edge) <= nearest + _PEAK_DOUBT
    return is_peak and trend > _CLEAR_GAP and all(f.shares[parameter] >= _MATTERS for _, f in fits)


def _trend(first: Sequence[float], second: Sequence[float]) -> float:
    """The t statistic of the rank correlation."""
    if len(first) <= _FEWEST_POINTS:
        return 0.0
    correlation = rank_correlation(first, second)
    return correlation * math.sqrt((len(first) - 2) / max(1 - correlation**2, 1e-9))


def _still_improving(report: ReportData) -> Iterator[Advice]:
    best = report.best
    if best is None:
        return
    length = f"{report.describe(best, best.steps)}"
    if best.state is not State.COMPLETED:
        if report.outcome not in (None, "finished") and not best.state.ended:
            action = f"It got as far as {length}. Run the sweep again with --resume."
            yield Advice("unfinished", "The best trial has not trained to its end", action)
        return
    tail = best.values[-max(best.steps // 3, _FEWEST_POINTS) :]
    if len(tail) < _FEWEST_POINTS or not all(map(is_number, best.values)):
        return
    steps = np.linspace(0, 1, len(tail))
    slope, offset = np.polyfit(steps, tail, 1)
    scatter = math.sqrt(np.square(tail - slope * steps - offset).sum() / (len(tail) - 2))
    gain = -loss_sign(report.goal) * float(slope)
    is_clear = gain > _CLEAR_TREND * max(scatter, noise(best)) / math.sqrt(steps.var() * len(tail))
    is_large = gain > _WORTH_HAVING * max(abs(tail[-1]), np.ptp(best.values[1:]))
    if is_clear and is_large and best.steps - best.best_step <= len(tail) / 3:
        yield Advice(
            "improving",
            f"The best trial was still improving at {length}, its last",
            f"{report.curve_metric} gained {gain:.2g} over the last "
            f"{report.position(best, len(tail) - 1):.4g} {report.unit}s. Train it for longer.",
        )


def noise(trial: Trial) -> float:
    """How much the metric wobbles in the later half of the curve; 0 if that is too short to say.

    Second differences take out the trend, and have six times the variance of the noise. Their
    median ignores a jump, and is 0.6745 standard deviations.
    """
    values = [value for value in trial.values[trial.steps // 2 :] if is_number(value)]
    if len(values) < _FEWEST_POINTS:
        return 0.0
    return float(np.median(np.abs(np.diff(values, 2)))) / 0.6745 / math.sqrt(6)


def _gap_noise(first: Trial, second: Trial) -> float:
    return _CLEAR_GAP * math.hypot(noise(first), noise(second))


def _within_noise(report: ReportData) -> Iterator[Advice]:
    finished = [t for t in report.ranking if t.can_win and t.state is State.COMPLETED]
    if len(finished) < 2 or (best := finished[0]) is not report.best:
        return
    if report.own is not None and report.own.state is State.COMPLETED:
        rival, name = report.own, "your own configuration"
    elif len(finished) >= max(_FEWEST_POINTS, len(report.trials) / 2):  # not just the chosen few
        rival, name = finished[len(finished) // 2], "a middling trial"
    else:
        return
    if rival is not best and (gain := rival.loss - best.loss) < _gap_noise(best, rival):
        yield Advice(
            "noise",
            f"The gain over {name} is within the noise",
            f"It is {gain:.2g}, and {report.curve_metric} wobbles by "
            f"{max(noise(best), noise(rival)):.2g} between reports. Train trials {best.id} and "
            f"{rival.id} with a few seeds before you trust it.",
        )


def _misled(analysis: Analysis) -> Iterator[Advice]:
    """Trials that went on were alike early, so their order changing is no sign by itself."""
    report, best = analysis.report, analysis.report.best
    if len(analysis.comparisons) < 2 or best is None:
        return
    early = analysis.comparisons[0]
    for late in reversed(analysis.comparisons[1:]):
        both = [trial for trial in early.scores if trial in late.scores]
        if len(both) < 2 or not _is_clearly_behind(both[0], late, report):
            continue
        trend = _trend([early.ranks[t] for t in both], [late.ranks[t] for t in both])
        if best.id in both and early.ranks[best.id] > 0.5:
            place = list(early.scores).index(best.id) + 1
            evidence = f"The best trial was then in place {place} of {len(early.scores)}."
        elif trend < -_CLEAR_GAP:
            evidence = f"Of {len(both)} trials, those ahead then were behind {late.when}."
        else:
            continue
        yield Advice(
            "misled",
            f"The ranks {early.when} misled",
            f"{evidence} Good trials may have been stopped too soon. "
            "Set the Trainer's min_epochs past the slow start.",
        )
        return


def _is_clearly_behind(trial: int, comparison: Comparison, report: ReportData) -> bool:
    leader = next(iter(comparison.scores))
    gap = abs(comparison.scores[trial] - comparison.scores[leader])
    return gap > _CLEAR_GAP * _gap_noise(report.trials[trial], report.trials[leader])


def _idle(analysis: Analysis, blamed: set[str]) -> Iterator[Advice]:
    fits = analysis.importance
    sound = [
        comparison
        for comparison, fit in fits.items()
        if fit.fit >= _GOOD_FIT
        and len(comparison.scores) >= _TRIALS_PER_PARAMETER * len(fit.shares)
    ]
    if not sound:
        return
    latest = sound[-1]
    # A parameter can be idle early and matter later, and then the order changes on the way.
    for later in analysis.comparisons[analysis.comparisons.index(latest) + 1 :]:
        both = [trial for trial in later.scores if trial in latest.scores]
        ranks = ([each.ranks[trial] for trial in both] for each in (latest, later))
        if len(both) >= _FEWEST_POINTS and rank_correlation(*ranks) < _ORDER_LASTS:
            return
    names = tuple(
        parameter.name
        for parameter in analysis.report.varied
        if fits[latest].shares.get(parameter, 1) < _IDLE
        and parameter.name not in blamed
        and all(trial in parameter.values for trial in latest.scores)
        and all(
            f.shares.get(parameter, 0) < (_IDLE if c in sound else _MATTERS)
            for c, f in fits.items()
        )
    )
    # A parameter that this metric ignores may be the one that moves another.
    if not names or len(analysis.report.metrics) > 1:
        return
    it = "it" if len(names) == 1 else "them"
    listed = f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
    action = f"Fix {it}, and the same budget covers the rest better."
    if math.isfinite(latest.position):
        action = (
            f"Too few trials went further to tell more. If you do not expect {it} to act late, "
            f"as regularisation does, fix {it}."
        )
    evidence = f"Under {_IDLE:.0%} of the variation among {len(latest.scores)} trials."
    finding = f"{listed} made no visible difference {latest.when.replace('after', 'up to')}"
    yield Advice("idle", finding, f"{evidence} {action}", names)
