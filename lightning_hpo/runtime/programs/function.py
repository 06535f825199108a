"""A function that takes a trial's parameters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lightning_hpo.runtime.programs.base import Program
from lightning_hpo.runtime.programs.pickled import Pickled

if TYPE_CHECKING:
    from lightning_hpo.runtime.session import Session


@dataclass(frozen=True)
class FunctionProgram(Program):
    name: str
    function: Pickled
    digest: str

    def describe(self) -> dict[str, Any]:
        return {"seed_everything": self.seed, "function": self.name, "follow_fit": self.follows_fit}

    @property
    def function_digest(self) -> str:
        return self.digest

    def prepare(self) -> None:
        self.function.prepare()

    def run(self, session: Session) -> Any:
        from pytorch_lightning import seed_everything

        function = self.function.load(session.in_caller)
        seed_everything(self.seed, verbose=False)
        return function(session.task.parameters)
