"""Parts of a range, and options, in which no trial did well."""

from __future__ import annotations

import math
from collections.abc import Iterator

from lightning_hpo.core.text import describe_value, told_apart
from lightning_hpo.reporting.html.advice.base import Advice, Change
from lightning_hpo.reporting.html.analysis import Analysis
from lightning_hpo.reporting.html.axes import CategoryAxis, NumericAxis
from lightning_hpo.reporting.html.comparisons import Comparison
from lightning_hpo.reporting.html.data import Parameter

_BULK = 0.9  # the share of the trials whose scores set the scale
_NEAR, _FAR = 0.15, 0.6  # from the leader, on that scale
_FEWEST_TRIALS = 4
_CHANCE = 0.02  # that any parameter has so many poor trials together by luck
_DOMINANT = 0.5  # a share of importance; only one parameter can have more, so it is tested alone
_LEAST_SHARE = 0.15  # of a range; to leave out less is not worth a change
_MARGIN = 0.1  # of a range, kept beside the outermost good trial


def hopeless_values(analysis: Analysis) -> Iterator[Advice]:
    comparison, best = analysis.main, analysis.report.best
    if comparison is None or best is None:
        return
    # A trial that was good at any point counts as good, since it may have started slowly.
    good = {best.id}.union(*map(_good_trials, analysis.comparisons))
    fit = analysis.importance.get(comparison)
    for parameter in analysis.report.varied:
        if not parameter.is_stated:
            continue
        trials = [trial for trial in comparison.scores if trial in parameter.positions]
        chance = _CHANCE
        if not fit or fit.shares.get(parameter, 0) <= _DOMINANT:
            chance /= len(analysis.report.varied)
        evidence = _Evidence(parameter, comparison, trials, good.intersection(trials), chance)
        if isinstance(parameter.axis, NumericAxis):
            yield from evidence.poor_ends(parameter.axis)
        else:
            yield from evidence.poor_options(parameter.axis)


def _good_trials(comparison: Comparison) -> set[int]:
    """Those near the leader, and the better half unless they are far from it."""
    scores = list(comparison.scores.values())
    scale = abs(scores[int(_BULK * (len(scores) - 1))] - scores[0])
    return {
        trial
        for trial, score in comparison.scores.items()
        if abs(score - scores[0]) <= scale * (_FAR if comparison.ranks[trial] <= 0.5 else _NEAR)
    }


class _Evidence:
    def __init__(
        self,
        parameter: Parameter,
        comparison: Comparison,
        trials: list[int],
        good: set[int],
        chance: float,
    ) -> None:
        self._parameter, self._comparison = parameter, comparison
        self._trials, self._good, self._chance = trials, good, chance  # the trials are best first

    def poor_ends(self, axis: NumericAxis) -> Iterator[Advice]:
        positions, name = self._parameter.positions, self._parameter.name
        for end, sign, verb in ((0.0, "≤", "Start"), (1.0, "≥", "End")):
            depths = {trial: abs(positions[trial] - end) for trial in self._trials}
            first_good = min((depths[trial] for trial in self._good), default=0.0)
            poor = [trial for trial in self._trials if depths[trial] < first_good]
            if not self._is_unlikely(poor):
                continue
            innermost = max(poor, key=depths.__getitem__)
            depth = min(depths[innermost], first_good - _MARGIN)
            bound = _rounded(axis, abs(end - depth))
            if depth < _LEAST_SHARE or not axis.low < bound < axis.high:
                continue
            change = Change(name, high=bound) if end else Change(name, low=bound)
            condition = f"{sign} {describe_value(self._parameter.values[innermost])}"
            yield self._advice(condition, poor, f"{verb} the range at {bound:g}.", change)

    def poor_options(self, axis: CategoryAxis) -> Iterator[Advice]:
        positions = self._parameter.positions
        hopeful = {positions[trial] for trial in self._good}
        tried = {positions[trial] for trial in self._trials}
        dropped = tried - hopeful
        if axis.is_ordered and hopeful:  # only from the ends, and keeping untried values
            dropped = {each for each in dropped if not min(hopeful) < each < max(hopeful)}
        elif hopeful:
            dropped = {
                each
                for each in dropped
                if self._is_unlikely([t for t in self._trials if positions[t] == each])
            }
        poor = [trial for trial in self._trials if positions[trial] in dropped]
        if hopeful and self._is_unlikely(poor):
            gone = [value for value in axis.values if axis.position(value) in dropped]
            kept = [value for value in axis.values if axis.position(value) not in dropped]
            condition = f"= {' or '.join(map(describe_value, gone))}"
            action = f"Leave {'it' if len(gone) == 1 else 'them'} out."
            yield self._advice(condition, poor, action, Change(self._parameter.name, values=kept))

    def _is_unlikely(self, poor: list[int]) -> bool:
        """That so many trials, drawn at random, would hold no good one."""
        count, total = len(poor), len(self._trials)
        chance = math.comb(total - len(self._good), count) / math.comb(total, count)
        return count >= _FEWEST_TRIALS and chance < self._chance

    def _advice(self, condition: str, poor: list[int], action: str, change: Change) -> Advice:
        comparison, name = self._comparison, self._parameter.name
        theirs, leading = told_apart([comparison.scores[t] for t in (poor[0], self._trials[0])])
        return Advice(
            "narrow",
            f"No trial with {name} {condition} did well",
            f"The best of those {len(poor)} had {theirs} {comparison.when}, "
            f"against {leading} for the leader. {action}",
            (name,),
            comparison,
            (change,),
        )


def _rounded(axis: NumericAxis, position: float) -> float:
    """The value there, with as few digits as keep it within 2% of the range."""
    exact = axis.value_at(position)
    if axis.whole:
        return round(exact)
    values = (float(f"{exact:.{digits}g}") for digits in range(1, 17))
    return next((v for v in values if abs((axis.position(v) or 0.0) - position) < 0.02), exact)
