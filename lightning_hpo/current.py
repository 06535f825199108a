"""The trial that this process is running, if any. This module imports next to nothing."""

from __future__ import annotations

import os
from typing import Any

TRIAL_VARIABLE = "LIGHTNING_HPO_TRIAL"
host: Any = None


def report(value: Any, horizon: int | None = None, weights: Any = None) -> None:
    """Give a sweep the next validation value of a plain loop. Outside a trial it does nothing.

    If the sweep stops the trial, this raises a SystemExit, which should be let through.

    Args:
        value: A number; for several metrics, a list in their order or a dict by their names.
        horizon: How many reports a full run makes. By default, as many as the first trial made.
        weights: A `torch.nn.Module`, whose state at the best report becomes `best.ckpt`.
    """
    join_trial()
    if host is not None:
        host.report(value, horizon, weights)


def join_trial() -> list[Any]:
    """Lightning calls this entry point for every Trainer, and takes a list of callbacks from it."""
    if host is None and TRIAL_VARIABLE in os.environ:
        from lightning_hpo.runtime.script_process import join

        join()
    return []
