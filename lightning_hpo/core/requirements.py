"""Bounds on logged metrics, which a trial must keep in order to win."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from lightning_hpo.core.checks import known_keys, mapping, number
from lightning_hpo.core.errors import ConfigError, under

_WORST = 1000.0  # the shortfall of a value that is missing or not a number


@dataclass(frozen=True)
class Requirement:
    metric: str
    least: float = -math.inf
    most: float = math.inf

    def shortfall(self, value: float | None) -> float:
        """How far the value is outside the bounds, in sizes of the bound; 0 within them."""
        if value is None or math.isnan(value):
            return _WORST
        if self.least <= value <= self.most:
            return 0.0
        bound = self.least if value < self.least else self.most
        return min(abs(value - bound) / (abs(bound) or 1), _WORST)

    def describe_miss(self, value: float | None) -> str:
        if value is None:
            return f"it did not log {self.metric}, which is required"
        bound = f"at least {self.least:g}" if value < self.least else f"at most {self.most:g}"
        return f"its {self.metric} is {value:.6g}, and must be {bound}"


def read_requirements(section: object) -> tuple[Requirement, ...]:
    """From `{latency: {max: 5}}`."""
    found = []
    with under("require"):
        for metric, bounds in mapping({} if section is None else section).items():
            with under(metric):
                if not (isinstance(bounds, Mapping) and bounds):
                    raise ConfigError(f"expected bounds such as {{max: 5}}, got {bounds!r}.")
                limits = {k: number(v, k) for k, v in known_keys(bounds, ("min", "max")).items()}
                each = Requirement(
                    metric, limits.get("min", -math.inf), limits.get("max", math.inf)
                )
                if each.least > each.most:
                    raise ConfigError("no value can meet it, since `min` is above `max`.")
            found.append(each)
    return tuple(found)
