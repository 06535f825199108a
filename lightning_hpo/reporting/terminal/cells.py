"""Short texts for tables, and their layout in columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.cells import cell_len

from lightning_hpo.core.text import describe_value, printable, shortened, text_of

GAP = "  "
_LONGEST_LINE = 2000


def one_line(text: object) -> str:
    return printable(shortened(text_of(text), _LONGEST_LINE)).replace("\n", "\\n")


def score_text(score: float | None) -> str:
    return "" if score is None else f"{score:.5g}"


def clock(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def roughly(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds), 1)} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"


def parameter_columns(samples: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """For each parameter, its heading and then its value in each sample."""
    names = list(dict.fromkeys(name for sample in samples for name in sample))
    endings = {name: text_of(name).rpartition(".")[2] for name in names}
    uses = Counter(endings.values())
    return [
        [
            one_line(ending if uses[ending] == 1 and not ending.isdecimal() else name),
            *(one_line(describe_value(each[name])) if name in each else "" for each in samples),
        ]
        for name, ending in endings.items()
    ]


def width_of(column: Iterable[str]) -> int:
    return max(map(cell_len, column), default=0)


def padded(text: str, width: int, right: bool = False) -> str:
    space = " " * (width - cell_len(text))
    return space + text if right else text + space
