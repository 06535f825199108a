"""A confirmation in a table and in words, for the summary and the report."""

from __future__ import annotations

from typing import NamedTuple

from lightning_hpo.core.ranking import ranked, ranked_by_score
from lightning_hpo.core.student import t_quantile
from lightning_hpo.core.text import counted
from lightning_hpo.core.trial import Trial
from lightning_hpo.storage.confirmation import Candidate, Estimate, candidates
from lightning_hpo.storage.state import SweepState

_LEVEL = 0.95  # one-sided
_FIXED_SEED = (
    "The runs came out identical or had one seed, so the code fixes its own seed, or draws no "
    "random numbers, and nothing is confirmed. If it has an option for its seed, name that: "
    "--seed-option NAME (in Python, seed_option=)."
)


class Confirmation(NamedTuple):
    title: str
    rows: list[list[str]]  # the first has the headings
    verdict: list[str]
    means: dict[int, float]  # by trial; empty if the seeds made no difference
    gain: Estimate | None = None  # of the best over the user's own configuration


def describe_confirmation(state: SweepState) -> Confirmation | None:
    if state.confirmed is None:
        return None
    entries, metric = candidates(state), state.settings.metric
    own = next((each for each in entries if each.is_baseline), None)
    rows = [["trial", f"mean {metric} ± standard error", "seeds", "in the sweep"]]
    rows[0] += ["gain over your own"] if own else []
    for each in entries:
        before = state.trials[each.trial].score
        row = [str(each.trial), _text(each.score), str(each.score.runs if each.score else 0)]
        row.append("" if before is None else f"{before:.5g}")
        if own is not None:
            row.append("(your own)" if each is own else _text(each.gain_over(own), sign="+"))
        rows.append(row)
    title = f"On {counted(len(state.confirmed.seeds), 'fresh seed')}"
    if state.confirmed.identical:
        return Confirmation(title, rows, [_FIXED_SEED], {})
    verdict = _verdict(entries, own)
    verdict += [f"Trial {each.trial}: {each.problem}." for each in entries if each.problem]
    leader = ranked(state.trials)[0]
    if leader.confirmed_place is None:
        verdict.append(f"Trial {leader.id} has taken the lead since. Confirm again to test it.")
    elif leader.confirmed_place:
        former = state.trials[entries[0].trial]
        verdict.append(f"Trial {former.id} can no longer win: {former.handicap}.")
    elif leader.id != state.baseline:  # which may have won from far behind
        verdict += _newcomer(state, leader)
    means = {each.trial: each.score.mean for each in entries if each.score}
    gain = None if own is None else entries[0].gain_over(own)
    return Confirmation(title, rows, verdict, means, gain)


def _newcomer(state: SweepState, winner: Trial) -> list[str]:
    """A resumed sweep may pass the winner, and yet not the lucky score that was once the best."""
    for trial in ranked_by_score(state.trials):
        if trial is winner:
            break
        if trial.confirmed_place is None:
            passed = f"Trial {trial.id} has since scored better than trial {winner.id}."
            return [f"{passed} Confirm again to test it."]
    return []


def _verdict(entries: list[Candidate], own: Candidate | None) -> list[str]:
    best, *others = entries
    close = [str(e.trial) for e in others if not e.problem and not _is_clear(best.gain_over(e))]
    lines = [f"Trial {best.trial} has the best mean."]
    if close:
        lines[0] += f" These seeds cannot tell it from trial {' or '.join(close)}."
    if own is best:
        lines.append("No candidate beat your own configuration.")
    elif own is not None and not own.problem:
        is_clear = _is_clear(best.gain_over(own))
        words = "clear" if is_clear else "within the noise"
        lines.append(f"Its gain over your own configuration is {words}.")
    return lines


def _is_clear(gain: Estimate | None) -> bool:
    """By a paired t-test."""
    if gain is None or gain.standard_error is None:
        return False
    return gain.mean > t_quantile(_LEVEL, gain.runs - 1) * gain.standard_error


def _text(estimate: Estimate | None, sign: str = "") -> str:
    if estimate is None:
        return "none"
    error = "" if estimate.standard_error is None else f" ± {estimate.standard_error:.2g}"
    return f"{estimate.mean:{sign}.5g}{error}"
