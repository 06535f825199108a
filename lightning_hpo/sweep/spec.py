"""Everything that a sweep is asked to do, read and checked once by whichever front end."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_hpo.assessors import Assessor
from lightning_hpo.core.trial import Trial
from lightning_hpo.runtime.job import Job
from lightning_hpo.samplers import HyperoptSampler
from lightning_hpo.space import Parameters, Space
from lightning_hpo.space.constraints import Constraints
from lightning_hpo.storage.events import SweepSettings
from lightning_hpo.workers.hardware import DeviceRequest

Resume = bool | str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class SweepSpec:
    job: Job  # what a trial runs
    settings: SweepSettings  # the metric and the limits, as the journal keeps them

    parameters: Parameters
    space: Space
    sampler: HyperoptSampler | None  # None for the default search
    assessor: Assessor | str | None
    constraints: Constraints
    scouts: bool = False
    earlier: list[Trial]  # of a warm start, best first
    earlier_values: dict[str, Any]  # that a resumed sweep's trials had for new parameters

    devices: DeviceRequest
    gpu_memory_limit: float | None
    trial_timeout: float | None
    disk_limit: float | None

    output_directory: Path
    name: str
    resume: Resume
    accept_changes: bool
    shared_paths: tuple[str, ...]
    file: Path | None = None  # the sweep file, if there is one
