"""Ludwig's spellings: `{type: float, low, high}`, `{space: linear, range}` and Ray Tune's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lightning_hpo.core.checks import integer, keyword, known_keys, mapping, number
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.space.builder import MOST_DIMENSIONS, Builder
from lightning_hpo.space.dimensions import Dimension, Integer
from lightning_hpo.space.ranges import bounded, category, normal, required, rounded
from lightning_hpo.space.shapes import Shape

_RANGE_KEYS = ("type", "low", "high", "steps", "scale", "space", "base")
_TUNE_RANGES = [
    q + log + kind for kind in ("uniform", "randint") for q in ("", "q") for log in ("", "log")
]
_SPACES = ("linear", "log", "choice", "grid_search", "randn", "qrandn", *_TUNE_RANGES)
_ALL_KEYS = (*_RANGE_KEYS, "values", "range", "categories", "lower", "upper", "q", "mean", "sd")


def read(builder: Builder, name: str, spec: Mapping[str, Any]) -> Shape:
    keys = known_keys(spec, (*_ALL_KEYS, "length"))
    length = keys.pop("length", None)
    dimension = _typed(keys) if "type" in keys or "space" not in keys else _by_space(keys)
    if length is None:
        return builder.single(name, dimension)
    if isinstance(length, Mapping):
        with under("length"):
            ends = known_keys(length, ("low", "high"))
            low, high = (integer(required(ends, k), k, 0, MOST_DIMENSIONS) for k in ("low", "high"))
            bounded({"low": low, "high": high}, log=False, whole=True)
        return builder.list_of_any_length(name, dimension, Integer(low, high))
    if isinstance(length, str) and not length.strip().isdecimal():
        with under("length"):
            parent, length_of, most = builder.length_from(length)
        return builder.list_of(name, [dimension] * most, [parent], length_of)
    return builder.list_of(name, [dimension] * integer(length, "length", 1, MOST_DIMENSIONS))


def _typed(spec: Mapping[str, Any]) -> Dimension:
    kind = keyword(required(spec, "type"), ("float", "int", "category"), "type")
    if kind == "category":
        return category(required(known_keys(spec, ("type", "values")), "values"), "values")
    spec = known_keys(spec, _RANGE_KEYS)
    scales = {keyword(spec[k], ("linear", "log"), k) for k in ("scale", "space") if k in spec}
    if len(scales) > 1:
        raise ConfigError("`scale` and `space` mean the same, but disagree; keep one.")
    log = scales == {"log"}
    bounds = {key: required(spec, key) for key in ("low", "high")}
    if spec.get("base") is not None:
        bounds = _powers(number(spec["base"], "base", least=0), bounds, log)
    return bounded(bounds, log, kind == "int", spec.get("steps"))


def _powers(base: float, exponents: Mapping[str, Any], log: bool) -> dict[str, float]:
    if not log:
        raise ConfigError("has a meaning only with `scale: log`.", ("base",))
    span = bounded(exponents, log=False, whole=False)
    try:
        return dict(zip(exponents, sorted((base**span.low, base**span.high)), strict=True))
    except ArithmeticError:
        raise ConfigError(
            f"with a base, low and high are exponents, and {base:g}^{span.high:g} is out of range.",
            ("base",),
        ) from None


def _by_space(spec: Mapping[str, Any]) -> Dimension:
    kind = keyword(spec["space"], _SPACES, "space")
    if kind in ("choice", "grid_search"):
        key = "categories" if kind == "choice" else "values"
        values = required(known_keys(spec, ("space", key)), key)
        return category(values, key, exhaustive=kind == "grid_search")
    if kind in ("linear", "log"):
        if "range" not in spec:
            raise ConfigError("`type` is missing. Add `type: float` or `type: int`.")
        span = known_keys(spec, ("space", "range", "steps"))["range"]
        with under("range"):
            span = known_keys(mapping(span), ("low", "high"))
            bounds = {key: required(span, key) for key in ("low", "high")}
            whole = all(str(each).strip().lstrip("+-").isdecimal() for each in bounds.values())
            return bounded(bounds, kind == "log", whole, spec.get("steps"))
    return _as_in_ray_tune(kind, spec)


def _as_in_ray_tune(kind: str, spec: Mapping[str, Any]) -> Dimension:
    is_rounded, whole, steps = kind[0] == "q", kind.endswith("int"), spec.get("steps")
    keys = ("mean", "sd") if kind.endswith("randn") else ("lower", "upper", "base")
    known_keys(spec, ("space", "steps", *keys, *["q"] * is_rounded))
    q = spec.get("q", 1) if whole or not is_rounded else required(spec, "q")
    if kind.endswith("randn"):
        moments = {"mean": spec.get("mean", 0), "sd": spec.get("sd", 1)}
        source: Dimension = normal(moments, False, steps)
    else:
        bounds = {key: required(spec, key) for key in ("lower", "upper")}
        if whole and number(q, "q") == 1:
            return bounded(bounds, "log" in kind, True, steps, excluded=not is_rounded)
        source = bounded(bounds, "log" in kind, False, steps)
    return rounded(source, q, whole) if is_rounded else source
