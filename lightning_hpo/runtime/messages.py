"""What a coordinator and its trials' processes say to each other. This does not import torch."""

from __future__ import annotations

import math
import signal
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any

from lightning_hpo.core.findings import Findings
from lightning_hpo.core.trial import Decision, Schedule
from lightning_hpo.runtime.placement import DeviceFault, Gpu, Placement, Usage
from lightning_hpo.runtime.view import Project
from lightning_hpo.storage.events import Unit

TRAINS_TWICE = (
    "The code calls `fit` a second time, or both `fit` and lightning_hpo.report, but a trial has "
    "one curve. To score several fits together, set `follow_fit` to false and call "
    "lightning_hpo.report yourself."
)

# To a process.


@dataclass(frozen=True)
class FindGpus:
    """Answered with `FoundGpus`, or with the ConfigError that was found."""

    indices: tuple[int, ...] | None


@dataclass(frozen=True)
class Check:
    """Answered with `Checked`, or with the ConfigError that was found."""

    probes: list[dict[str, Any]]  # configurations to try
    project: Project
    directory: Path  # for whatever importing the user's code writes
    config: dict[str, Any]


@dataclass(frozen=True)
class Task:
    """One start of a trial. Answered with `Began`, any number of `Report`s and `Ended`."""

    trial_id: int
    parameters: dict[str, Any]
    sweep_id: str  # a name that no other sweep has, anywhere
    sweep_directory: Path
    directory: Path
    project: Project
    config: dict[str, Any] = field(default_factory=dict)  # as the journal has it
    fraction: float = 1.0  # of each epoch
    scout_share: float | None = None  # a scout trains this part of the run, and makes no `Report`
    seed: int | None = None  # in place of the program's
    resume_step: int | None = None  # that of the checkpoint to go on from
    was_cut_off: bool = False  # by a crash or a pre-emption, and not by a pause
    has_prepared_data: bool = False  # in an earlier start
    scored_step: int = 0
    guide: str | None = None  # the logged metric that a function has been seen to return
    disk_limit_mb: float = math.inf
    module_settings: dict[str, bytes] | None = None  # in place of the program's
    drops_returned_score: bool = False


@dataclass(frozen=True)
class Start:
    """A task with its place."""

    task: Task
    placement: Placement


@dataclass(frozen=True)
class Verdict:
    decision: Decision
    save_weights: bool = False
    memory_mb: float | None = None


@dataclass(frozen=True)
class Wake:
    """A waiting trial goes on."""

    memory_mb: float | None = None


@dataclass(frozen=True)
class LetGo:
    """The trial leaves its process as soon as it can, whether it is waiting or training."""

    save: bool


# From a process.


@dataclass(frozen=True)
class Hello:
    """A process's first message, which is answered with its `Role`."""

    group: int  # the processes of one trial share it
    rank: int
    pid: int
    is_launched: bool  # by us, and not by the user's code
    has_job: bool


@dataclass(frozen=True)
class Role:
    gpus: tuple[Gpu, ...] | None  # None: all that are visible
    ranks: int = 1
    rendezvous: str | None = None  # a file through which launched ranks find each other
    is_spare: bool = False  # whether it was started before its trial was known


@dataclass(frozen=True)
class Checked:
    own_parameters: dict[str, Any]  # as the config or the classes' defaults have them
    defaults: dict[str, Any]  # the model and data sections, with defaults filled in
    source_digest: str
    # Defaults that the config must state for a parameter to find its place.
    missing: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Began:
    pass


@dataclass(frozen=True)
class Imported:
    """The libraries that a process had to import for itself."""

    modules: tuple[str, ...]


@dataclass(frozen=True)
class Told:
    """Something that the user should know."""

    text: str


@dataclass(frozen=True)
class OptionValues:
    parsed: dict[str, Any]  # all of a script's options, by the names that would tune them
    tuned: dict[str, Any]  # by parameter, as training began; the script may have changed them


@dataclass(frozen=True)
class Report:
    """Answered with a `Verdict`. Every rank sends it, and the first rank's counts."""

    values: tuple[float, ...]  # one for each metric
    epoch: float
    horizon: int | None
    unit: Unit = "report"  # in which the run's length is stated
    global_step: int | None = None
    earliest: int = 1
    reports_per_epoch: float = 1.0
    can_pause: bool = True
    can_scout: bool = False  # whether such code can be made to validate sooner
    schedule: Schedule | None = None  # of the learning rate
    recovered: bool = False  # from a checkpoint that could not be checked whole
    metrics: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0
    overhead: float = 0.0
    options: OptionValues | None = None  # with a process's first report
    torch_seed: int | None = None  # as training began, whoever had set it


@dataclass(frozen=True)
class Waiting:
    """The trial has paused. Answered, in time, with `Wake` or `LetGo`."""

    usage: Usage | None = None
    stats: dict[str, Any] = field(default_factory=dict)


class Outcome(Enum):
    FINISHED = auto()  # at its end, or stopped
    LET_GO = auto()
    FAILED = auto()
    KILLED = auto()  # from outside, so perhaps through no fault of its own
    DISPLACED = auto()  # by a lost node, a faulty device or a neighbour; never its own fault
    UNFAITHFUL = auto()  # its checkpoint did not bring back all of its state
    OLD_CHECKPOINT = auto()  # of format 1, which cannot be checked
    PREPARED_DATA = auto()  # and drew random numbers that the other trials will not draw
    MISCONFIGURED = auto()  # which ends the sweep, unless some other trial has worked
    FATAL = auto()  # which ends it in any case
    DISK_TROUBLE = auto()
    SURVEYED = auto()
    SCOUTED = auto()


_CRASHES = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL")


@dataclass(frozen=True)
class Scouted:
    value: float
    seconds: float
    overhead: float


@dataclass(frozen=True)
class Ended:
    """A process's last message."""

    outcome: Outcome
    error: str | None = None
    score: float | None = None  # on the training or the test split, or as the code returned it
    stats: dict[str, Any] = field(default_factory=dict)  # what was logged on those splits
    guide: str | None = None  # as in `Task`
    findings: Findings | None = None
    look: Scouted | None = None
    device_fault: DeviceFault | None = None
    usage: Usage | None = None

    @classmethod
    def by_exit(cls, code: int | None) -> Ended:
        """For a process that died without a word. The code is None if it cannot be known."""
        if code is None:
            return cls(Outcome.KILLED, "The process was killed by a signal.")
        if code >= 0:
            return cls(Outcome.FAILED, f"The process exited with code {code}.")
        names = {each.value: each.name for each in signal.Signals}
        cause = names.get(-code, f"signal {-code}")
        outcome = Outcome.FAILED if cause in _CRASHES else Outcome.KILLED
        return cls(outcome, f"The process was killed by {cause}.")


@dataclass(frozen=True)
class ChildNews:
    """How the trial ends if nothing more happens, from a Python that the user's code started.

    It is passed on to the process that we launched, whose `Heard` is passed back.
    """

    ended: Ended | None
    is_cut_short: bool
    pid: int


@dataclass(frozen=True)
class Heard:
    pid: int
