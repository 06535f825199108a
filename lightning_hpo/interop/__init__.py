"""Ludwig's and AutoGL's interfaces, as thin adapters."""

from lightning_hpo.interop.autogl import (
    HPO_DICT,
    BaseHPOptimizer,
    TimeTooLimitedError,
    build_hpo_from_name,
    register_hpo,
)
from lightning_hpo.interop.autogl_optimizers import AutoNE
from lightning_hpo.interop.autogl_trainer import LightningTrainer
from lightning_hpo.interop.ludwig import run_experiment, substitute_parameters

__all__ = [
    "HPO_DICT",
    "AutoNE",
    "BaseHPOptimizer",
    "LightningTrainer",
    "TimeTooLimitedError",
    "build_hpo_from_name",
    "register_hpo",
    "run_experiment",
    "substitute_parameters",
]
