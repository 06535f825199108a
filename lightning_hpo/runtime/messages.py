"""What a coordinator and its workers say to each other. This module does not import torch."""

from __future__ import annotations

import signal
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any

from lightning_hpo.core.trial import Decision

CODE_COPY_VARIABLE = "LIGHTNING_HPO_CODE_COPY"  # on a node, the folder that stands for `/` at home


@dataclass(frozen=True)
class Scoring:
    """What a trial looks for besides its curve. Each metric has several possible names."""

    goal: str = "minimize"
    split: str = "validation"
    training_names: tuple[str, ...] = ()
    test_names: tuple[str, ...] = ()
    other_metrics: tuple[tuple[str, ...], ...] = ()


@dataclass(frozen=True)
class Options:
    """Those of Ludwig's arguments to `execute` that act within a trial."""

    model_load_path: str | None = None
    allow_parallel_threads: bool = True
    skip_save_model: bool = False
    skip_save_progress: bool = False
    skip_save_log: bool = False


@dataclass(frozen=True)
class Job:
    """What all trials of a sweep have in common."""

    config: dict[str, Any]  # has one of `model`, `command` and `function`
    metric_names: tuple[str, ...]
    horizon_epochs: float | None
    import_paths: tuple[str, ...]
    pickled_code: bytes  # the function or the data, and the config's classes from `__main__`
    scoring: Scoring = Scoring()
    options: Options = Options()


@dataclass(frozen=True)
class Seat:
    """A process's place in its worker."""

    cuda_devices: tuple[int, ...] = ()  # as this process numbers them
    rank: int = 0
    ranks: int = 1
    rendezvous: str | None = None  # a file through which the ranks find each other
    visible_devices: str | None = None  # its CUDA_VISIBLE_DEVICES, if not the inherited one
    may_fork: bool = False


@dataclass(frozen=True)
class Gpu:
    index: int  # among the devices that the coordinator can see
    name: str
    total_mb: float
    free_mb: float


@dataclass(frozen=True)
class FindGpus:
    """Answered with `FoundGpus`."""

    indices: tuple[int, ...] | None


@dataclass(frozen=True)
class FoundGpus:
    count: int
    gpus: list[Gpu]


@dataclass(frozen=True)
class WarmUp:
    """Import the user's code before it is needed. Not answered: `Check` finds the mistakes."""


@dataclass(frozen=True)
class Check:
    """Answered with `Checked`, or with the ConfigError that was found."""

    probes: list[dict[str, Any]]  # configurations to try


@dataclass(frozen=True)
class Checked:
    own_parameters: dict[str, Any]  # as the config or the classes' defaults have them
    defaults: dict[str, Any]  # the model and data sections, with defaults filled in
    source_digest: str
    # Defaults that the config must state for a parameter to find its place. Then check again.
    missing: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Train:
    """Answered with `Began`, any number of `Report`s and `Ended`."""

    trial_id: int
    parameters: dict[str, Any]
    sweep_directory: Path
    sweep_id: str  # a name that no other sweep has, anywhere
    directory: Path
    resume_step: int | None
    best_step: int
    can_pause: bool
    threads: int
    memory_mb: float | None
    fraction: float = 1.0  # of each epoch


@dataclass(frozen=True)
class Began:
    pass


@dataclass(frozen=True)
class Usage:
    """What a trial takes of its GPU and its host."""

    peak_mb: float
    held_mb: float
    free_mb: float
    utilization: float | None  # of the whole device, from 0 to 1
    cores: float
    ram_mb: float


@dataclass(frozen=True)
class Report:
    """Answered with a `Verdict`."""

    value: float
    epoch: float
    horizon: int | None
    earliest: int
    reports_per_epoch: float
    can_pause: bool
    seconds: float
    overhead: float
    metrics: dict[str, float] = field(default_factory=dict)
    usage: Usage | None = None
    others: tuple[float, ...] = ()  # the values of any further metrics


@dataclass(frozen=True)
class Verdict:
    decision: Decision
    save_weights: bool
    memory_mb: float | None


class Outcome(Enum):
    FINISHED = auto()  # at its end, or stopped
    PAUSED = auto()
    FAILED = auto()
    OUT_OF_MEMORY = auto()
    KILLED = auto()  # from outside, so perhaps through no fault of its own
    LOST = auto()  # along with its node
    CROWDED_OUT = auto()  # the host has too little memory for this many workers
    UNREADABLE_CHECKPOINT = auto()
    MISCONFIGURED = auto()
    DISK_TROUBLE = auto()


@dataclass(frozen=True)
class Ended:
    outcome: Outcome
    error: str | None = None
    usage: Usage | None = None
    worn_out: bool = False  # whether the worker must be replaced
    score: float | None = None  # on the training or the test split
    stats: dict[str, Any] = field(default_factory=dict)  # what was logged on those

    @classmethod
    def by_exit(cls, code: int | None) -> Ended:
        """For a process that died without a word."""
        if code is not None and code >= 0:
            return cls(Outcome.FAILED, f"The process exited with code {code}.", worn_out=True)
        cause = "a signal" if code is None else signal.Signals(-code).name
        is_crash = cause in ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL")
        outcome = Outcome.FAILED if is_crash else Outcome.KILLED
        return cls(outcome, f"The process was killed by {cause}.", worn_out=True)


@dataclass(frozen=True)
class News:
    """From a script's process to its worker: how the trial ends, if nothing more happens."""

    ended: Ended | None
    is_cut_short: bool
    pid: int


Request = FindGpus | WarmUp | Check | Train
