"""Short labels that can still be told apart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from lightning_hpo.core.text import printable

_MORE = "…"
_CONTEXT = 3  # characters kept before the first that differs


def short_labels(texts: Sequence[str], longest: int) -> list[str]:
    """One line each. A long text keeps its end or, if that is like another's, where it differs."""
    lines = [printable(text).replace("\n", " ") for text in texts]
    labels = [_ending(line, longest) for line in lines]
    counts = Counter(labels)
    for index, label in enumerate(labels.copy()):
        if counts[label] > 1:
            alike = [line for line in lines if _ending(line, longest) == label]
            labels[index] = _difference(lines[index], alike, longest)
    counts, seen = Counter(labels), Counter[str]()
    for index, label in enumerate(labels):
        if counts[label] > 1:
            seen[label] += 1
            labels[index] = f"{label} ({seen[label]})"
    return labels


def _ending(line: str, longest: int) -> str:
    """The end of a dotted name or of a path says most."""
    if len(line) <= longest:
        return line
    end = line[1 - longest :]
    starts = [index for index, c in enumerate(end[: len(end) // 2]) if c in "./"]
    return _MORE + end[starts[0] + 1 if starts else 0 :]


def _shared_start(first: str, second: str) -> int:
    differing = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def _difference(line: str, alike: list[str], longest: int) -> str:
    """The text from where it first differs from the others, and from where it last does."""
    shared = [_shared_start(line, other) for other in alike if other != line] or [0]
    first, last = (max(at - _CONTEXT, 0) for at in (min(shared), max(shared)))
    lead = _MORE if first else ""
    room = longest - len(lead) - 1
    if max(shared) < first + room:
        return lead + line[first : first + room] + _MORE * (first + room < len(line))
    half = (room - 1) // 2
    return f"{lead}{line[first : first + half]}{_MORE}{line[last : last + half]}{_MORE}"
