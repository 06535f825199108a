"""Keeps trials from running the host out of memory: first the waiting ones, then the largest."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from lightning_hpo.workers.hardware import Host

# Shares of the host's memory.
_MOST_FOR_WAITING = 0.25
_RESERVE = 0.1  # beyond what the running trials may yet need
_LEAST_FREE = 0.03  # below this the machine starts to thrash, and the kernel kills at random
# Each holds a socket and some threads, and the search seldom returns to any beyond the first few.
_MOST_WAITING = 64


class MemoryGuard:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._waiting_mb: dict[int, float] = {}
        self._largest_mb = 0.0

    def add_waiting(self, trial_id: int, size_mb: float) -> None:
        self._waiting_mb[trial_id] = size_mb
        self._largest_mb = max(self._largest_mb, size_mb)

    def remove(self, trial_id: int) -> None:
        self._waiting_mb.pop(trial_id, None)

    def to_let_go(self, waiting: Sequence[int], running: int) -> list[int]:
        """The unlikeliest, until a trial like the largest so far would fit in each slot anew."""
        host = self._host
        held_mb = sum(self._waiting_mb.get(trial_id, 0.0) for trial_id in waiting)
        reserve_mb = _RESERVE * host.total_mb + self._largest_mb * max(running, 1)
        room_mb = min(_MOST_FOR_WAITING * host.total_mb, held_mb + host.available_mb() - reserve_mb)
        for count, trial_id in enumerate(waiting):
            room_mb -= self._waiting_mb.get(trial_id, 0.0)
            if room_mb < 0 or count == _MOST_WAITING:
                return list(waiting[count:])
        return []

    @property
    def is_about_to_run_out(self) -> bool:
        return self._host.available_mb() < _LEAST_FREE * self._host.total_mb

    def victim(
        self, sizes_mb: Mapping[int, float], is_waiting: Callable[[int], bool]
    ) -> tuple[int, bool] | None:
        """The trial to kill at once, and whether it is to blame. None if others are."""
        waiting = list(filter(is_waiting, sizes_mb))
        if waiting:
            return max(waiting, key=sizes_mb.__getitem__), False
        largest, *others = sorted(sizes_mb, key=sizes_mb.__getitem__, reverse=True)
        if sizes_mb[largest] < _LEAST_FREE * self._host.total_mb:
            return None
        return largest, sizes_mb[largest] > 2 * max(map(sizes_mb.__getitem__, others), default=0)
