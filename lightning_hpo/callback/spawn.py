"""Brings a callback's results home from the processes that `ddp_spawn` starts.

Lightning returns no callback state from them, and runs no hook in the parent. It does return
`trainer.state`, so the results ride on that, and hand themselves over when they are unpickled.
"""

from __future__ import annotations

import os
import uuid
from typing import Any, Protocol
from weakref import WeakValueDictionary

from pytorch_lightning import Trainer


class Recipient(Protocol):
    def receive_results(self, results: dict[str, Any]) -> None: ...


_recipients: WeakValueDictionary[str, Recipient] = WeakValueDictionary()


class ReturnAddress:
    def __init__(self, recipient: Recipient) -> None:
        self._pid = os.getpid()
        self._key = uuid.uuid4().hex
        _recipients[self._key] = recipient

    def send(self, trainer: Trainer, results: dict[str, Any]) -> None:
        """Does nothing in the process that made the recipient."""
        if os.getpid() != self._pid:
            setattr(trainer.state, f"lightning_hpo_{self._key}", _Parcel(self._key, results))


class _Parcel:
    def __init__(self, key: str, results: dict[str, Any]) -> None:
        self._contents = key, results

    def __deepcopy__(self, memo: dict[int, Any]) -> _Parcel:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _deliver, self._contents


def _deliver(key: str, results: dict[str, Any]) -> None:
    if key in _recipients:
        _recipients[key].receive_results(results)
