"""What the sweep and a slot on a node say to each other, besides the messages of its trials."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime.messages import (
    Check,
    Checked,
    Ended,
    LetGo,
    Task,
    Verdict,
    Waiting,
    Wake,
)
from lightning_hpo.workers.base import Location, Message
from lightning_hpo.workers.cluster.transfer import Piece

# To a slot.


@dataclass(frozen=True)
class Kill:
    ended: Ended


@dataclass(frozen=True)
class Priorities:
    """The trials that wait in the slot, the likeliest to go on first."""

    waiting: tuple[int, ...]


class ToSlot(NamedTuple):
    trial_id: int | None
    body: Check | Task | Verdict | Wake | LetGo | Kill | Priorities


# From a slot.


@dataclass(frozen=True)
class Ready:
    location: Location


@dataclass(frozen=True)
class Answer:
    checked: Checked | ConfigError | Ended


@dataclass(frozen=True)
class Crowded:
    """The waiting trials for which the slot has no memory."""

    trial_ids: tuple[int, ...]


@dataclass(frozen=True)
class Broken:
    """The slot could not start, or has failed."""

    error: str
    is_lost: bool  # or else its actor lives, and the fault is its node's
    ended: Ended  # for its trials


class FromSlot(NamedTuple):
    trial_id: int | None
    body: Message | Ready | Answer | Crowded | Broken


class Delivery(NamedTuple):
    """Pieces of a trial's files, and a message that had to wait for them."""

    trial_id: int
    pieces: list[Piece]
    message: Waiting | Ended | None = None
