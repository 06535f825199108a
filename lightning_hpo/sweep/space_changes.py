"""Going on after a change of the space or of its constraints, on a resume or in a running sweep."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.plain import plain
from lightning_hpo.core.ranking import ranked
from lightning_hpo.core.text import counted, describe_value
from lightning_hpo.core.trial import Trial
from lightning_hpo.space import Category, Dimension, Space, space_or_empty
from lightning_hpo.space.dimensions import same_value
from lightning_hpo.storage.events import SpaceChanged
from lightning_hpo.storage.state import SweepState
from lightning_hpo.study.changes import first_looks, left_outside
from lightning_hpo.sweep.spec import SweepSpec


def with_own_changes(spec: SweepSpec, state: SweepState) -> SweepSpec:
    """A range that the sweep has widened stays so, until the user states another in its place."""
    stated = spec.settings.parameters
    if not state.stated_ranges or not isinstance(stated, dict):
        return spec
    parameters = dict(stated)
    for name, before in state.stated_ranges.items():
        if same_value(stated.get(name), before):
            parameters[name] = state.space[name]
    settings = dataclasses.replace(spec.settings, parameters=parameters)
    space = space_or_empty(parameters)
    return dataclasses.replace(spec, settings=settings, parameters=parameters, space=space)


def change_to(
    parameters: Any, spec: SweepSpec, state: SweepState, own_values: Mapping[str, Any]
) -> SpaceChanged | None:
    """What becomes of the trials in this space; None if nothing does.

    Args:
        parameters: The space, as plain data.
        spec: The sweep, with its present constraints.
        state: The journal, which does not have the change yet.
        own_values: What the user's code has taken for the parameters that it was not given.
    """
    old, new = space_or_empty(state.space), space_or_empty(parameters)
    is_same = same_value(state.space, parameters)
    if not (is_same or (len(old) and len(new))):
        raise _refusal("a space that only your sampler can read cannot change on a resume")
    for name in old.shapes.keys() - new.shapes.keys():
        raise _refusal(f"{name} was tuned before. To hold it still, give it one value", name)
    values = {
        name: _earlier_value(name, spec, state, own_values)
        for name in new.shapes
        if name not in old.shapes and any(trial.values for trial in state.trials)
    }
    trials = [dataclasses.replace(t, parameters=values | t.parameters) for t in state.trials]
    earlier = [space_or_empty(each) for each in state.spaces]
    excluded = left_outside(trials, new, earlier, spec.constraints)
    if is_same and excluded == [trial.id for trial in trials if trial.is_excluded]:
        return None
    best = _best_left(trials, excluded)
    follows_a_model = spec.sampler is None or spec.sampler.takes_a_guide
    looks = first_looks(best.parameters, old, new, spec.constraints) if best else []
    return SpaceChanged(
        time=state.seconds,
        parameters=parameters,
        changes=list(_differences(old, new, values)),
        values=values,
        excluded=excluded,
        planned=plain(looks) if follows_a_model else [],
    )


def describe_change(change: SpaceChanged) -> str:
    lines = ["The space has changed:" if change.changes else "The constraints have changed."]
    lines += [f"  {each}" for each in change.changes]
    if change.excluded:
        count = counted(len(change.excluded), "trial")
        lines.append(f"{count} now outside it will inform the search, but cannot win.")
    return "\n".join(lines)


def option_named(name: str, options: Mapping[str, Any]) -> str | None:
    """A script's own spelling of a parameter."""

    def plainly(text: str) -> str:
        return text.lstrip("+").replace("-", "_").replace("init_args.", "")

    alike = (each for each in options if plainly(each) == plainly(name))
    return name if name in options else next(alike, None)


def _earlier_value(
    name: str, spec: SweepSpec, state: SweepState, own_values: Mapping[str, Any]
) -> Any:
    for known in (spec.earlier_values, own_values, state.script_options):
        key = option_named(name, known)
        if key is not None:
            return known[key]
    advice = f"State it as `earlier_values: {{{name}: ...}}`"
    raise _refusal(f"the earlier trials' value of it is not known. {advice}", name)


def _refusal(problem: str, *name: str) -> ConfigError:
    advice = "or start a new sweep with this one as its `warm_start`."
    return ConfigError(f"{problem}, {advice}", ("hyperopt", "parameters", *name))


def _best_left(trials: list[Trial], excluded: list[int]) -> Trial | None:
    """Or else the best of all, which is then moved into the space."""
    gone = set(excluded)
    order = ranked([dataclasses.replace(t, is_excluded=t.id in gone) for t in trials if t.values])
    return next(iter(order), None)


def _differences(old: Space, new: Space, values: Mapping[str, Any]) -> Iterator[str]:
    for name, dimension in new.dimensions.items():
        before = old.dimensions.get(name)
        if before is None:
            had = f", and was {describe_value(values[name])} so far" if name in values else ""
            yield f"{name}: is new, with {_describe(dimension)}{had}"
        elif _describe(before) != _describe(dimension):
            yield f"{name}: was {_describe(before)}, is now {_describe(dimension)}"
        elif before != dimension:
            yield f"{name}: has another scale, step or weights"


def _describe(dimension: Dimension) -> str:
    if isinstance(dimension, Category):
        return f"[{', '.join(map(describe_value, dimension.values))}]"
    return f"{dimension.low:g} to {dimension.high:g}"
