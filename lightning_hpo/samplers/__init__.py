"""What to try."""

from lightning_hpo.samplers.base import HyperoptSampler
from lightning_hpo.samplers.bayes import BayesSampler
from lightning_hpo.samplers.grid import GridSampler
from lightning_hpo.samplers.random import RandomSampler

sampler_registry: dict[str, type[HyperoptSampler]] = {
    "bayes": BayesSampler,
    "grid": GridSampler,
    "random": RandomSampler,
}

__all__ = ["BayesSampler", "GridSampler", "HyperoptSampler", "RandomSampler", "sampler_registry"]
