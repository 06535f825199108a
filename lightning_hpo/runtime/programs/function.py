"""A function that takes a trial's parameters."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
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
    argv: tuple[str, ...] = field(default_factory=lambda: tuple(sys.argv))  # the caller's

    def describe(self) -> dict[str, Any]:
        return {"seed_everything": self.seed, "function": self.name, "follow_fit": self.follows_fit}

    @property
    def function_digest(self) -> str:
        return self.digest

    @property
    def module_settings(self) -> dict[str, bytes]:
        return self.function.plain_settings

    def prepare(self) -> None:
        self.function.prepare()

    def run(self, session: Session) -> Any:
        from pytorch_lightning import seed_everything

        if not session.in_caller:
            sys.argv = list(self.argv)
        with self.function.loaded(
            session.in_caller, session.view.tree, session.task.module_settings
        ) as function:
            seed_everything(self.seed, verbose=False)
            return function(session.task.parameters)
