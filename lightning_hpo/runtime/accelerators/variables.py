"""Keeps the variables that choose a trial's GPUs as the sweep set them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

_NO_DEVICES = ("", "-1")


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

    os.environ.update(variables)
    # The class is changed, not the object, which `from os import environ` may have taken.
    os.environ.__class__ = PinnedEnvironment
    try:
        yield
    finally:
        os.environ.__class__ = ordinary
