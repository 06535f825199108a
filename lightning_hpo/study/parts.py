"""Turns the names or objects that a study is given into a sampler and an assessor that agree."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lightning_hpo.assessors import Assessor, assessor_registry
from lightning_hpo.assessors.base import stated_mode
from lightning_hpo.checks import accepted_options, integer, keyword
from lightning_hpo.goal import agreed_goal
from lightning_hpo.samplers import HyperoptSampler, sampler_registry


def assemble(
    parameters: Mapping[str, Any],
    goal: str | None,
    seed: int,
    sampler: str | HyperoptSampler | None,
    assessor: str | Assessor | None,
) -> tuple[str, HyperoptSampler, Assessor | None]:
    """The direction, the sampler and the assessor, with the defaults filled in."""
    if sampler is None:
        sampler, assessor = "bayes", "halving" if assessor is None else assessor
    if isinstance(assessor, str):
        assessor = assessor_registry[keyword(assessor, assessor_registry, "assessor")]()
    stated = {
        "goal": goal,
        "the sampler": getattr(sampler, "goal", None),
        "the assessor": stated_mode(assessor),
    }
    goal = agreed_goal(stated) or "minimize"
    if isinstance(sampler, str):
        kind = sampler_registry[keyword(sampler, sampler_registry, "sampler")]
        endless: Any = {"num_samples": None} if "num_samples" in accepted_options(kind) else {}
        sampler = kind(goal, parameters, **endless)
    if sampler.seed is None:
        sampler.seed = integer(seed, "seed", least=0)
    if assessor is not None:
        assessor.optimize_mode = goal
    return goal, sampler, assessor
