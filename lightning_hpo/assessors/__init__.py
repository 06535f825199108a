"""What to stop or pause."""

from lightning_hpo.assessors.base import Assessor, AssessResult

assessor_registry: dict[str, type[Assessor]] = {}

__all__ = ["AssessResult", "Assessor", "assessor_registry"]
