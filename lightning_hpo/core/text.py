"""Users' values and errors, as text that is safe to show."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

_LONGEST_VALUE, _LONGEST_CAUSE = 2000, 500
_DEEPEST_VALUE = 6
# Colours and cursor movements, then titles and links.
_ESCAPE_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
_NUMBER = re.compile(r"0x[\da-fA-F]+|[-+]?\d[\d.]*(?:e[-+]?\d+)?")
# How Python prints an exception's chain, earliest first.
_CAUSED = "\nThe above exception was the direct cause of the following exception:\n"
_DURING = "\nDuring handling of the above exception, another exception occurred:\n"
_FRAME = '\n  File "'
_EXCEPTION = re.compile(r"[\w.]*(?:Error|Exception|Exit|Interrupt)[:(]")
_MARGIN = re.compile(r"^(?:\[rank\d+\]: ?| +\| )", re.MULTILINE)  # of DDP and exception groups


def text_of(value: object) -> str:
    """`str`, for a value whose own `__str__` may fail."""
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    if text.isprintable():
        return text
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


def ordinal(number: int) -> str:
    endings = {} if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}
    return f"{number}{endings.get(number % 10, 'th')}"


def told_apart(numbers: Sequence[float], least: int = 3) -> list[str]:
    """With as few digits as show which of them differ."""
    for digits in range(least, 17):
        texts = [f"{float(f'{number:.{digits}g}'):.{max(digits, 6)}g}" for number in numbers]
        if len(set(texts)) >= len(set(numbers)):
            break
    return texts


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def describe_value(value: Any, depth: int = 0) -> str:
    if isinstance(value, (list, dict)) and depth > _DEEPEST_VALUE:
        return "..."
    if isinstance(value, list):
        text = f"[{', '.join(describe_value(each, depth + 1) for each in value)}]"
    elif isinstance(value, dict):
        pairs = (f"{text_of(key)}: {describe_value(v, depth + 1)}" for key, v in value.items())
        text = f"{{{', '.join(pairs)}}}"
    else:
        text = f"{value:.4g}" if isinstance(value, float) else text_of(value)
    return shortened(text, _LONGEST_VALUE)


def describe_parameters(parameters: Mapping[str, Any]) -> str:
    pairs = parameters.items()
    return " ".join(f"{describe_value(name)}={describe_value(value)}" for name, value in pairs)


def without_escape_codes(text: str) -> str:
    return _ESCAPE_CODE.sub("", text)


def root_cause(error: str) -> str:
    """One line for an error: the exception that its traceback, or a script's output, began with.

    `raise ... from ...` is followed to its start. An exception that only arose while another was
    handled may or may not be its effect, so both are named.
    """
    text = _MARGIN.sub("", without_escape_codes(error).replace("\r\n", "\n"))
    chains = text.split(_DURING)
    roots = [_exception_in(chain.partition(_CAUSED)[0]) for chain in (chains[0], chains[-1])]
    first, last = (shortened(root, _LONGEST_CAUSE) for root in roots)
    return last if first in last else f"{last} (while handling {first})"


def cause_key(error: str) -> str:
    """Equal for errors whose root causes differ only in their numbers."""
    return without_numbers(root_cause(error))


def without_numbers(text: str) -> str:
    return _NUMBER.sub("0", text)


def _exception_in(text: str) -> str:
    _, frame, rest = text.rpartition(_FRAME)
    lines = [line for line in rest.splitlines()[1 if frame else 0 :] if line.strip()]
    if frame:
        starts = [index for index, line in enumerate(lines) if not line[0].isspace()][:1]
    else:  # such as Hydra's and rich's own ways to print one
        starts = [index for index, line in enumerate(lines) if _EXCEPTION.match(line)][-1:]
    lines = [line.strip() for line in lines[starts[0] if starts else 0 :]]
    # A message may begin on the line after its colon.
    return " ".join(lines[: 2 if lines and lines[0].endswith(":") else 1])


last_line = root_cause  # for the old coordinator
