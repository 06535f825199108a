"""Where trials are compared, and may be paused."""

from __future__ import annotations

import math

from lightning_hpo.core.trial import Plan
from lightning_hpo.search.settings import SearchSettings


def place_rungs(plan: Plan, start_cost: float, settings: SearchSettings) -> tuple[float, ...]:
    """Rungs in geometric steps and one late one, as fractions of a run; the last is its end.

    The first is as early as it can be, given that a new trial's start costs `start_cost` reports'
    time. Going on from a pause is free.
    """
    horizon = plan.horizon or 1
    first = max(1.0, plan.earliest, settings.shortest_look * horizon)
    while first < horizon:
        count = math.ceil(math.log(horizon / first, settings.rung_ratio) - 1e-9)
        spaced = [first / horizon * (horizon / first) ** (k / count) for k in range(count)]
        late = [settings.late_rung] if spaced[-1] <= settings.late_rung * 3 / 4 else []
        steps = sorted({*map(plan.step_at, spaced + late), horizon})
        if start_cost <= settings.dearest_start * steps[0]:
            return tuple(step / horizon for step in steps)
        first = max(first + 1, first * 1.15)
    return (1.0,)


def opening_size(first_rung: float, settings: SearchSettings) -> int:
    """How many trials to spread over the space at first: about one full training's worth."""
    return min(max(round(1 / first_rung), settings.least_opening), settings.opening)
