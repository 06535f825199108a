"""A sweep's settings, checked, and reduced to the plain data that the journal keeps."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_hpo.core.checks import accepted_options, integer, number
from lightning_hpo.core.errors import ConfigError

_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"(\d+(?:\.\d*)?|\.\d+)\s*(min|[smhd])\s*"
LIMIT_KEYS = ("budget", "time_limit", "num_samples", "horizon")
# `execute` takes these as keywords too.
EXECUTE_KEYS = (
    *(*LIMIT_KEYS, "warm_start", "score", "shared_paths", "trust_checkpoints"),
    *("start_with", "constraints", "require", "repeat", "earlier_values", "scouts"),
)
SECTION_KEYS = (
    *("parameters", "goal", "metric", "output_feature", "split"),
    *("sampler", "assessor", "executor", *EXECUTE_KEYS),
)


def duration(value: Any, key: str) -> float:
    """Seconds, from a number of them or from text such as "90m" or "1h30m"."""
    text = str(value).strip().lower()
    if re.fullmatch(f"(?:{_DURATION_PART})+", text):
        value = sum(float(n) * _SECONDS[unit] for n, unit in re.findall(_DURATION_PART, text))
    try:
        return number(value, key, least=0.001)
    except ConfigError:
        problem = f"expected a time such as 90s, 30m, 2h or 1d, got {text!r}."
        raise ConfigError(problem, (key,)) from None


@dataclass(frozen=True)
class SweepLimits:
    budget: float | None = None
    time_limit: float | None = None
    num_samples: int | None = None
    horizon: float | None = None

    @classmethod
    def read(cls, section: Mapping[str, Any]) -> SweepLimits:
        budget, time_limit, num_samples, horizon = map(section.get, LIMIT_KEYS)
        return cls(
            None if budget is None else number(budget, "budget", least=1),
            None if time_limit is None else duration(time_limit, "time_limit"),
            None if num_samples is None else integer(num_samples, "num_samples", least=1),
            None if horizon is None else integer(horizon, "horizon", least=1),
        )


def read_shared_paths(value: Any) -> tuple[str, ...]:
    paths = value if isinstance(value, (list, tuple)) else [value]
    if not all(isinstance(path, (str, os.PathLike)) and os.fspath(path) for path in paths):
        raise ConfigError(f"expected a list of paths, got {value!r}.", ("shared_paths",))
    return tuple(os.fspath(Path(path).expanduser()) for path in paths)


def describe(part: object, registry: Mapping[str, type]) -> dict[str, Any]:
    """A sampler, assessor or executor as a config section, with the options that it keeps."""
    kind = type(part)
    name = next((name for name, each in registry.items() if each is kind), kind.__qualname__)
    options = {option: getattr(part, option, None) for option in accepted_options(kind)}
    stated_elsewhere = ("goal", "optimize_mode", "output_feature", "metric", "split", "assessor")
    return {"type": name} | {
        option: value
        for option, value in options.items()
        if type(value) in (bool, int, float, str) and option not in stated_elsewhere
    }
