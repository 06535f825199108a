"""Assessors that were written against NNI's own base class, or against none."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

from lightning_hpo.assessors.base import Assessor, stated_mode
from lightning_hpo.core.errors import ConfigError


class ForeignAssessor(Assessor):
    def __init__(self, assessor: Any) -> None:
        self.assessor = assessor
        for hook in ("trial_end", "trial_plan", "trial_schedule", "explain", "recall"):
            if hasattr(assessor, hook):
                setattr(self, hook, partial(self._forward, hook))
        if (mode := stated_mode(assessor)) is not None:
            self.optimize_mode = mode

    def assess_trial(self, trial_job_id: Hashable, trial_history: Sequence[Any]) -> Any:
        return self._forward("assess_trial", trial_job_id, trial_history)

    def _forward(self, hook: str, trial_job_id: Hashable, *arguments: Any, **options: Any) -> Any:
        return getattr(self.assessor, hook)(str(trial_job_id), *arguments, **options)  # as in NNI


def as_assessor(given: Any) -> Assessor:
    if isinstance(given, Assessor):
        return given
    if isinstance(given, type) or not callable(getattr(given, "assess_trial", None)):
        problem = f"expected an Assessor such as CurvefittingAssessor(), got {given!r}."
        raise ConfigError(problem, ("assessor",))
    return ForeignAssessor(given)
