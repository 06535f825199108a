"""Search spaces, and their map to and from the unit cube."""

from lightning_hpo.space.builder import WrongDependedParameterError
from lightning_hpo.space.dialects.objects import as_data
from lightning_hpo.space.dimensions import (
    Beta,
    Category,
    Dimension,
    Float,
    Integer,
    Normal,
    Rounded,
)
from lightning_hpo.space.lattice import Lattice
from lightning_hpo.space.reading import Parameters, read_space, space_or_empty
from lightning_hpo.space.space import Space

__all__ = [
    "Beta",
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
    "as_data",
    "read_space",
    "space_or_empty",
]
