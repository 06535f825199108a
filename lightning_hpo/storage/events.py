"""What a journal can say. `docs/files.md` has the format on disk.

A field that has a default may be missing from a line, so adding one keeps older folders readable.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, TypeVar

from lightning_hpo.core.trial import Decision, ScoreRule, State

VERSION = 1
Unit = Literal["epoch", "step", "report"]
SweepOutcome = Literal["finished", "interrupted", "out of time"]
T = TypeVar("T")


def _optional(default: T) -> T:
    """A field that is left out of the line while it has this value."""
    return field(default=default, metadata={"optional": True})


@dataclass(frozen=True, kw_only=True)
class _Stored:
    def as_dict(self) -> dict[str, Any]:
        return {
            each.name: getattr(self, each.name)
            for each in fields(self)
            if not (each.metadata and getattr(self, each.name) in (each.default, []))
        }


@dataclass(frozen=True, kw_only=True)
class SweepSettings(_Stored):
    """The `hyperopt` section, with its defaults filled in."""

    parameters: Any = None  # the space, in the user's own dialect
    goal: str
    output_feature: str = "combined"
    metric: str
    split: str = "validation"
    score: ScoreRule = _optional("best")  # which value of a run counts
    other_metrics: Sequence[str] = _optional(())
    other_goals: Sequence[str] = _optional(())
    # Each of these has a `type`, and that type's options.
    sampler: Mapping[str, Any] = field(default_factory=dict)
    assessor: Mapping[str, Any] | None = None
    executor: Mapping[str, Any] = field(default_factory=dict)
    budget: float | None = None
    time_limit: float | None = None
    num_samples: int | None = None
    horizon: float | None = None
    start_with: Sequence[Mapping[str, Any]] = _optional(())
    constraints: Sequence[str] = _optional(())  # a function is known by its name
    require: Mapping[str, Mapping[str, float]] | None = _optional(None)
    repeat: int | Mapping[str, Sequence[Any]] | None = _optional(None)

    @classmethod
    def from_dict(cls, section: Mapping[str, Any]) -> SweepSettings:
        return cls(
            **{each.name: section[each.name] for each in fields(cls) if each.name in section}
        )


@dataclass(frozen=True, kw_only=True)
class Event(_Stored):
    kind: ClassVar[str]  # the line's `event`

    time: float = 0.0  # seconds of the sweep's running, over all of its runs
    spent: float | None = _optional(None)  # full trainings


@dataclass(frozen=True, kw_only=True)
class SweepStarted(Event):
    """The first line of each file. A run that was launched by hand has only `hyperopt`."""

    kind = "sweep"

    version: int = VERSION
    id: str | None = _optional(None)
    clock: float | None = _optional(None)  # Unix time
    name: str | None = _optional(None)
    config: dict[str, Any] | None = _optional(None)  # what every trial starts from
    hyperopt: SweepSettings
    ranks: int = 1
    defaults: dict[str, Any] | None = _optional(None)  # with the classes' own defaults
    source: str = ""  # a digest of the user's modules
    function_digest: str = _optional("")  # of `tune`'s function and the constants that it uses
    argv: list[str] | None = _optional(None)  # the command that started the sweep
    confirms: Sequence[int] = _optional(())  # in a confirmation: the sweep's trials, in its order

    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | {"hyperopt": self.hyperopt.as_dict()}


@dataclass(frozen=True, kw_only=True)
class TrialEvent(Event):
    trial: int


@dataclass(frozen=True, kw_only=True)
class TrialStarted(TrialEvent):
    """The trial trains on from `step`. Any later reports of it are void."""

    kind = "start"

    parameters: dict[str, Any]
    step: int = 0
    fraction: float = 1.0  # of the training data
    baseline: bool = False  # the user's own configuration
    gpus: Sequence[int] = ()
    worker: int | None = None
    node: str | None = _optional(None)
    woken: bool = _optional(False)  # a waiting process goes on, so this is no new start
    origin: dict[str, Any] | None = _optional(None)  # the fields of `Origin` that are set
    seed: int | None = _optional(None)  # with `repeat` over seeds
    scout: float | None = _optional(None)  # a scout starts, and trains this part of a run


@dataclass(frozen=True, kw_only=True)
class TrialReported(TrialEvent):
    """The next value, with all that `Study.report` was told."""

    kind = "report"

    value: float
    others: Sequence[float] = _optional(())  # with several metrics
    epoch: float | None = None
    global_step: int | None = _optional(None)
    unit: Unit = _optional("epoch")  # in which the run's length is stated
    decision: str = Decision.CONTINUE
    horizon: int | None = None
    can_pause: bool = False
    earliest: int = 1
    reports_per_epoch: float = 1.0
    seconds: float = 0.0
    overhead: float = 0.0
    time_left: float | None = None
    metrics: dict[str, float] | None = _optional(None)  # all that was logged, if this step counts
    # It went on from a checkpoint after a crash, although some state could not be checked.
    recovered: bool = _optional(False)
    required: dict[str, float] | None = _optional(None)  # the metrics that `require` names
    torch_seed: int | None = _optional(None)  # of a run that was given a seed of its own


@dataclass(frozen=True, kw_only=True)
class TrialScouted(TrialEvent):
    """Its scout is over. The trial is paused, even if the scout failed and has no value."""

    kind = "scout"

    share: float
    value: float | None
    seconds: float = 0.0
    error: str | None = _optional(None)


@dataclass(frozen=True, kw_only=True)
class TrialRevised(TrialEvent):
    """The script has shown its own values of the parameters that it was not given."""

    kind = "revise"

    parameters: dict[str, Any]
    excluded: bool = _optional(False)  # they break a constraint


@dataclass(frozen=True, kw_only=True)
class TrialPaused(TrialEvent):
    """Its process waits. It may have neither a checkpoint nor its best weights on disk."""

    kind = "pause"

    stats: dict[str, Any] | None = _optional(None)  # the `training` curve


@dataclass(frozen=True, kw_only=True)
class TrialCut(TrialEvent):
    """It was cut off, and goes on before anything else."""

    kind = "cut"

    cause: str | None = None
    trains_again: bool = _optional(False)  # its checkpoint proved unfaithful after a crash


@dataclass(frozen=True, kw_only=True)
class TrialEnded(TrialEvent):
    kind = "end"

    state: State | str
    reason: str | None = None
    error: str | None = None
    score: float | None = None  # if it is known only at the end
    guide: str | None = _optional(None)  # the logged metric that its function returned
    stats: dict[str, Any] | None = _optional(None)  # the `training` curve, and the `test`


@dataclass(frozen=True, kw_only=True)
class OptionsRead(Event):
    """The values of the script's options that are not tuned."""

    kind = "options"

    options: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class SpaceChanged(Event):
    kind = "space"

    parameters: Any
    changes: Sequence[str] = ()  # in words
    values: dict[str, Any] | None = None  # that the trials so far had for the new parameters
    excluded: Sequence[int] = ()  # all the trials that cannot win from now on
    planned: Sequence[dict[str, Any]] = ()  # first looks at the new region
    automatic: bool = False  # the sweep's own doing, so the user's file is as it was


