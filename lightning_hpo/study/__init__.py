"""Joins a sampler and an assessor into the decisions of a sweep."""

from lightning_hpo.core.trial import Decision
from lightning_hpo.study.study import Study

__all__ = ["Decision", "Study"]
