"""Failures that share a cause, and the values that go with them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from lightning_hpo.core.text import describe_value, root_cause, without_numbers
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.reporting.html.data import Parameter, ReportData

_CHANCE = 0.02  # of blaming some parameter for failures that have nothing to do with any
_MOST_CAUSES = 30
_MOST_OPTIONS = 4


class Region(NamedTuple):
    parameter: str
    condition: str  # "≥ 0.3"
    others: int  # trials in it that did not fail so


class Cause(NamedTuple):
    text: str
    trials: list[int]
    region: Region | None


def causes(report: ReportData) -> list[Cause]:
    """The commonest first."""
    groups: dict[str, list[tuple[int, str]]] = {}
    for trial in report.trials:
        text = _what_went_wrong(trial, report.curve_metric)
        if text:
            groups.setdefault(without_numbers(text), []).append((trial.id, text))
    found = []
    for group in sorted(groups.values(), key=len, reverse=True)[:_MOST_CAUSES]:
        trials = [trial for trial, _ in group]
        found.append(Cause(group[0][1], trials, _likeliest_region(report, trials)))
    return found


def values_of(cause: Cause, parameter: Parameter) -> str:
    """Those that the failed trials had, as a range or a short list."""
    trials = [trial for trial in cause.trials if trial in parameter.values]
    trials.sort(key=lambda trial: parameter.positions.get(trial, 0.0))
    texts = list(dict.fromkeys(describe_value(parameter.values[trial]) for trial in trials))
    if parameter.axis.is_ordered and len(texts) > 2:
        return f"{texts[0]} to {texts[-1]}"
    more = [f"and {len(texts) - _MOST_OPTIONS} more"] if len(texts) > _MOST_OPTIONS else []
    return ", ".join([*texts[:_MOST_OPTIONS], *more])


def _what_went_wrong(trial: Trial, metric: str) -> str:
    if trial.state is State.FAILED:
        return root_cause(trial.error or "") or "It gave no error."
    if trial.values and not math.isfinite(trial.values[-1]):
        return f"{metric} became NaN or infinite."
    return ""


def _likeliest_region(report: ReportData, failed: list[int]) -> Region | None:
    regions = [region for parameter in report.varied for region in _regions(parameter, failed)]
    if not regions:
        return None
    region = min(regions, key=lambda each: each.others)
    # The chance that so many trials, drawn at random, would all lie in a region so small.
    count = len(failed)
    chance = math.comb(count + region.others, count) / math.comb(len(report.trials), count)
    return region if chance * len(regions) < _CHANCE else None


def _regions(parameter: Parameter, failed: list[int]) -> Iterator[Region]:
    """The smallest stretches from either end, or the one value, that hold all of these trials."""
    positions = parameter.positions
    if not all(trial in positions for trial in failed):
        return
    lowest, highest = (pick(failed, key=positions.__getitem__) for pick in (min, max))
    low, high = positions[lowest], positions[highest]
    stretches = [("=", lowest, low, high)] if low == high else []
    if parameter.axis.is_ordered:
        stretches += [("≥", lowest, low, 1.0), ("≤", highest, 0.0, high)]
    for sign, trial, start, end in stretches:
        inside = sum(start <= position <= end for position in positions.values())
        condition = f"{sign} {describe_value(parameter.values[trial])}"
        yield Region(parameter.name, condition, inside - len(failed))
