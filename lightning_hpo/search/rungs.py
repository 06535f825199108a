"""Where trials are compared, and may be paused."""

from __future__ import annotations

import math

from lightning_hpo.core.trial import Plan
from lightning_hpo.search.settings import SearchSettings

_DROP_SHOWS_AFTER = 0.05  # of a run
_LATE = (0.5, 0.85)  # of a run; a rung after that would save too little


def place_rungs(plan: Plan, start_cost: float, settings: SearchSettings) -> tuple[float, ...]:
    """Rungs in geometric steps and one late one, as fractions of a run; the last is its end.

    The first is as early as it can be, given that a new trial's start costs `start_cost` reports'
    time. However dear that is, one rung remains: it still spares most of a poor run. Going on from
    a pause is free.
    """
    horizon = plan.horizon or 1
    late_rung = _late_rung(plan, settings)
    first = max(1.0, plan.earliest, settings.shortest_look * horizon)
    latest = horizon / settings.rung_ratio
    while first < horizon:
        count = math.ceil(math.log(horizon / first, settings.rung_ratio) - 1e-9)
        spaced = [first / horizon * (horizon / first) ** (k / count) for k in range(count)]
        late = [late_rung] if spaced[-1] <= late_rung * 3 / 4 else []
        steps = sorted({*map(plan.step_at, spaced + late), horizon})
        if start_cost <= settings.dearest_start * steps[0] or first >= latest:
            return tuple(step / horizon for step in steps)
        first = min(max(first + 1, first * 1.15), latest)
    return (1.0,)


def _late_rung(plan: Plan, settings: SearchSettings) -> float:
    """Just after the learning rate's drop, which reorders the trials, if it comes late enough."""
    if plan.schedule is None or plan.schedule.drop is None:
        return settings.late_rung
    after = plan.schedule.drop + max(_DROP_SHOWS_AFTER, 1 / (plan.horizon or 1))
    return after if _LATE[0] <= after <= _LATE[1] else settings.late_rung


def opening_size(first_rung: float, settings: SearchSettings) -> int:
    """How many trials to spread over the space at first: within one full training's worth."""
    return min(max(round(2 / 3 / first_rung), settings.least_opening), settings.opening)
