"""Temporary folders that the processes of one node share, and that go when the last of them ends.

Each process holds a shared lock on the folder. A janitor waits for the exclusive one, and so cleans
up even after processes that were killed. Run as a script, this file is that janitor.
"""

from __future__ import annotations

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path


def lease(name: str) -> Path:
    """The folder of this name, which stays for as long as this process lives."""
    folder = Path(tempfile.gettempdir()).resolve() / f"lightning-hpo-{name}"
    while not _lock(folder):
        pass
    subprocess.run(
        [sys.executable, "-I", "-S", __file__, folder],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
        check=True,
    )
    return folder


def _lock(folder: Path) -> bool:
    """False if a janitor was just removing it."""
    with suppress(FileNotFoundError):
        folder.mkdir(mode=0o700, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
        if os.fstat(descriptor).st_uid != os.getuid():
            raise PermissionError(f"{folder} belongs to another user.")
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        return _is_still_there(folder, descriptor)
    return False


def _is_still_there(folder: Path, descriptor: int) -> bool:
    return os.path.samestat(os.fstat(descriptor), folder.stat())


def _remove_when_free(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    with suppress(FileNotFoundError):
        for _ in range(5):  # a worker that outlives its actor for a moment may yet add a file
            if _is_still_there(folder, descriptor):
                shutil.rmtree(folder, ignore_errors=True)
                time.sleep(0.2)


if __name__ == "__main__" and os.fork() == 0:  # as an orphan, since Ray kills an actor's children
    _remove_when_free(Path(sys.argv[1]))
