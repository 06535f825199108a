"""Short labels that can still be told apart."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from lightning_hpo.core.text import printable

_MORE = "…"
_SEPARATOR = re.compile(r"[./]")
_SHORTEST_ENDING = 5  # a file's suffix says too little
_CONTEXT = 3  # characters kept before the first that differs


def short_labels(texts: Sequence[str], longest: int) -> list[str]:
    """One line each. A long text keeps its end or, if that is like another's, where it differs."""
    lines = [printable(text).replace("\n", " ") for text in texts]
    endings = [_ending(line, longest) for line in lines]
    labels = endings.copy()
    for ending, count in Counter(endings).items():
        if count > 1:
            indices = [index for index, each in enumerate(endings) if each == ending]
            alike = [lines[index] for index in indices]
            texts = [_own_parts(line, alike) for line in alike]
            if len(set(texts)) < len(texts) or max(map(len, texts)) > longest:
                texts = [_difference(line, alike, longest) for line in alike]
            for index, text in zip(indices, texts, strict=True):
                labels[index] = text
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
    end = line[-longest:]
    cut = _SEPARATOR.search(end)
    if cut and len(end) - cut.end() >= _SHORTEST_ENDING:
        return _MORE + end[cut.end() :]
    last = _SEPARATOR.split(line)[-1]
    last = last if len(last) >= _SHORTEST_ENDING else line
    half = (longest - 1) // 2
    return last if len(last) <= longest else f"{last[:half]}{_MORE}{last[-half:]}"


def _own_parts(line: str, alike: list[str]) -> str:
    """Such as "encoder…lr": the parts that not all of them have, and the last."""
    shared = set.intersection(*(set(_SEPARATOR.split(each)) for each in alike))
    *parts, last = _SEPARATOR.split(line)
    return _MORE.join([*(part for part in parts if part not in shared), last])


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
