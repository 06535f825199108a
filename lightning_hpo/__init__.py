"""Hyper-parameter tuning for PyTorch Lightning.

Names load on first use, so that importing the package does not import torch.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning_hpo.assessors import *  # noqa: F403
    from lightning_hpo.callback.assessor_callback import AssessorCallback as AssessorCallback
    from lightning_hpo.core.errors import ConfigError as ConfigError
    from lightning_hpo.core.errors import SweepError as SweepError
    from lightning_hpo.current import current_trial as current_trial
    from lightning_hpo.current import report as report
    from lightning_hpo.curves import *  # noqa: F403
    from lightning_hpo.executors import *  # noqa: F403
    from lightning_hpo.executors.confirming import confirm as confirm
    from lightning_hpo.interop import *  # noqa: F403
    from lightning_hpo.reporting.plots import hyperopt_hiplot as hyperopt_hiplot
    from lightning_hpo.reporting.plots import hyperopt_report as hyperopt_report
    from lightning_hpo.reporting.results import Results as Results
    from lightning_hpo.reporting.results import load as load
    from lightning_hpo.samplers import *  # noqa: F403
    from lightning_hpo.space import WrongDependedParameterError as WrongDependedParameterError
    from lightning_hpo.study import *  # noqa: F403
    from lightning_hpo.tuning import hyperopt as hyperopt
    from lightning_hpo.tuning import tune as tune

_NAMES_BY_MODULE = {
    "assessors": (
        "AssessResult",
        "Assessor",
        "CurvefittingAssessor",
        "ForecastAssessor",
        "HalvingAssessor",
        "MedianstopAssessor",
        "assessor_registry",
    ),
    "current": ("current_trial", "report"),
    "curves": ("CurveModel",),
    "core.errors": ("ConfigError", "SweepError"),
    "executors": (
        "FiberExecutor",
        "HyperoptExecutor",
        "LightningExecutor",
        "ParallelExecutor",
        "RayExecutor",
        "SerialExecutor",
        "executor_registry",
    ),
    "executors.confirming": ("confirm",),
    "interop": (
        "AutoNE",
        "BaseHPOptimizer",
        "HPO_DICT",
        "LightningTrainer",
        "TimeTooLimitedError",
        "build_hpo_from_name",
        "register_hpo",
        "run_experiment",
        "substitute_parameters",
    ),
    "reporting.plots": ("hyperopt_hiplot", "hyperopt_report"),
    "reporting.results": ("Results", "load"),
    "samplers": (
        "AnnealSampler",
        "AutoneSampler",
        "BayesSampler",
        "CmaesSampler",
        "GridSampler",
        "HyperoptSampler",
        "MocmaesSampler",
        "OptunaSampler",
        "PySOTSampler",
        "QuasiSampler",
        "RandomSampler",
        "SubsamplingSampler",
        "TPESampler",
        "sampler_registry",
    ),
    "space": ("WrongDependedParameterError",),
    "study": ("Decision", "Study"),
    "callback.assessor_callback": ("AssessorCallback",),
    "tuning": ("hyperopt", "tune"),
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULE_BY_NAME})
