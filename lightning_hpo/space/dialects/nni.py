"""NNI's spelling: `{"_type": "loguniform", "_value": [1e-4, 1]}`, with nested choices."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from lightning_hpo.core.checks import keyword, known_keys
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.space.builder import Conditions, SpaceBuilder, one_of
from lightning_hpo.space.dimensions import Category, Dimension
from lightning_hpo.space.ranges import bounded, category, listed, normal, required, rounded
from lightning_hpo.space.shapes import OPTION_NAME, Choice, Shape

_DRAWS = [
    q + log + kind for kind in ("uniform", "normal") for q in ("", "q") for log in ("", "log")
]


def is_spelling(spec: Any) -> bool:
    return isinstance(spec, Mapping) and any(str(k).lower() in ("_type", "_value") for k in spec)


def read(
    builder: SpaceBuilder, name: str, spec: Mapping[str, Any], within: Conditions = ()
) -> Shape:
    spec = known_keys(spec, ("_type", "_value", "steps"))
    kind = keyword(required(spec, "_type"), ("choice", "randint", *_DRAWS), "_type")
    values = listed(required(spec, "_value"), "_value")
    if kind != "choice":
        with under("_value"):
            return builder.single(name, _draw(kind, values, spec.get("steps")), within)
    if all(isinstance(each, Mapping) and OPTION_NAME in each for each in values):
        return _nested(builder, name, values, within)
    if any(
        is_spelling(inner)
        for each in values
        if isinstance(each, Mapping)
        for inner in each.values()
    ):
        raise ConfigError(f"to nest parameters, give every option a `{OPTION_NAME}`.", ("_value",))
    return builder.single(name, category(values, "_value"), within)


def _draw(kind: str, values: Any, steps: Any) -> Dimension:
    names = ["mu", "sigma"] if kind.endswith("normal") else ["low", "high"]
    wanted = names + ["q"] * (kind[0] == "q")
    if kind == "randint":  # the oldest files give only the upper bound
        bounds = [0, *values] if len(values) == 1 else values
        values = [
            math.ceil(each) if isinstance(each, float) and math.isfinite(each) else each
            for each in bounds
        ]
    if len(values) != len(wanted):
        raise ConfigError(f"{kind} takes [{', '.join(wanted)}], got {list(values)!r}.")
    pair, log, whole = dict(zip(names, values, strict=False)), "log" in kind, kind == "randint"
    source = normal(pair, log, steps) if "mu" in pair else bounded(pair, log, whole, steps, whole)
    return rounded(source, values[2], beyond="clipped") if "q" in wanted else source


def _nested(builder: SpaceBuilder, name: str, options: Any, within: Conditions) -> Choice:
    names = [option[OPTION_NAME] for option in options]
    if not all(isinstance(each, (str, int)) for each in names) or len(set(names)) < len(names):
        raise ConfigError(f"each option needs a `{OPTION_NAME}` of its own, got {names!r}.")
    builder.single(name, Category(tuple(names)), within)
    shapes: dict[Any, dict[str, Shape]] = {}
    for index, (option_name, option) in enumerate(zip(names, options, strict=True)):
        chosen, inner = (one_of(name, [option_name]),), shapes.setdefault(option_name, {})
        for key in (key for key in option if key != OPTION_NAME):
            part, spec = f"{name}.{option_name}.{key}", option[key]
            with under("_value", str(index), str(key)):
                inner[key] = (
                    read(builder, part, spec, chosen)
                    if is_spelling(spec)
                    else builder.single(part, Category((spec,)), chosen)
                )
    return Choice(name, shapes)
