"""The trial that this process is running, if any. This module imports next to nothing."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

TRIAL_VARIABLE = "LIGHTNING_HPO_TRIAL"
follower: Any = None


class CurrentTrial(NamedTuple):
    """A trial, as its own code sees it.

    Attributes:
        id: Its number in the sweep, from 0.
        folder: `trials/<id>` in the sweep's folder, where its own files end up.
        parameters: Its values, by their names in the search space.
        seed: What it was seeded with.
    """

    id: int
    folder: Path
    parameters: dict[str, Any]
    seed: int


def current_trial() -> CurrentTrial | None:
    """The trial that this code is running in, or None outside a sweep."""
    if follower is None:
        join_trial()
    return None if follower is None else follower.trial


def report(value: Any, horizon: int | None = None, weights: Any = None) -> None:
    """Give a sweep the next validation value of a plain loop. Outside a trial it does nothing.

    While the trial is paused, this waits. If the sweep stops the trial, it raises a SystemExit,
    which should be let through. With several ranks, call it on each.

    Args:
        value: A number; for several metrics, a list in their order or a dict by their names.
        horizon: How many reports a full run makes. By default, as many as the first trial made.
        weights: A `torch.nn.Module`, whose state at the best report becomes `best.ckpt`.
    """
    join_trial()
    if follower is not None:
        follower.report(value, horizon, weights)


def join_trial() -> list[Any]:
    """Lightning calls this entry point for every Trainer, and takes a list of callbacks from it."""
    if TRIAL_VARIABLE in os.environ and (follower is None or follower.pid != os.getpid()):
        from lightning_hpo.runtime.process import join

        join()
    return []
