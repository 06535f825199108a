"""Errors that are meant for people, and shown without a traceback."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class ConfigError(ValueError):
    """A mistake in what the user asked for.

    Args:
        problem: What is wrong, as a sentence.
        key: The path to the mistake in their config, such as `("hyperopt", "budget")`.
    """

    def __init__(self, problem: str, key: tuple[str, ...] = ()) -> None:
        super().__init__(problem, key)
        self.problem = problem
        self.key = key

    def __str__(self) -> str:
        return f"{'.'.join(self.key)}: {self.problem}" if self.key else self.problem


class FatalConfigError(ConfigError):
    """One that ends the sweep when a trial meets it, even though other trials have worked."""


class SweepError(RuntimeError):
    """A sweep cannot go on."""


@contextmanager
def under(*key: str) -> Iterator[None]:
    """Place any ConfigError raised inside under this key."""
    try:
        yield
    except ConfigError as error:
        raise type(error)(error.problem, (*key, *error.key)) from None


class SweepInterrupted(KeyboardInterrupt):
    """A signal ended the sweep. Its results so far are written, and it can be resumed."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number

    def __str__(self) -> str:
        return "The sweep was interrupted. Pass resume=True to go on with it."
