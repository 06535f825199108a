"""Joins a sampler and an assessor into the decisions of a sweep."""

from lightning_hpo.study.study import Study
from lightning_hpo.trial import Decision

__all__ = ["Decision", "Study"]
