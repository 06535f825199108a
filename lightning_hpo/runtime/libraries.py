"""Learns which installed libraries trials import, so that the server can import them just once.

The user's own modules are never imported ahead. Nor is a library that the code may have prepared
for, by setting a variable or torch's default type before it imported it.
"""

from __future__ import annotations

import importlib
import os
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from lightning_hpo.core.installed import is_users

_ALWAYS_SAFE = (*sys.stdlib_module_names, "lightning_hpo")
# Lightning's seed, and the ids of the loggers' runs, change in every trial as it sets out.
_PASSING_VARIABLES = ("PL_", "WANDB_RUN_ID", "WANDB_RESUME", "COMET_EXPERIMENT_KEY")


def _preparations() -> tuple[Any, ...]:
    import torch

    variables = {
        name: v for name, v in os.environ.items() if not name.startswith(_PASSING_VARIABLES)
    }
    return variables, torch.get_default_dtype()


class ImportLog:
    """An import hook that finds nothing, and only takes notes."""

    def __init__(self) -> None:
        self._untouched = _preparations()
        self._prepared_for: set[str] = set()
        self._names: list[str] = []
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if "." not in name and name not in _ALWAYS_SAFE and _preparations() != self._untouched:
            self._prepared_for.add(name)
        if name.partition(".")[0] not in self._prepared_for:
            self._names.append(name)

    def close(self) -> tuple[str, ...]:
        """The libraries that were imported, in order."""
        with suppress(ValueError):
            sys.meta_path.remove(self)
        modules = {name: sys.modules.get(name) for name in self._names}
        return tuple(
            name
            for name, module in modules.items()
            if getattr(module, "__file__", None) and module and not is_users(module)
        )


def import_ahead(names: Iterable[str]) -> bool:
    """Returns whether a fork of this process still computes what a fresh process would."""
    from lightning_hpo.runtime.accelerators import is_fork_unsafe
    from lightning_hpo.runtime.random_state import random_state

    known, state = set(sys.modules), random_state()
    # A library that parses the arguments exits, and so is not kept.
    arguments, sys.argv = sys.argv, ["", "--help"]
    for name in names:
        with suppress(Exception, SystemExit):  # the trial will meet any real error, and show it
            importlib.import_module(name)
    sys.argv = arguments
    new = [module for name, module in list(sys.modules.items()) if name not in known and module]
    is_untouched = random_state() == state and threading.active_count() == 1
    return is_untouched and not any(map(is_users, new)) and not is_fork_unsafe()
