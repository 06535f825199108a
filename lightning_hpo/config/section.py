"""A `hyperopt` section in our own keys, as it is put together from any dialect's."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lightning_hpo.config.auto.space import has_auto, is_auto
from lightning_hpo.config.files import find_file
from lightning_hpo.config.loader import load
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.space import read_space
from lightning_hpo.space.dialects.autogl import take_solver_space


@dataclass
class HyperoptSection:
    """What the dialects have found so far. `home` is the folder of the sweep file."""

    home: Path
    keys: dict[str, Any] = field(default_factory=dict)
    goals: dict[str, Any] = field(default_factory=dict)  # by who states them
    executor_options: dict[str, Any] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)  # for `execute`
    default_goal: str | None = None
    default_sampler: str | None = None

    def set(self, key: str, value: Any, spelling: str) -> None:
        if value is not None and self.keys.setdefault(key, value) != value:
            raise ConfigError(f"this sets `{key}`, which is set already. Keep one.", (spelling,))

    def set_space(self, space: Any, spelling: str) -> None:
        """A space, or the name of a file with one. NNI's own paths are relative to `home`."""
        is_foreign = spelling != "parameters"
        if isinstance(space, (str, os.PathLike)) and not is_auto(space):
            name = os.fspath(Path(space).expanduser())
            is_at_home = is_foreign and (self.home / name).is_file()
            try:
                document = load(
                    self.home / name if is_at_home else Path(find_file(name, self.home))
                )
            except ConfigError as error:
                raise ConfigError(error.problem, (spelling,)) from None
            space = document.data
            if isinstance(space, dict) and "hpo" in space:  # one of AutoGL's config files
                with under(spelling):
                    space = take_solver_space(space)
            error_in_file = _mistake_in(space)
            if error_in_file:
                raise ConfigError(document.explain(error_in_file), (spelling,))
        elif space is not None and is_foreign and (mistake := _mistake_in(space)):
            raise ConfigError(mistake.problem, (spelling, *mistake.key))
        self.set("parameters", space, spelling)


def _mistake_in(space: Any) -> ConfigError | None:
    if has_auto(space):  # it is read once that has been filled in
        return None
    try:
        read_space(space)
    except ConfigError as error:
        return ConfigError(error.problem, error.key[1:])
    return None
