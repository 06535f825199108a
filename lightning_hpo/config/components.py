"""Finds the class that a sweep file names as its sampler, assessor or executor."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping
from typing import Any

from lightning_hpo.core.checks import keyword, mapping, take
from lightning_hpo.core.errors import ConfigError


def kind_and_options(
    spec: Any, registry: Mapping[str, type], method: str, default: str | None = None
) -> tuple[Any, dict[str, Any]]:
    """From a name, `{type: name, ...options}` or `{class_path: ..., init_args: ...}`.

    A name with a dot is a class path. The class must have this `method`.
    """
    options = {"type": spec} if isinstance(spec, (str, type)) else mapping(spec)
    name = take(options, "type") or take(options, "class_path") or default
    options |= mapping(take(options, "init_args") or {}, "init_args")
    if name is None:
        raise ConfigError(f"`type` is missing. Choose from: {', '.join(sorted(registry))}.")
    if isinstance(name, type):
        kind = name
    elif isinstance(name, str) and "." in name and name not in registry:
        kind = _imported(name)
    else:
        kind = registry[keyword(name, registry, "type")]
    if not (isinstance(kind, type) and hasattr(kind, method)):
        raise ConfigError(f"{name} is not a class with the method `{method}`.", ("type",))
    return kind, options


def _imported(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:
        problem = f"importing {path} raised {type(error).__name__}: {error}"
        raise ConfigError(problem, ("type",)) from error
