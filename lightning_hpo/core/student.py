"""Student's t distribution."""

from __future__ import annotations


def t_quantile(level: float, degrees_of_freedom: int) -> float:
    from scipy.special import stdtrit  # slow to import, and most commands never need it

    return float(stdtrit(degrees_of_freedom, level))
