"""All the state of one rank of a training, at a safe point.

A resumed `fit` begins like a new one, so that the user's setup draws and builds what it did the
first time. Only after `on_train_start` is the saved state put over it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pytorch_lightning import Trainer

from lightning_hpo.compat import loops
from lightning_hpo.runtime.recovery.position import EpochStart, Position, position_roots
from lightning_hpo.runtime.recovery.randomness import RandomState
from lightning_hpo.runtime.recovery.roots import all_roots, data_roots
from lightning_hpo.runtime.recovery.state import (
    QUICK,
    THOROUGH,
    Graph,
    Node,
    capture,
    differences,
    restore,
)
from lightning_hpo.runtime.recovery.state.summaries import summarise_data


def read_origin(trainer: Trainer) -> dict[str, Any]:
    """A fingerprint of the data as the training starts, by which another split shows.

    Restoring the split would not do: the user's code may hold the rest of it, for a test.
    """
    graph = capture(data_roots(trainer), QUICK, without=[trainer.lightning_module])
    return summarise_data(graph) | {"the version of Python": sys.version_info[:2]}


@dataclass
class Snapshot:
    origin: dict[str, Any]
    settings: dict[str, dict[str, Any]]
    random_state: RandomState
    position: Position | None  # None between epochs
    persistent_loaders: list[str]
    nodes: list[Node]
    unreadable: list[str]

    @classmethod
    def read(cls, trainer: Trainer, origin: dict[str, Any], position: Position | None) -> Snapshot:
        graph = _capture(trainer, position)
        persistent = _persistent_loaders(trainer)
        # The workers of an epoch in progress start again with it, unless they are persistent.
        unreadable = graph.unreadable() + [f"{name}.persistent_workers" for name in persistent]
        random_state = RandomState.read(trainer.strategy.root_device)
        settings = loops.read_settings(trainer)
        return cls(origin, settings, random_state, position, persistent, graph.nodes, unreadable)

    @property
    def epoch_start(self) -> EpochStart | None:
        return None if self.position is None else self.position.start

    def differences_in(self, origin: Mapping[str, Any]) -> list[str]:
        return [name for name, value in origin.items() if self.origin.get(name, value) != value]

    def restore(self, trainer: Trainer) -> None:
        loops.rebuild_loaders(trainer, self.settings)
        for name, loader in data_roots(trainer).items():
            # Starting them draws a seed, which the saved run drew long ago.
            if name in self.persistent_loaders and not loops.has_persistent_workers(loader):
                iter(loader)
        if self.position is not None:
            self.position.wind_forward(trainer)
        roots = restore(self.nodes, _capture(trainer, self.position))
        if list(map(id, roots["optimizers"])) != list(map(id, trainer.optimizers)):
            trainer.optimizers = roots["optimizers"]
        loops.write_settings(trainer, self.settings)

    def differences(self, trainer: Trainer) -> list[str]:
        return differences(self.nodes, _capture(trainer, self.position).nodes)

    def go_on(self, trainer: Trainer) -> None:
        """Call this last of all before the next batch."""
        if self.position is not None:
            self.position.load_states(trainer)
            loops.continue_epoch(trainer)
        self.random_state.write(trainer.strategy.root_device)

    def move(self, folders: Mapping[str, str]) -> None:
        """Follow folders that have other paths on this machine."""
        nodes = self.nodes + (self.position.start.loaders if self.position else [])
        for node in nodes:
            node.reading.parts = {
                _moved(label, folders): _moved(part, folders)
                for label, part in node.reading.parts.items()
            }


def _moved(value: Any, folders: Mapping[str, str]) -> Any:
    if type(value) is tuple:
        return tuple(_moved(each, folders) for each in value)
    for before, now in folders.items():
        if type(value) is str and f"{value}{os.sep}".startswith(before + os.sep):
            return now + value.removeprefix(before)
    return value


def _capture(trainer: Trainer, position: Position | None) -> Graph:
    roots = all_roots(trainer, position_roots(trainer) if position else None)
    return capture(roots, THOROUGH)


def _persistent_loaders(trainer: Trainer) -> list[str]:
    return [
        name for name, each in data_roots(trainer).items() if loops.has_persistent_workers(each)
    ]
