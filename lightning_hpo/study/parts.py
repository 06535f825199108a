"""Turns the names or objects that a study is given into a sampler and an assessor that agree."""

from __future__ import annotations

import copy
from typing import Any

from lightning_hpo.assessors import Assessor, assessor_registry
from lightning_hpo.assessors.base import stated_mode
from lightning_hpo.assessors.foreign import as_assessor
from lightning_hpo.core.checks import accepted_options, integer, keyword
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.goal import agreed_goals, parse_goals
from lightning_hpo.samplers import HyperoptSampler, sampler_registry
from lightning_hpo.samplers.base import Goal
from lightning_hpo.samplers.optuna import wrap_optuna
from lightning_hpo.space import Parameters

_UNUSED = "_before_first_study"  # an attribute that we give to an assessor


def assemble(
    parameters: Parameters,
    goal: Goal | None,
    seed: int,
    sampler: Any,
    assessor: str | Assessor | None,
) -> tuple[tuple[str, ...], HyperoptSampler, Assessor | None]:
    """The directions, the sampler and the assessor, with the defaults filled in."""
    if sampler is None:
        sampler = "mocmaes" if goal is not None and len(parse_goals(goal)) > 1 else "bayes"
        assessor = "halving" if assessor is None else assessor
    if isinstance(assessor, str):
        assessor = assessor_registry[keyword(assessor, assessor_registry, "assessor")]()
    elif assessor is not None:
        as_assessor(assessor)  # refuses what is none
        assessor = as_assessor(_unused(assessor))
    goals = goals_of(goal, sampler, assessor) or ("minimize",)
    stated = goals if goals[1:] else goals[0]
    if isinstance(sampler, str):
        kind = sampler_registry[keyword(sampler, sampler_registry, "sampler")]
        endless: Any = {"num_samples": None} if can_be_endless(kind) else {}
        sampler = kind(stated, parameters, **endless)
    sampler = wrap_optuna(sampler, stated, parameters)
    if getattr(sampler, "seed", None) is None:
        sampler.seed = integer(seed, "seed", least=0)
    if assessor is not None:
        assessor.optimize_mode = goals[0]
    return goals, sampler, assessor


def _unused(assessor: Any) -> Any:
    """The assessor itself for its first study, and for any other a copy of how it was before."""
    attributes = getattr(assessor, "__dict__", {})
    if _UNUSED not in attributes:
        try:
            attributes[_UNUSED] = copy.deepcopy(assessor)
        except Exception:  # it may hold a lock or a file, which is no fault until it is reused
            attributes[_UNUSED] = None
        return assessor
    if attributes[_UNUSED] is None:
        problem = "it holds another study's record and cannot be copied. Make a new one."
        raise ConfigError(problem, ("assessor",))
    return copy.deepcopy(attributes[_UNUSED])


def never_finishes(sampler: Any) -> bool:
    """Whether only a limit can end a sweep with this sampler. None is the default search."""
    if sampler is None or getattr(sampler, "num_samples", 0) is None:
        return True
    if not isinstance(sampler, HyperoptSampler):
        return False
    # A `finished` that refers to nothing, such as `return False`, cannot change its answer.
    code = getattr(sampler.finished, "__code__", None)
    return code is not None and not (code.co_names or code.co_freevars or sampler.finished())


def can_be_endless(kind: Any) -> bool:
    """A user's own class may have a `num_samples` that does not take None."""
    is_ours = kind.__init__.__module__.startswith("lightning_hpo.")
    return is_ours and "num_samples" in accepted_options(kind)


def goals_of(goal: Goal | None, sampler: Any, assessor: Any) -> tuple[str, ...]:
    """The directions that any of them states; none if none does. A mere name states nothing."""
    # A user's subclass may never have called its base's constructor.
    has_goal = isinstance(sampler, HyperoptSampler) and hasattr(sampler, "goal")
    own = (sampler.goal, *sampler.other_goals) if has_goal else None
    as_given = getattr(assessor, _UNUSED, None) or assessor
    mode = None if isinstance(assessor, str) else stated_mode(as_given)
    return agreed_goals({"goal": goal, "the sampler": own}, {"the assessor": mode})
