"""All that differs between the kinds of trial."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from lightning_hpo.runtime.job import Scoring
from lightning_hpo.runtime.messages import Check, Checked

if TYPE_CHECKING:
    from lightning_hpo.runtime.session import Session


@dataclass(frozen=True)
class Program(ABC):
    seed: int
    follows_fit: bool  # or else only calls of `report` count
    # Whether it is a whole program, which needs a process to itself and starts any further ranks.
    owns_its_process: ClassVar[bool] = False

    @property
    def has_own_values(self) -> bool:
        """For parameters that it is not given, which it shows."""
        return False

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """As the journal keeps it. Each `Check` and `Task` brings the version that holds."""

    @abstractmethod
    def run(self, session: Session) -> Any:
        """Run the user's code, in the trial's process, and return what it returns."""

    def prepare(self) -> None:  # noqa: B027
        """Do in the server, once, what every trial would do. None of the user's code may run."""

    def check(self, request: Check, scoring: Scoring, in_caller: bool) -> Checked:
        """Raise a ConfigError for any mistake that shows without training."""
        return Checked({}, {}, "")

    def giving_parameters(self, session: Session) -> AbstractContextManager[None]:
        """Surrounds the user's code in each Python of the trial."""
        return nullcontext()

    @property
    def trainer_section(self) -> dict[str, Any]:
        """The Trainer's arguments, where they can be known ahead."""
        return {}

    @property
    def trains_in_a_child(self) -> bool:
        """Whether the trial's own process only starts another, and so needs no GPU itself."""
        return False

    @property
    def module_settings(self) -> dict[str, bytes]:
        """What the user's modules hold in the caller's process."""
        return {}

    @property
    def command_words(self) -> tuple[str, ...]:
        return ()

    @property
    def function_digest(self) -> str:
        """Of code that is in no file of the project's copy."""
        return ""
