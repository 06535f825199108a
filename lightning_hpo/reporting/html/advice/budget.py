"""Whether more of the same search is likely to pay."""

from __future__ import annotations

from collections.abc import Iterator

from lightning_hpo.core.text import counted
from lightning_hpo.core.trial import State
from lightning_hpo.reporting.html.advice.base import Advice
from lightning_hpo.reporting.html.data import ReportData

_TOP = 3
_FEWEST_TRIALS = 8
_CLOSE = 0.01  # relative to the best score


def more_budget(report: ReportData) -> Iterator[Advice]:
    """The gaps between the best few of a sample tell how far its best is from the best there is."""
    best, size = report.best, report.space.size
    if best is None or not best.score or report.is_history or not report.varied:
        return
    tried = [trial for trial in report.trials if trial.fraction == 1 and not trial.is_repeat]
    if size is not None and len({repr(trial.parameters) for trial in tried}) >= size:
        action = f"All {size} configurations were tried. Only other values can do better."
        yield Advice("budget-enough", "More budget would find nothing new", action)
        return
    finished = [t for t in report.ranking if t.can_win and t.state is State.COMPLETED]
    go_on = "Raise the limit, and run the sweep again with --resume."
    if len(finished) < _TOP or len(tried) < _FEWEST_TRIALS:
        evidence = f"Of {counted(len(tried), 'trial')}, only {len(finished)} trained to the end."
        yield Advice("budget-more", "More budget is likely to pay", f"{evidence} {go_on}")
        return
    losses = [trial.loss for trial in finished[:_TOP]]  # after `confirm`, in any order
    gap = max(losses) - min(losses)
    share = gap / abs(best.score)
    size_of_gap = f"{gap:.2g} ({share:.1%})" if share < 1 else f"{gap:.2g}"
    evidence = f"The {_TOP} best full runs lie within {size_of_gap} of each other"
    if share <= _CLOSE:
        action = f"{evidence}, so the search has settled on these ranges."
        yield Advice("budget-enough", "More budget is unlikely to pay much", action)
    else:
        action = f"{evidence}, so the search has not settled. {go_on}"
        yield Advice("budget-more", "More budget may pay", action)
