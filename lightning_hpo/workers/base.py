"""What the coordinator needs of workers, wherever they are. Trials are known by their ids."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime.messages import (
    Began,
    Check,
    Checked,
    Ended,
    Report,
    Task,
    Told,
    Verdict,
    Waiting,
)

Message = Began | Report | Waiting | Ended | Told
# Takes a trial's id and its message. For a `Report`, it returns the `Verdict`.
Handler = Callable[[int, Message], Verdict | None]


@dataclass(frozen=True)
class Location:
    gpus: tuple[int, ...] = ()
    node: str | None = None


class Workers(ABC):
    """A trial holds a slot from `reserve` until it sends `Waiting` or `Ended`.

    Each `start` leads to exactly one `Ended`, which comes once the trial's processes are gone and
    its files are in its folder. Faults of devices and nodes are dealt with here: a trial that
    deserves another try ends as `Outcome.DISPLACED`.
    """

    ranks: int  # processes for each trial

    @abstractmethod
    def describe(self) -> str:
        """The first lines that a sweep prints."""

    @abstractmethod
    def check(self, request: Check) -> Checked | ConfigError | Ended:
        """Look for mistakes, in a process that is then thrown away."""

    @abstractmethod
    def has_room(self) -> bool:
        """Whether a new trial could start now."""

    @abstractmethod
    def reserve(self, trial_id: int) -> Location | None:
        """A slot for a new process or, for a waiting trial, one where it waits. None: not yet."""

    @abstractmethod
    def start(self, task: Task) -> None: ...

    @abstractmethod
    def wake(self, trial_id: int) -> None: ...

    @abstractmethod
    def let_go(self, trial_id: int, save: bool) -> None:
        """Ask a waiting or a running trial to leave its process."""

    @abstractmethod
    def kill(self, trial_id: int, ended: Ended) -> None:
        """End a trial's processes at once. `ended` is what the handler then gets."""

    @abstractmethod
    def to_let_go(self, waiting: Sequence[int]) -> list[int]:
        """Those of these waiting trials, the likeliest first, for which there is no memory."""

    @abstractmethod
    def poll(self, handle: Handler, timeout: float) -> None:
        """Pass on the next message, if one comes in time."""

    @abstractmethod
    def tend(self, notify: Callable[[str], None]) -> bool:
        """Called between messages. Returns whether room may have appeared or memory run short."""

    @abstractmethod
    def close(self) -> None:
        """End all processes, and leave whatever they have saved in the trials' folders."""
