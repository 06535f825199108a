"""AutoGL's spelling: a list of `{parameterName, type, minValue, ...}`, or groups of such lists."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from typing import Any

from lightning_hpo.core.checks import integer, keyword, known_keys, mapping
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.space.builder import MOST_DIMENSIONS, Builder
from lightning_hpo.space.dimensions import Category, Dimension
from lightning_hpo.space.ranges import bounded, category, listed, required
from lightning_hpo.space.shapes import Shape

_RANGE, _LIST = ("minValue", "maxValue", "scalingType", "steps"), ("length", "cutPara", "cutFunc")
_KEYS_BY_TYPE = {
    "DOUBLE": _RANGE,
    "INTEGER": _RANGE,
    "NUMERICAL_LIST": ("numericalType", *_RANGE, *_LIST),
    "CATEGORICAL": ("feasiblePoints",),
    "CATEGORICAL_LIST": ("feasiblePoints", *_LIST),
    "DISCRETE": ("feasiblePoints",),
    "FIXED": ("value",),
}
_ALL_KEYS = {"parameterName", "type"}.union(*_KEYS_BY_TYPE.values())
# The functions that AutoGL's own config files hold as text. It is matched, and never run.
_CUT_TEXT = re.compile(r"lambda\s+(\w+)\s*:\s*\1\s*\[\s*0\s*\]\s*([-+]\s*\d{1,6})?")


def is_spelling(parameters: Any) -> bool:
    groups = parameters.values() if isinstance(parameters, Mapping) else [parameters]
    entries = [entry for each in groups if isinstance(each, (list, tuple)) for entry in each]
    return any(isinstance(entry, Mapping) for entry in entries) and (
        not isinstance(parameters, Mapping) or any(map(_has_name, entries))
    )


def _has_name(entry: Any) -> bool:
    return isinstance(entry, Mapping) and "parametername" in (str(key).lower() for key in entry)


def entries(parameters: Any) -> Iterator[tuple[tuple[str, ...], str, dict[str, Any]]]:
    """Each entry with its key, and its group as the prefix of its name: `encoder.` or nothing."""
    groups = parameters.items() if isinstance(parameters, Mapping) else [(None, parameters)]
    for group, members in groups:
        place, prefix = ((), "") if group is None else ((str(group),), f"{group}.")
        if not isinstance(members, (list, tuple)):
            raise ConfigError(f"expected a list of parameters, got {members!r}.", place)
        for index, entry in enumerate(members):
            with under(*place, str(index)):
                entry = known_keys(mapping(entry), {*_ALL_KEYS, "when"})
                if not isinstance(required(entry, "parameterName"), str):
                    raise ConfigError("a parameter's name must be text.")
            yield (*place, str(index)), prefix, entry


def read(builder: Builder, name: str, entry: Mapping[str, Any]) -> Shape:
    kind = keyword(required(entry, "type"), _KEYS_BY_TYPE, "type")
    # AutoGL's own spaces give a scale to entries that have no use for one.
    known_keys(entry, ("parameterName", "type", "scalingType", *_KEYS_BY_TYPE[kind]))
    if not kind.endswith("_LIST"):
        return builder.single(name, _dimension(kind, entry))
    length = integer(required(entry, "length"), "length", 1, MOST_DIMENSIONS)
    if kind == "CATEGORICAL_LIST":
        elements = [_dimension("CATEGORICAL", entry)] * length
    else:
        kind = keyword(required(entry, "numericalType"), ("DOUBLE", "INTEGER"), "numericalType")
        lows, highs = (_for_each(entry, key, length) for key in ("minValue", "maxValue"))
        pairs = zip(lows, highs, strict=True)
        elements = [_dimension(kind, {**entry, "minValue": a, "maxValue": b}) for a, b in pairs]
    if entry.get("cutPara") is None:
        return builder.list_of(name, elements)
    return builder.list_of(name, elements, *_cut(builder, name, entry))


def _for_each(entry: Mapping[str, Any], key: str, length: int) -> Any:
    if not isinstance(value := required(entry, key), (list, tuple)):
        return [value] * length
    if len(value) != length:
        raise ConfigError(f"has {len(value)} values, but the length is {length}.", (key,))
    return value


def _cut(builder: Builder, name: str, entry: Mapping[str, Any]) -> tuple[list[str], Any]:
    prefix, names = name.removesuffix(entry["parameterName"]), entry["cutPara"]
    names = [names] if isinstance(names, str) else list(map(str, listed(names, "cutPara")))
    function = entry.get("cutFunc")
    match = _CUT_TEXT.fullmatch(str(function).strip())
    if not callable(function) and (len(names) > 1 or not (function is None or match)):
        raise ConfigError(
            "text is never run as code. Leave it out and write `cutPara: layers - 1`, with one "
            "parameter, or pass a function from Python.",
            ("cutFunc",),
        )
    with under("cutPara"):
        if callable(function):
            for each in names:
                builder.parent(prefix + each)
            return [prefix + each for each in names], function
        parent, length, _ = builder.length_from(names[0] + ((match and match[2]) or ""), prefix)
    return [parent], length


def _dimension(kind: str, entry: Mapping[str, Any]) -> Dimension:
    if kind == "FIXED":
        return Category((required(entry, "value"),))
    if kind in ("CATEGORICAL", "DISCRETE"):
        points = required(entry, "feasiblePoints")
        if kind == "DISCRETE" and not isinstance(points, (list, tuple)):
            points = _literals(str(points))
        return category(points, "feasiblePoints")
    log = keyword(entry.get("scalingType", "LINEAR"), ("LINEAR", "LOG"), "scalingType") == "LOG"
    bounds = {key: required(entry, key) for key in ("minValue", "maxValue")}
    return bounded(bounds, log, kind == "INTEGER", entry.get("steps"))


def _literals(text: str) -> Any:
    try:
        return ast.literal_eval(f"[{text}]")
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        problem = f'expected literals such as "2,3,4", got {text!r}. For names, use CATEGORICAL.'
        raise ConfigError(problem, ("feasiblePoints",)) from None


def without_code(parameters: Any) -> Any:
    """The space as a journal can hold it: a list that a function cuts is left whole."""
    if isinstance(parameters, (list, tuple)):
        return [without_code(each) for each in parameters]
    if not isinstance(parameters, Mapping):
        return parameters
    cut = ("cutPara", "cutFunc") if callable(parameters.get("cutFunc")) else ()
    return {key: without_code(each) for key, each in parameters.items() if key not in cut}
