"""What to try."""

from lightning_hpo.samplers.anneal import AnnealSampler
from lightning_hpo.samplers.autone import AutoneSampler
from lightning_hpo.samplers.base import HyperoptSampler, SubsamplingSampler
from lightning_hpo.samplers.bayes import BayesSampler
from lightning_hpo.samplers.cmaes import CmaesSampler
from lightning_hpo.samplers.grid import GridSampler
from lightning_hpo.samplers.mocmaes import MocmaesSampler
from lightning_hpo.samplers.optuna import OptunaSampler
from lightning_hpo.samplers.pysot import PySOTSampler
from lightning_hpo.samplers.quasi import QuasiSampler
from lightning_hpo.samplers.random import RandomSampler
from lightning_hpo.samplers.tpe import TPESampler

sampler_registry: dict[str, type[HyperoptSampler]] = {
    "anneal": AnnealSampler,
    "autone": AutoneSampler,
    "bayes": BayesSampler,
    "cmaes": CmaesSampler,
    "grid": GridSampler,
    "mocmaes": MocmaesSampler,
    "optuna": OptunaSampler,
    "pysot": PySOTSampler,
    "quasi": QuasiSampler,
    "random": RandomSampler,
    "tpe": TPESampler,
}

__all__ = [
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
]
