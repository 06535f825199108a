"""What all trials of a sweep have in common. This does not import torch."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning_hpo.runtime.programs import Program

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class Scoring:
    """What a trial looks for. A metric has several possible names, the likeliest first."""

    curve_names: tuple[str, ...]
    goal: str = "minimize"
    split: str = "validation"
    training_names: tuple[str, ...] = ()
    test_names: tuple[str, ...] = ()
    other_metrics: tuple[tuple[str, ...], ...] = ()
    horizon_epochs: float | None = None  # for a Trainer that has no limit of its own
    rule: str = "best"  # or "last"
    is_metric_named: bool = True  # by the user, and not by default; likewise the goal
    is_goal_stated: bool = True
    may_be_returned: bool = False  # whether a number that the code returns is its score


@dataclass(frozen=True)
class LudwigOptions:
    """Those of Ludwig's arguments to `execute` that act within a trial."""

    model_load_path: str | None = None
    allow_parallel_threads: bool = True
    skip_save_model: bool = False
    skip_save_progress: bool = False
    skip_save_log: bool = False


@dataclass(frozen=True)
class Job:
    program: Program
    scoring: Scoring
    options: LudwigOptions = field(default_factory=LudwigOptions)
    _: KW_ONLY
    trust_checkpoints: bool = False
    is_survey: bool = False  # whether a run ends as soon as its `Findings` are known
    torch_settings: dict[str, Any] = field(default_factory=dict)  # the caller's
