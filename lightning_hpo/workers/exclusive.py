"""What a waiting trial would keep from the next one, which would then fail or wait for ever."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from lightning_hpo.runtime.view.paths import is_within_any

_FIRST_FREE_PORT = 32768  # systems hand out those from here on to whoever asks for any


def holds_something_exclusive(processes: Iterable[psutil.Process], private: Sequence[str]) -> bool:
    """A fixed port, such as torchrun's, or a lock on a file that is in no `private` folder."""
    for process in processes:
        with suppress(psutil.Error, OSError):
            if _listens_on_a_fixed_port(process) or _locks_a_shared_file(process, private):
                return True
    return False


def _listens_on_a_fixed_port(process: psutil.Process) -> bool:
    return any(
        each.status == psutil.CONN_LISTEN and each.laddr.port < _FIRST_FREE_PORT
        for each in process.net_connections("tcp")
    )


def _locks_a_shared_file(process: psutil.Process, private: Sequence[str]) -> bool:
    """Only Linux tells."""
    for path in Path(f"/proc/{process.pid}/fdinfo").glob("*"):
        with suppress(OSError):  # it has been closed meanwhile
            if " WRITE " in path.read_text().partition("lock:")[2]:
                locked = Path(f"/proc/{process.pid}/fd/{path.name}").readlink()
                if not is_within_any(str(locked), private):
                    return True
    return False
