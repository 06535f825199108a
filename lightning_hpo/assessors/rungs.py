"""Where runs are compared, and may be paused."""

from __future__ import annotations

import math
from dataclasses import dataclass

_MOST_RATIO = 4  # from one rung to the next
_LATE_LOOK = 0.6  # of a run; by then a warm-up is over, and there is still training to save
_SHORTEST_LOOK = 1 / 64  # of a run; less than that says little, however many reports it holds
_DEAREST_START = 1 / 3  # of the first look; with later training, that is under a fifth of the time


@dataclass(frozen=True)
class Plan:
    """What the Trainer's limits say about one run, in reports."""

    horizon: int | None = None
    earliest: int = 1
    reports_per_epoch: float = 1.0

    def step_at(self, fraction: float) -> int:
        """The report at about this part of the run: an epoch's last, once an epoch has passed."""
        horizon = self.horizon or 1
        step, epoch = fraction * horizon, max(self.reports_per_epoch, 1)
        if step > 0.75 * epoch:
            step = round(step / epoch) * epoch
        return horizon if fraction == 1 else min(max(round(step), self.earliest, 1), horizon)


def place_rungs(plan: Plan, start_cost: float) -> tuple[float, ...]:
    """Rungs in geometric steps and one late one, as fractions of a run; the last is its end.

    The first is as early as it can be, given that a new trial's start costs `start_cost` reports'
    time. Going on from a pause is free.
    """
    horizon = plan.horizon or 1
    first = max(1.0, plan.earliest, _SHORTEST_LOOK * horizon)
    while first < horizon:
        count = math.ceil(math.log(horizon / first, _MOST_RATIO) - 1e-9)
        spaced = [first / horizon * (horizon / first) ** (k / count) for k in range(count)]
        late = [_LATE_LOOK] if spaced[-1] <= _LATE_LOOK * 3 / 4 else []
        steps = sorted({*map(plan.step_at, spaced + late), horizon})
        if start_cost <= _DEAREST_START * steps[0]:
            return tuple(step / horizon for step in steps)
        first = max(first + 1, first * 1.15)
    return (1.0,)