@dataclass(frozen=True, kw_only=True)
class Confirmed(Event):
    """The best few were trained on fresh seeds. This is the only line of its file."""

    kind = "confirm"

    version: int = VERSION
    folder: str  # of those runs, within the sweep's
    seeds: Sequence[int]
    # Best first. Each has its `trial`, its `scores` by seed, and any `problem`.
    candidates: Sequence[Mapping[str, Any]]
    identical: bool = False  # the seeds made no difference, so nothing was learnt
    weights: str | None = None  # from the winner's first run, within the sweep's folder


@dataclass(frozen=True, kw_only=True)
class Notice(Event):
    """Something that the user was told."""

    kind = "notice"

    text: str


@dataclass(frozen=True, kw_only=True)
class SweepClosed(Event):
    kind = "close"

    outcome: SweepOutcome


_CLASSES: dict[str, type[Event]] = {
    each.kind: each
    for each in (
        *(SweepStarted, TrialStarted, TrialReported, TrialPaused),
        *(TrialCut, TrialEnded, Notice, SweepClosed),
        *(TrialRevised, OptionsRead, SpaceChanged, Confirmed, TrialScouted),
    )
}


def to_line(event: Event) -> dict[str, Any]:
    return {"event": event.kind, **event.as_dict()}


def from_line(line: Mapping[str, Any]) -> Event:
    """A kind of event that a later release has added becomes a bare `Event`, with its time."""
    # A frozen class's constructor takes as long as parsing the line. Defaults are on the class.
    event = object.__new__(_CLASSES.get(line["event"], Event))
    values = vars(event)
    values.update(line)
    del values["event"]
    if "hyperopt" in values:
        values["hyperopt"] = SweepSettings.from_dict(values["hyperopt"])
    return event
