"""Search spaces, and their map to and from the unit cube."""

from lightning_hpo.space.dimensions import Category, Dimension, Float, Integer
from lightning_hpo.space.ludwig import read_space
from lightning_hpo.space.space import Space

__all__ = ["Category", "Dimension", "Float", "Integer", "Space", "read_space"]
