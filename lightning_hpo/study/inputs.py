"""Checks what callers pass to a study, before any of it changes the study."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from lightning_hpo.core.checks import integer, number
from lightning_hpo.core.requirements import Requirement
from lightning_hpo.core.trial import Plan, Schedule

_LONGEST_RUN = 2**53  # beyond it, a float cannot count reports


def as_float(value: Any) -> float:
    """Any real number, finite or not, such as a tensor with one element."""
    try:
        if not isinstance(value, str | bytes):
            return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        pass
    raise ValueError(f"Expected a number, got {value!r}.")


def values(reported: Any, goals: int) -> list[float]:
    is_one = isinstance(reported, str | bytes | Mapping) or getattr(reported, "ndim", 1) == 0
    several = reported if isinstance(reported, Iterable) and not is_one else [reported]
    found = list(map(as_float, several))
    if len(found) != goals:
        raise ValueError(f"Expected a value for each of {goals} goals, got {reported!r}.")
    return found


def required(logged: Any, requirements: Iterable[Requirement]) -> dict[str, float]:
    if not isinstance(logged, Mapping | None):
        raise ValueError(f"Expected metrics by name, got {logged!r}.")
    names = (each.metric for each in requirements)
    return {name: as_float(logged[name]) for name in names if logged and name in logged}


def plan(horizon: Any, earliest: Any, reports_per_epoch: Any, schedule: Any) -> Plan:
    if not isinstance(schedule, Schedule | None):
        raise ValueError(f"Expected a Schedule, got {schedule!r}.")
    return Plan(
        None if horizon is None else integer(horizon, "horizon", 1, _LONGEST_RUN),
        integer(earliest, "earliest", 0, _LONGEST_RUN),
        number(reports_per_epoch, "reports_per_epoch", 0, _LONGEST_RUN),
        schedule,
    )


def duration(seconds: Any, name: str) -> float:
    return max(number(seconds, name, most=_LONGEST_RUN), 0.0)  # a difference may round below 0


def time_left(seconds: Any) -> float | None:
    seconds = math.inf if seconds is None else as_float(seconds)
    return None if seconds == math.inf else number(seconds, "time_left")
