"""Fills in `auto`, for the whole space or for one parameter's range."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

from lightning_hpo.config.auto.well_known import TABLE, KnownOption, Range, known_option, last_part
from lightning_hpo.core.checks import suggest
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.core.findings import Findings
from lightning_hpo.core.goal import implied_goal

AUTO = "auto"
MOST_PARAMETERS = 6
_PLAIN_MEASURES = re.compile(r"(?<![a-z])(err(or)?|r?mse|mae|s?mape|wer|cer|fid)(?![a-z])")
_OF_THE_LOSS = re.compile(r"(^|[._])(loss|criterion|objective|kl)[._]")
_NOT_TRAINING = re.compile(r"(^|[._])(val|valid|validation|eval|test|predict|split|logger)[._]")


def has_auto(parameters: Any) -> bool:
    specs = parameters.values() if isinstance(parameters, Mapping) else [parameters]
    return any(map(is_auto, specs))


def without_auto(parameters: Any) -> Any:
    if not isinstance(parameters, Mapping):
        return parameters
    return {name: spec for name, spec in parameters.items() if not is_auto(spec)}


def filled(parameters: Any, findings: Findings, metrics: Sequence[str]) -> dict[str, Any]:
    """The `parameters` of a sweep, with a range wherever they say `auto`."""
    if is_auto(parameters):
        return choose_space(findings, metrics)
    ranges = {}
    for name, spec in parameters.items():
        with under(name):
            ranges[name] = _range_of(name, findings) if is_auto(spec) else spec
    return ranges


def choose_space(findings: Findings, metrics: Sequence[str]) -> dict[str, Range]:
    """The well-known options that can be tuned without changing what these metrics mean."""
    compares_losses = any(map(_may_be_the_loss, metrics))
    numbers = {name: value for name, value in findings.options.items() if _is_number(value)}
    space = {}
    for known in TABLE:
        named = {
            name: value
            for name, value in numbers.items()
            if known_option(name) is known and not _NOT_TRAINING.search(name)
        }
        for name, value in _in_use(known, named, findings).items():
            spec = known.around(value, findings)
            is_of_loss = _OF_THE_LOSS.search(name) or _changes_loss(known, value, findings)
            if spec and not (compares_losses and is_of_loss):
                space[name] = spec
    if not space:
        listed = ", ".join(numbers) or "none"
        raise ConfigError(
            "no option is a well-known hyper-parameter, such as `lr`, so name what to tune. "
            f"Its numeric options are {listed}."
        )
    return dict(list(space.items())[:MOST_PARAMETERS])


def first_probe(space: Mapping[str, Range]) -> dict[str, float]:
    """Ten times the present learning rates, for a space that `choose_space` has made.

    The search trains its favourite to the end after about five first looks. If the rate is far too
    low, all five may have learnt too little to show that, unless one is known to be bolder.
    """
    rates = (name for name in space if (known := known_option(name)) and known.setting == "lr")
    return {name: float(f"{space[name]['high'] / 3:.3g}") for name in rates}


def _in_use(known: KnownOption, named: dict[str, float], findings: Findings) -> dict[str, float]:
    """A script may have a `momentum` that its Adam ignores, or one that is BatchNorm's."""
    if known.setting is None or not findings.optimizer:
        return named
    seen = {name: value for name, value in named.items() if _is_held(known, value, findings)}
    if known.setting == "momentum":
        return seen
    # Scripts scale their learning rates, and give a backbone a rate of its own.
    parts = {last_part(name) for name in seen}
    return {n: value for n, value in named.items() if n in seen or last_part(n) not in parts}


def _is_held(known: KnownOption, value: float, findings: Findings) -> bool:
    held = findings.optimizer.get(known.setting or "", [])
    return any(math.isclose(value, each, rel_tol=1e-6) for each in held)


def _changes_loss(known: KnownOption, value: float, findings: Findings) -> bool:
    is_the_optimisers = known.setting and (
        not findings.optimizer or _is_held(known, value, findings)
    )
    return known.changes_loss and not is_the_optimisers


def _may_be_the_loss(metric: str) -> bool:
    is_plain = _PLAIN_MEASURES.search(metric.lower()) and "loss" not in metric.lower()
    return implied_goal(metric) != "maximize" and not is_plain


def _range_of(name: str, findings: Findings) -> Range:
    present = {_plain_name(key): value for key, value in findings.options.items()}
    value = present.get(_plain_name(name))
    if present and _plain_name(name) not in present:
        raise ConfigError(f"there is no such option. {suggest(name, findings.options)}")
    known = known_option(name)
    if isinstance(value, bool):
        return {"type": "category", "values": [value, not value]}
    if known is not None:
        spec = known.around(value, findings) if _is_number(value) else None
        return spec or known.around(known.usual, findings) or {}
    if not _is_number(value) or value <= 0:
        shown = "is not known" if value is None else f"is {value!r}"
        problem = f"this is no well-known name, and its present value {shown}. Give it a range."
        raise ConfigError(problem)
    if isinstance(value, int):
        return {"type": "int", "low": max(1, value // 2), "high": 2 * value, "scale": "log"}
    high = min(value * 4, 1.0) if value < 1 else value * 4  # it may be a probability
    return {"type": "float", "low": value / 4, "high": high, "scale": "log"}


def _plain_name(name: str) -> str:
    return name.lstrip("+").replace(".init_args.", ".").replace("-", "_")


def is_auto(spec: Any) -> bool:
    return isinstance(spec, str) and spec.strip().lower() == AUTO


def _is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and math.isfinite(value)
