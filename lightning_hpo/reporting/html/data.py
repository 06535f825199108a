"""All that a report is made from, whichever file it was read from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from lightning_hpo.core.metrics import split_and_rest
from lightning_hpo.core.ranking import ranked
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.reporting.confirmation import Confirmation
from lightning_hpo.reporting.html.axes import Axis, CategoryAxis, parameter_axis
from lightning_hpo.reporting.html.provenance import Provenance
from lightning_hpo.reporting.reasons import Reasons
from lightning_hpo.space import Category, Space, space_or_empty
from lightning_hpo.storage.events import SweepSettings, Unit
from lightning_hpo.storage.state import Attempt, TrialDetails

T = TypeVar("T")
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly, for a jitter that never changes


@dataclass(frozen=True, eq=False)
class Parameter:
    """One dimension of the space. A trial in which it was inactive has no value."""

    name: str
    axis: Axis
    values: dict[int, Any]
    is_stated: bool  # its axis is the user's range or options, and not only what was seen

    @cached_property
    def positions(self) -> dict[int, float]:
        pairs = ((trial, self.axis.position(value)) for trial, value in self.values.items())
        return {trial: position for trial, position in pairs if position is not None}

    @cached_property
    def trials_in_order(self) -> list[int]:
        return sorted(self.positions, key=self.positions.__getitem__)

    @cached_property
    def varies(self) -> bool:
        return len(set(self.positions.values())) > 1

    def jittered(self, trial: int, width: float = 0.4) -> float | None:
        """Its position, moved aside within an option's share so that equal values all show."""
        position = self.positions.get(trial)
        if position is not None and isinstance(self.axis, CategoryAxis):
            turn = (trial + 1) * _GOLDEN * (len(self.name) + 1) % 1
            position += (turn - 0.5) * width / len(self.axis.values)
        return None if position is None else round(position, 4)


@dataclass
class ReportData:
    name: str
    settings: SweepSettings
    trials: list[Trial]  # a trial's id is its index
    details: list[TrialDetails]  # all in the same unit
    baseline: int | None = None
    is_history: bool = False  # of runs that were launched by hand
    spent: float | None = None  # in full trainings
    seconds: float = 0.0
    outcome: str | None = None  # None while the sweep runs, or if it died
    attempts: list[Attempt] = field(default_factory=list)
    provenance: Provenance = field(default_factory=Provenance)
    confirmation: Confirmation | None = None

    @property
    def metric(self) -> str:
        """The name of the score."""
        split, name = self.settings.split, self.settings.metric
        return name if split == "validation" else f"{split} {split_and_rest(name)[1]}"

    @property
    def curve_metric(self) -> str:
        """The name of the reported values, which are the validation split's."""
        name = self.settings.metric
        return name if name == self.metric else f"validation {split_and_rest(name)[1]}"

    @property
    def metrics(self) -> list[str]:
        return [self.metric, *self.settings.other_metrics]

    @property
    def goal(self) -> str:
        return self.settings.goal

    @cached_property
    def unit(self) -> Unit:
        return next((each.unit for each in self.details if each.positions), "epoch")

    def position(self, trial: Trial, step: int) -> float:
        """How far it had trained at this report, in the sweep's unit."""
        return self.details[trial.id].position(step)

    def describe(self, trial: Trial, step: int) -> str:
        """Such as "epoch 3" or "step 500"."""
        return self.details[trial.id].describe(step)

    @cached_property
    def ranking(self) -> list[Trial]:
        return ranked(self.trials)

    @cached_property
    def best(self) -> Trial | None:
        return next((trial for trial in self.ranking[:1] if trial.can_win), None)

    @property
    def own(self) -> Trial | None:
        """The user's own configuration, if it has a score."""
        own = None if self.baseline is None else self.trials[self.baseline]
        return own if own and own.can_win else None

    @cached_property
    def space(self) -> Space:
        """Empty for a history, and for a sampler's own spelling."""
        return space_or_empty(self.settings.parameters)

    @cached_property
    def parameters(self) -> list[Parameter]:
        space = self.space
        columns: dict[str, dict[int, Any]] = {name: {} for name in space.dimensions}
        for trial in self.trials:
            unstated = {str(k): v for k, v in trial.parameters.items() if k not in space.shapes}
            for name, value in (space.split(trial.parameters) | unstated).items():
                columns.setdefault(name, {})[trial.id] = value
        parameters = []
        for name, values in columns.items():
            if values:
                dimension = space.dimensions.get(name)
                axis = parameter_axis(dimension, [*values.values()])
                is_stated = axis.has_edges or isinstance(dimension, Category)
                parameters.append(Parameter(name, axis, values, is_stated))
        return parameters

    @cached_property
    def varied(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.varies]

    def horizon(self, trial: Trial) -> int | None:
        """The steps in its full training."""
        return trial.horizon or self.usual_horizon

    @cached_property
    def usual_horizon(self) -> int | None:
        """Where the Trainer sets no limit, a full training is as long as the first one was."""
        return next((t.steps for t in self.trials if t.state is State.COMPLETED and t.steps), None)

    def status(self, trial: Trial) -> str:
        if trial.is_only_scouted:
            return "scouted"
        if trial.state is State.QUEUED:
            return "cut off" if self.outcome else "unfinished"
        return "stopped" if trial.state is State.PAUSED and self.outcome else str(trial.state)

    def reason(self, trial: Trial) -> str | None:
        """Why it did not train to its end, unless it failed."""
        return self._reasons[trial.id]

    @cached_property
    def _reasons(self) -> list[str | None]:
        reasons = Reasons(self.trials, self.details)
        return [reasons.of(trial, is_over=self.outcome is not None) for trial in self.trials]


def spread_out(items: Sequence[T], most: int) -> list[T]:
    """At most so many of them, evenly spaced from the first to the last."""
    if len(items) <= most:
        return list(items)
    return [items[round(index * (len(items) - 1) / (most - 1))] for index in range(most)]
