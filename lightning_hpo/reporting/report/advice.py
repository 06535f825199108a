"""What to do next. Each rule stays silent unless chance is an unlikely explanation."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lightning_hpo.goal import loss_sign
from lightning_hpo.reporting.report.axes import Options, is_number
from lightning_hpo.reporting.report.comparisons import Comparison, rank_correlation
from lightning_hpo.reporting.report.facts import Facts, Parameter, epoch_at
from lightning_hpo.reporting.report.failures import causes
from lightning_hpo.reporting.report.findings import Findings
from lightning_hpo.text import counted, describe_value
from lightning_hpo.trial import State, Trial

# These were set on simulated sweeps whose truth is known: docs/report.md.
_EDGE = 0.1  # of a range
_MATTERS, _IDLE = 0.05, 0.01  # shares of importance
_GOOD_FIT = 0.7  # below it, an effect could hide in what the model does not explain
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


def advise(findings: Findings) -> list[Advice]:
    facts = findings.facts
    failures = list(_failures(facts))
    blamed = {name for advice in failures for name in advice.parameters}
    if identical := list(_identical(facts)):
        return [*identical, *failures]
    return [
        *failures,
        *_edges(findings),
        *_still_improving(facts),
        *_within_noise(facts),
        *_misled(findings),
        *_idle(findings, blamed),
    ]


def _failures(facts: Facts) -> Iterator[Advice]:
    for cause in causes(facts)[:_MOST_CAUSES]:
        finding = f"{len(cause.trials)} of {counted(len(facts.trials), 'trial')} failed"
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


def _identical(facts: Facts) -> Iterator[Advice]:
    curves = [trial.values for trial in facts.trials if trial.best_step and trial.fraction == 1]
    if len(curves) < _FEWEST_POINTS or not facts.varied:
        return
    longest = max(curves, key=len)
    if all(curve == longest[: len(curve)] for curve in curves):
        action = "Check that the parameters reach the model."
        yield Advice("identical", "Every trial reported the very same values", action)


def _edges(findings: Findings) -> Iterator[Advice]:
    best = findings.facts.best
    for parameter in findings.facts.varied:
        axis = parameter.axis
        if best is None or best.id not in parameter.positions or not axis.has_edges:
            continue
        is_top = parameter.positions[best.id] > 0.5
        bound = axis.high if is_top else axis.low
        edge = axis.position(bound)
        assert edge is not None
        reach = _EDGE / len(axis.values) if isinstance(axis, Options) else _EDGE
        if abs(parameter.positions[best.id] - edge) > reach:
            continue
        if not _improves_towards(edge, parameter, best, findings):
            continue
        side, way = ("top", "above") if is_top else ("bottom", "below")
        action = f"Extend the range {way} {describe_value(bound)}."
        if bound == 0 or (bound == 1 and isinstance(bound, int) and not is_top):
            action = f"If it cannot go {way} {bound:g}, fix it there."
        yield Advice(
            "edge",
            f"The best {parameter.name} is at the {side} of its range",
            f"It is {describe_value(parameter.values[best.id])}, and scores improve all the way "
            f"there. {action}",
            (parameter.name,),
        )


def _improves_towards(edge: float, parameter: Parameter, best: Trial, findings: Findings) -> bool:
    """The best trial's value of a parameter that does not matter is often at an edge."""
    gaps = {trial: abs(position - edge) for trial, position in parameter.positions.items()}
    for comparison in reversed(findings.comparisons):
        trials = [trial for trial in comparison.scores if trial in gaps]
        nearest = min((gaps[trial] for trial in trials), default=0)
        if (fit := findings.importance.get(comparison)) and parameter in fit.shares:
            is_peak = abs(fit.peaks[parameter] - edge) <= nearest + 1e-9
            return is_peak and fit.shares[parameter] >= _MATTERS
        ranks = [comparison.ranks[trial] for trial in trials]
        if _trend([gaps[trial] for trial in trials], ranks) > _CLEAR_TREND:
            return gaps[best.id] == nearest
    return False


def _trend(first: Sequence[float], second: Sequence[float]) -> float:
    """The t statistic of the rank correlation."""
    if len(first) <= _FEWEST_POINTS:
        return 0.0
    correlation = rank_correlation(first, second)
    return correlation * math.sqrt((len(first) - 2) / max(1 - correlation**2, 1e-9))


