"""Strict JSON for any value. What JSON lacks is tagged, or else becomes text."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

from lightning_hpo.core.text import text_of

_FLOAT, _ITEMS = "$float", "$items"
_DEEPEST = 40
_MOST_BITS = 10_000  # Python refuses to read an integer of more than 4,300 digits


def encode(data: Any) -> str:
    return json.dumps(_tagged(data, ()), allow_nan=False, separators=(",", ":"))


def decode(text: str) -> Any:
    return (_TAGGED if '"$' in text else _PLAIN).decode(text)  # the hook is slow


def readable_json(data: Any) -> str:
    """For people and other tools, so without tags: NaN and infinity are null, and keys are text."""

    def untagged(item: dict[str, Any]) -> Any:
        if _ITEMS in item:
            pairs = item[_ITEMS]
            return {key if isinstance(key, str) else json.dumps(key): v for key, v in pairs}
        return None if _FLOAT in item else item

    return json.dumps(json.loads(encode(data), object_hook=untagged), indent=1)


def _tagged(data: Any, parents: tuple[int, ...]) -> Any:
    if data is None or isinstance(data, str):
        return data
    if isinstance(data, float):
        return data if math.isfinite(data) else {_FLOAT: str(float(data))}
    if isinstance(data, int):
        return data if data.bit_length() <= _MOST_BITS else hex(data)
    if id(data) in parents or len(parents) > _DEEPEST:
        return "..."
    parents += (id(data),)
    if isinstance(data, (list, tuple)):
        return [_tagged(value, parents) for value in data]
    if isinstance(data, Mapping):
        if all(isinstance(key, str) and key not in (_FLOAT, _ITEMS) for key in data):
            return {key: _tagged(value, parents) for key, value in data.items()}
        return {_ITEMS: [_tagged(item, parents) for item in data.items()]}
    try:
        return _tagged(data.tolist(), parents)  # NumPy's and torch's numbers and arrays
    except Exception:
        return text_of(data)


def _untagged(item: dict[str, Any]) -> Any:
    if _FLOAT in item:
        return float(item[_FLOAT])
    if _ITEMS in item:
        return {_hashable(key): value for key, value in item[_ITEMS]}
    return item


def _hashable(key: Any) -> Any:
    if isinstance(key, list):
        return tuple(map(_hashable, key))
    return str(key) if isinstance(key, dict) else key


_TAGGED, _PLAIN = json.JSONDecoder(object_hook=_untagged), json.JSONDecoder()
