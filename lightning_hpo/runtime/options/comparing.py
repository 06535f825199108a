"""Says whether a parsed value is the sampled one, in the option's own type."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from enum import Enum
from numbers import Real
from pathlib import PurePath
from typing import Any

from lightning_hpo.core.arguments import as_text
from lightning_hpo.core.checks import BOOLEAN_WORDS


def is_same(parsed: Any, value: Any) -> bool:
    """An object that the script's own converter made cannot be judged, and counts as the same."""
    if isinstance(parsed, Enum):
        return is_same(parsed.name, value) or is_same(parsed.value, value)
    if value is None or parsed is None:
        return parsed is value or value in ("None", "none")
    if isinstance(parsed, PurePath):
        return parsed.parts[-1:] == PurePath(as_text(value)).parts[-1:]  # it may be resolved
    if isinstance(parsed, str):
        return _is_text_of(parsed, value)
    if isinstance(parsed, Real):
        return _is_number_of(float(parsed), value)
    if isinstance(parsed, Mapping) and isinstance(value, Mapping):
        by_text = {str(key): each for key, each in parsed.items()}
        return all(is_same(by_text.get(str(key)), each) for key, each in value.items())
    if isinstance(parsed, Sequence) and not isinstance(value, (str, Mapping)):
        items = value if isinstance(value, list) else [value]
        return len(parsed) == len(items) and all(map(is_same, parsed, items))
    return True


def _is_text_of(parsed: str, value: Any) -> bool:
    if isinstance(value, bool):
        return False  # the text "false" is true to Python
    if isinstance(value, (int, float)):
        return _is_number_of(value, parsed) and _as_number(parsed) is not None
    return parsed.casefold() == as_text(value).casefold()


def _is_number_of(parsed: float, value: Any) -> bool:
    if isinstance(value, str):
        number = BOOLEAN_WORDS.get(value.lower(), _as_number(value))
        return number is None or _is_number_of(parsed, number)
    if not isinstance(value, (int, float)):
        return False
    return float(parsed) == float(value) or (math.isnan(parsed) and math.isnan(value))


def _as_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
