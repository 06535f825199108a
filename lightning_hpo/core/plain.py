"""Reduces settings to the data that YAML and JSON can hold."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from lightning_hpo.core.errors import ConfigError


def plain(data: Any, key: tuple[str, ...] = ()) -> Any:
    """The data as YAML and JSON can hold it. A class or function becomes its import path.

    A space's `cutFunc` stays a function, since only the coordinator calls it.
    """
    if isinstance(data, (np.generic, np.ndarray)):
        data = data.tolist()
    if isinstance(data, Mapping):
        return {
            name: value if name == "cutFunc" else plain(value, (*key, str(name)))
            for name, value in data.items()
        }
    if isinstance(data, (list, tuple, range)):
        return [plain(value, (*key, str(index))) for index, value in enumerate(data)]
    if isinstance(data, os.PathLike):
        return os.fspath(data)
    if data is None or type(data) in (bool, int, float, str):
        return data
    if "<" not in getattr(data, "__qualname__", "<"):
        return f"{data.__module__}.{data.__qualname__}"
    raise ConfigError(
        f"holds a {type(data).__name__}, which a config file could not. "
        "Describe it as {class_path: ..., init_args: ...}, with a class that can be imported.",
        key,
    )
