"""Trade-offs between several metrics."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence

from lightning_hpo.core.trial import Trial


def dominates(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether the first losses are nowhere higher, and somewhere lower."""
    return all(a <= b for a, b in zip(first, second, strict=True)) and tuple(first) != tuple(second)


def pareto_front(trials: Iterable[Trial]) -> list[Trial]:
    """The trials that no other beats on every metric, best on the first metric first."""
    scored = [trial for trial in trials if trial.can_win]
    settled = [trial for trial in scored if not trial.is_provisional]
    entries = sorted((trial.losses, trial.id, trial) for trial in settled or scored)
    front: list[tuple[tuple[float, ...], Trial]] = []
    for losses, _, trial in entries:
        if math.inf not in losses and not any(dominates(each, losses) for each, _ in front[::-1]):
            front.append((losses, trial))
    return [trial for _, trial in front]


def holds_its_own(trial: Trial, rivals: Iterable[Trial]) -> bool:
    """Whether no rival was ahead on every metric after as much training."""
    own = (trial.curve_loss, *trial.losses[1:])
    for rival in rivals:
        others = rival.losses[1:]
        may_be_ahead = rival.can_lead and all(map(operator.le, others, own[1:]))
        if may_be_ahead and dominates((rival.curve_loss_at(trial.steps), *others), own):
            return False
    return True
