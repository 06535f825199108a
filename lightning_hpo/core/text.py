"""Words for the terminal."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any


def text_of(value: object) -> str:
    """`str`, for a value whose own `__str__` may fail."""
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def encodable(text: str, stream: object) -> str:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str) -> None:
    """Losing the terminal must not end a sweep."""
    with suppress(OSError, ValueError):
        print(encodable(printable(text), sys.stdout), flush=True)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def describe_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(describe_value, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {describe_value(each)}' for key, each in value.items())}}}"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def describe_parameters(parameters: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={describe_value(value)}" for name, value in parameters.items())


def without_numbers(error: str) -> str:
    """Errors that differ only in their numbers share a cause."""
    return re.sub(r"[-+.\de]*\d", "0", error)


def last_line(error: str) -> str:
    """The line of a traceback that names the exception."""
    lines = error.rpartition('\n  File "')[2].splitlines()
    is_traceback = '\n  File "' in error
    return next((line for line in lines[is_traceback:] if line and line[0] != " "), error.strip())
