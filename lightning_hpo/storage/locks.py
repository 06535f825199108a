"""Locks that a killed process does not leave behind, on file systems with and without `flock`."""

from __future__ import annotations

import errno
import math
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

LEASE_SECONDS = 30.0
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # as on Lustre and some NFS mounts


@contextmanager
def locked(path: Path, timeout: float = math.inf) -> Iterator[None]:
    """Hold the lock, or raise TimeoutError.

    Without `flock` it is a lease, which a thread renews. One that has not been renewed for
    `LEASE_SECONDS` is taken over, so the wait may be that much longer than `timeout`.
    """
    from filelock import FileLock, SoftFileLease  # slow to import, and `status` does without

    hold: AbstractContextManager[object]
    try:
        hold = FileLock(path, fallback_to_soft=False).acquire(timeout)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        lease = SoftFileLease(_lease_file(path), lease_duration=LEASE_SECONDS)
        hold = lease.acquire(timeout + LEASE_SECONDS)
    with hold:
        yield


def is_locked(path: Path) -> bool:
    """Only reads. It shares the lock for an instant, which `locked` waits out."""
    try:
        return time.time() - _lease_file(path).stat().st_mtime < LEASE_SECONDS
    except OSError:
        pass
    try:
        with path.open("rb") as file:
            if sys.platform == "win32":
                file.read(1)
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError as error:
        return sys.platform == "win32" and isinstance(error, PermissionError)
    return False


def _lease_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.lease")
