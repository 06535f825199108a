"""What the start of a run shows about a program, for choosing its space and its metric."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

UNNAMED = "score"  # the metric of a plain loop that reports a bare number


@dataclass(frozen=True)
class Findings:
    """Whatever could not be seen is left empty.

    Args:
        options: The present value of each option, by the name that would tune it.
        monitors: The metrics that its checkpoints and early stopping follow, with their goals.
        metrics: The names of what it logs when it validates.
        optimizer: The values of each of its optimisers' numeric settings, such as "lr".
        steps: How many optimiser steps a whole run takes.
        epochs: How many epochs.
    """

    options: dict[str, Any] = field(default_factory=dict)
    monitors: dict[str, str] = field(default_factory=dict)
    metrics: tuple[str, ...] = ()
    optimizer: dict[str, list[float]] = field(default_factory=dict)
    steps: int | None = None
    epochs: int | None = None
