"""Search spaces, and their map to and from the unit cube."""

from lightning_hpo.space.builder import WrongDependedParameterError
from lightning_hpo.space.dimensions import Category, Dimension, Float, Integer, Normal, Rounded
from lightning_hpo.space.lattice import Lattice
from lightning_hpo.space.reading import Parameters, read_space, space_or_empty
from lightning_hpo.space.space import Space

__all__ = [
    "Category",
    "Dimension",
    "Float",
    "Integer",
    "Lattice",
    "Normal",
    "Parameters",
    "Rounded",
    "Space",
    "WrongDependedParameterError",
    "read_space",
    "space_or_empty",
]