def _still_improving(facts: Facts) -> Iterator[Advice]:
    best = facts.best
    if best is None:
        return
    length = f"{facts.unit} {epoch_at(best, best.steps):.4g}"
    if best.state is not State.COMPLETED:
        if facts.outcome not in (None, "finished") and not best.state.ended:
            action = f"It got as far as {length}. Run the sweep again with --resume."
            yield Advice("unfinished", "The best trial has not trained to its end", action)
        return
    tail = best.values[-max(best.steps // 3, _FEWEST_POINTS) :]
    if len(tail) < _FEWEST_POINTS or not all(map(is_number, best.values)):
        return
    steps = np.linspace(0, 1, len(tail))
    slope, offset = np.polyfit(steps, tail, 1)
    scatter = math.sqrt(np.square(tail - slope * steps - offset).sum() / (len(tail) - 2))
    gain = -loss_sign(facts.goal) * float(slope)
    is_clear = gain > _CLEAR_TREND * max(scatter, noise(best)) / math.sqrt(steps.var() * len(tail))
    is_large = gain > _WORTH_HAVING * max(abs(tail[-1]), np.ptp(best.values[1:]))
    if is_clear and is_large and best.steps - best.best_step <= len(tail) / 3:
        yield Advice(
            "improving",
            f"The best trial was still improving at {length}, its last",
            f"{facts.metric} gained {gain:.2g} over the last "
            f"{epoch_at(best, len(tail) - 1):.4g} {facts.unit}s. Train it for longer.",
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


def _within_noise(facts: Facts) -> Iterator[Advice]:
    finished = [t for t in facts.ranking if t.can_win and t.state is State.COMPLETED]
    if len(finished) < 2 or (best := finished[0]) is not facts.best:
        return
    tied = [t for t in finished[1:] if 0 <= t.loss - best.loss < _gap_noise(best, t)]
    wobble = f"{facts.metric} wobbles by {noise(best):.2g} from one report to the next"
    if (own := facts.own) is not None and any(trial is own for trial in tied):
        yield Advice(
            "noise",
            "The gain over your own configuration is within the noise",
            f"It is {own.loss - best.loss:.2g}, and {wobble}. "
            "Train both with a few seeds before you switch.",
        )
    elif tied and own is None:
        yield Advice(
            "noise",
            "The best trial's lead is within the noise",
            f"It is {tied[0].loss - best.loss:.2g} ahead of trial {tied[0].id}, and {wobble}. "
            "Train both with a few seeds, or take the cheaper.",
        )


def _misled(findings: Findings) -> Iterator[Advice]:
    """Trials that went on were alike early, so their order changing is no sign by itself."""
    facts, best = findings.facts, findings.facts.best
    if len(findings.comparisons) < 2 or best is None:
        return
    early = findings.comparisons[0]
    for late in reversed(findings.comparisons[1:]):
        both = [trial for trial in early.scores if trial in late.scores]
        if len(both) < 2 or not _is_clearly_behind(both[0], late, facts):
            continue
        trend = _trend([early.ranks[t] for t in both], [late.ranks[t] for t in both])
        if best.id in both and early.ranks[best.id] > 0.5:
            place = list(early.scores).index(best.id) + 1
            evidence = f"The best trial was then in place {place} of {len(early.scores)}."
        elif trend < -_CLEAR_TREND:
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


def _is_clearly_behind(trial: int, comparison: Comparison, facts: Facts) -> bool:
    leader = next(iter(comparison.scores))
    gap = abs(comparison.scores[trial] - comparison.scores[leader])
    return gap > _CLEAR_GAP * _gap_noise(facts.trials[trial], facts.trials[leader])


def _idle(findings: Findings, blamed: set[str]) -> Iterator[Advice]:
    fits = findings.importance
    sound = [
        comparison
        for comparison, fit in fits.items()
        if fit.fit >= _GOOD_FIT
        and len(comparison.scores) >= _TRIALS_PER_PARAMETER * len(fit.shares)
    ]
    if not sound:
        return
    latest = sound[-1]
    names = tuple(
        parameter.name
        for parameter in findings.facts.varied
        if fits[latest].shares.get(parameter, 1) < _IDLE
        and parameter.name not in blamed
        and all(trial in parameter.values for trial in latest.scores)
        and all(
            f.shares.get(parameter, 0) < (_IDLE if c in sound else _MATTERS)
            for c, f in fits.items()
        )
    )
    # A parameter that this metric ignores may be the one that moves another.
    if not names or len(findings.facts.metrics) > 1:
        return
    it = "it" if len(names) == 1 else "them"
    listed = f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
    action = f"Fix {it}, and the same budget covers the rest better."
    if math.isfinite(latest.epoch):
        action = (
            f"Too few trials went further to tell more. If you do not expect {it} to act late, "
            f"as regularisation does, fix {it}."
        )
    evidence = f"Under {_IDLE:.0%} of the variation among {len(latest.scores)} trials."
    finding = f"{listed} made no visible difference {latest.when}"
    yield Advice("idle", finding, f"{evidence} {action}", names)
