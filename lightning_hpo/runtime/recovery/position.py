"""Where the training loaders are within an epoch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pytorch_lightning import Trainer

from lightning_hpo.compat import loops
from lightning_hpo.runtime.recovery.randomness import RandomState
from lightning_hpo.runtime.recovery.state import QUICK, Data, Graph, Node, capture, restore


@dataclass(frozen=True)
class EpochStart:
    """What the order of an epoch's batches depends on."""

    random_state: RandomState
    loaders: list[Node]

    @classmethod
    def read(cls, trainer: Trainer) -> EpochStart:
        return cls(RandomState.read(trainer.strategy.root_device), _capture_loaders(trainer).nodes)


def _capture_loaders(trainer: Trainer) -> Graph:
    roots = {"train_loader": Data(loops.loaders(trainer)["train"])}
    return capture(roots, QUICK, without=[trainer.lightning_module])


def _restore_themselves(trainer: Trainer) -> bool:
    return all(
        hasattr(each, "state_dict") and hasattr(each, "load_state_dict")
        for each in loops.loaders(trainer)["train"]
    )


def position_roots(trainer: Trainer) -> dict[str, Any]:
    """The state by which a position is checked."""
    roots: dict[str, Any] = {"next_batches": loops.fetched_ahead(trainer)}
    if not _restore_themselves(trainer):
        roots["batches"] = Data(loops.iterators(trainer))
    return roots


@dataclass(frozen=True)
class Position:
    start: EpochStart
    epoch: int
    fetched: int
    loader_states: list[Any] | None

    @classmethod
    def read(cls, trainer: Trainer, start: EpochStart) -> Position:
        states = None
        if _restore_themselves(trainer):
            states = [each.state_dict() for each in loops.loaders(trainer)["train"]]
        return cls(start, trainer.current_epoch, loops.count_fetched(trainer), states)

    def wind_forward(self, trainer: Trainer) -> None:
        """Call this before the rest is restored, since reading batches changes state."""
        if self.loader_states is None:
            restore(self.start.loaders, _capture_loaders(trainer))
            self.start.random_state.write(trainer.strategy.root_device)
            loops.wind_forward(trainer, self.fetched, self.epoch)

    def load_states(self, trainer: Trainer) -> None:
        """Call this after the check, since a loader may keep its state aside until it is read."""
        if self.loader_states is not None:
            for loader, state in zip(
                loops.loaders(trainer)["train"], self.loader_states, strict=True
            ):
                loader.load_state_dict(state)
            self.start.random_state.write(trainer.strategy.root_device)
            loops.iterate_from(trainer, self.fetched)
