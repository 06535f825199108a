"""Keeps the variables that choose a trial's GPUs as the sweep set them. It imports no torch."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

_NO_DEVICES = ("", "-1")
PINNED_VARIABLE = "LIGHTNING_HPO_DEVICES"  # for the Pythons that a trial's shell script starts
_until_exit = ExitStack()
early_notices: list[str] = []  # from before this process joined its trial


def pin_from_the_start() -> None:
    """In a Python under a shell script, before any of the user's code."""
    if PINNED_VARIABLE in os.environ:
        variables = json.loads(os.environ[PINNED_VARIABLE])
        _until_exit.enter_context(pinned(variables, early_notices.append))


@contextmanager
def pinned(variables: Mapping[str, str], notify: Callable[[str], None]) -> Iterator[None]:
    """Set these variables, and turn each later change to them back into the same value.

    Code may still hide all GPUs, since it then means to run on the CPU.
    """
    ordinary = type(os.environ)

    class PinnedEnvironment(ordinary):  # type: ignore[misc, valid-type]
        def __setitem__(self, name: str, value: str) -> None:
            if name in variables and value not in (variables[name], *_NO_DEVICES):
                notify(
                    f"The trial's code sets {name}, which is ignored: the sweep gives each trial "
                    "its GPUs. Choose among them with `gpus`."
                )
                value = variables[name]
            super().__setitem__(name, value)

        def __delitem__(self, name: str) -> None:
            if name in variables:
                super().__setitem__(name, variables[name])
            else:
                super().__delitem__(name)

        def clear(self) -> None:  # the inherited one would go on until nothing is left
            for name in list(self):
                del self[name]

    if PINNED_VARIABLE not in os.environ:
        os.environ.update(variables)
        os.environ[PINNED_VARIABLE] = json.dumps(variables)
    # The class is changed, not the object, which `from os import environ` may have taken.
    os.environ.__class__ = PinnedEnvironment
    for name, value in variables.items():  # a shell script may have changed them
        os.environ[name] = os.environ.get(name, value)
    try:
        yield
    finally:
        os.environ.__class__ = ordinary
