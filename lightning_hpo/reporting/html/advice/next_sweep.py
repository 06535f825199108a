"""The next sweep's `parameters`, with the advice applied."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import yaml

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.reporting.html.advice.base import Advice, Change
from lightning_hpo.reporting.html.data import ReportData
from lightning_hpo.space import Dimension, Float, Integer, read_space
from lightning_hpo.space.shapes import Single

_KEPT_KEYS = ("when", "argument")


def next_parameters(report: ReportData, advice: Iterable[Advice]) -> dict[str, Any] | None:
    """None for a space that is not a mapping of parameters, or that we cannot read."""
    stated, space = report.settings.parameters, report.space
    if not isinstance(stated, dict) or not space.dimensions:
        return None
    parameters = dict(stated)
    for change in (change for each in advice for change in each.changes):
        name = change.parameter
        if not isinstance(space.shapes.get(name), Single):
            continue  # a list, or a choice that holds further parameters
        spec = _changed(space.dimensions[name], change)
        if spec is None:
            continue
        kept = {key: value for key, value in parameters[name].items() if key in _KEPT_KEYS}
        changed = parameters | {name: spec | kept}
        try:
            space, parameters = read_space(changed), changed
        except ConfigError:  # another parameter's `when` names a value that would go
            continue
    return parameters


def as_yaml(parameters: dict[str, Any]) -> str:
    """A line for each parameter, to go under `hyperopt:`."""
    lines = (_flow({name: spec})[1:-1] for name, spec in parameters.items())
    return "\n".join(["parameters:", *(f"  {line}" for line in lines)])


def _flow(data: Any) -> str:
    return yaml.safe_dump(data, default_flow_style=True, sort_keys=False, width=math.inf).strip()


def _changed(dimension: Dimension, change: Change) -> dict[str, Any] | None:
    if change.values is not None:
        return {"type": "category", "values": change.values}
    if not isinstance(dimension, (Float, Integer)):
        return None
    spec: dict[str, Any] = {
        "type": "int" if isinstance(dimension, Integer) else "float",
        "low": dimension.low if change.low is None else change.low,
        "high": dimension.high if change.high is None else change.high,
    }
    if dimension.log:
        spec["scale"] = "log"
    if dimension.steps is not None:
        spec["steps"] = dimension.steps
    return spec
