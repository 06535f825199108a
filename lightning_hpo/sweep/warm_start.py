"""The trials of an earlier sweep or history, brought into a new space."""

from __future__ import annotations

import dataclasses
import itertools
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.ranking import ranked
from lightning_hpo.core.trial import Trial
from lightning_hpo.space import Category, Dimension, Space
from lightning_hpo.storage.events import SweepSettings
from lightning_hpo.storage.folder import is_sweep
from lightning_hpo.storage.history import HistoryReader
from lightning_hpo.storage.journal import read_events
from lightning_hpo.storage.state import SweepState

_KEY = ("hyperopt", "warm_start")


def earlier_trials(
    folder: Any, space: Space, metric_names: tuple[str, ...], settings: SweepSettings
) -> list[Trial]:
    """Best first. Each holds only the parameters that were known then, moved into their bounds."""
    if not isinstance(folder, (str, os.PathLike)) or not is_sweep(Path(folder).expanduser()):
        raise ConfigError(f"{folder} is not a sweep's folder or a history folder.", _KEY)
    trials: list[Trial] = []
    goal, path = settings.goal, Path(folder).expanduser()
    for name in metric_names:
        trials = trials or [trial for _, trial in HistoryReader(path, name, goal).news()]
    if SweepState.of(itertools.islice(read_events(path), 1)).settings.split != settings.split:
        for trial in trials:  # only the validation curves mean the same in both sweeps
            trial.is_scored_at_end, trial.final_score = False, None
    trials = ranked(trials)
    scored = [each for each in trials if each.can_win]
    if not scored:
        raise ConfigError(f"{folder} has no run that was to {goal} {metric_names[0]!r}.", _KEY)
    moved = [dataclasses.replace(t, parameters=_within(space, t.parameters)) for t in trials]
    if not any(each.can_win and each.parameters for each in moved):
        names = ", ".join(scored[0].parameters) or "none"
        raise ConfigError(f"its runs share no parameter with this sweep. They have: {names}.", _KEY)
    return [each for each in moved if each.parameters]


def _within(space: Space, parameters: Mapping[str, Any]) -> dict[str, Any]:
    earlier = {_bare(name): value for name, value in parameters.items()} | dict(parameters)
    keys = {name: name if name in earlier else _bare(name) for name in space.shapes}
    known = {name: earlier[key] for name, key in keys.items() if key in earlier}
    values = {name: _nearest(space.dimensions[name], v) for name, v in space.split(known).items()}
    for name in known:
        with suppress(KeyError):  # a nested choice that has changed stays as it was
            known[name] = space.shapes[name].build(values)
    return known


def _nearest(dimension: Dimension, value: Any) -> Any:
    is_number = type(value) in (int, float) and math.isfinite(value)
    if isinstance(dimension, Category) or not is_number or value in dimension:
        return value
    nearest = min(dimension.high, max(dimension.low, value))
    return nearest if nearest in dimension else dimension.decode(dimension.encode(nearest))


def _bare(name: str) -> str:
    """A script's `lr` is a callback's `model.lr`, and a config's `model.init_args.lr`."""
    return name.replace("init_args.", "").removeprefix("model.").removeprefix("data.")
