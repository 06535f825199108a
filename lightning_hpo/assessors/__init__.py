"""What to stop or pause."""

from lightning_hpo.assessors.base import Assessor, AssessResult
from lightning_hpo.assessors.curvefitting import CurvefittingAssessor
from lightning_hpo.assessors.forecast import ForecastAssessor
from lightning_hpo.assessors.halving import HalvingAssessor
from lightning_hpo.assessors.medianstop import MedianstopAssessor

assessor_registry: dict[str, type[Assessor]] = {
    "curvefitting": CurvefittingAssessor,
    "forecast": ForecastAssessor,
    "halving": HalvingAssessor,
    "medianstop": MedianstopAssessor,
}

__all__ = [
    "AssessResult",
    "Assessor",
    "CurvefittingAssessor",
    "ForecastAssessor",
    "HalvingAssessor",
    "MedianstopAssessor",
    "assessor_registry",
]
