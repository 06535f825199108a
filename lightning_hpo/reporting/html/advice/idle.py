"""Parameters that made no difference."""

from __future__ import annotations

import math
from collections.abc import Iterator

from lightning_hpo.reporting.html.advice.base import Advice, Change, listed, trend
from lightning_hpo.reporting.html.analysis import Analysis

_IDLE, _MATTERS = 0.02, 0.05  # shares of importance
_GOOD_FIT = 0.5  # below it, an effect could hide in what the model does not explain
_REVERSED = -1.0  # a t statistic
_TRIALS_PER_PARAMETER = 3


def idle(analysis: Analysis, blamed: set[str]) -> Iterator[Advice]:
    """`blamed` are the parameters that other advice holds to matter."""
    fits, best = analysis.importance, analysis.report.best
    sound = [
        comparison
        for comparison, fit in fits.items()
        if fit.fit >= _GOOD_FIT
        and len(comparison.scores) >= _TRIALS_PER_PARAMETER * len(fit.shares)
    ]
    if not sound or best is None:
        return
    latest = sound[-1]
    # A parameter can be idle early and matter later, and then the order changes on the way.
    for later in analysis.comparisons[analysis.comparisons.index(latest) + 1 :]:
        both = [trial for trial in later.scores if trial in latest.scores]
        if trend([latest.ranks[t] for t in both], [later.ranks[t] for t in both]) < _REVERSED:
            return
    parameters = [
        parameter
        for parameter in analysis.report.varied
        if fits[latest].shares.get(parameter, 1) < _IDLE
        and parameter.name not in blamed
        and all(trial in parameter.values for trial in (best.id, *latest.scores))
        and all(
            fit.shares.get(parameter, 0) < (_IDLE if each in sound else _MATTERS)
            for each, fit in fits.items()
        )
    ]
    if not parameters:
        return
    names = tuple(parameter.name for parameter in parameters)
    it, each = ("it", "It") if len(names) == 1 else ("them", "Each")
    evidence = (
        f"{each} explains under {_IDLE:.0%} of the variation among {len(latest.scores)} trials."
    )
    finding = f"{listed(names)} made no visible difference {latest.when.replace('after', 'up to')}"
    if math.isfinite(latest.position):
        action = (
            f"Too few trials went further to tell more. If you do not expect {it} to act late, "
            f"as regularisation does, fix {it}."
        )
        yield Advice("idle", finding, f"{evidence} {action}", names, latest)
        return
    action = f"Fix {it}, and the same budget covers the rest better."
    changes = tuple(Change(each.name, values=[each.values[best.id]]) for each in parameters)
    yield Advice("idle", finding, f"{evidence} {action}", names, latest, changes)
