"""Writing that a crash cannot leave half done."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"
_DISK_TROUBLE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)


@contextmanager
def replacing(path: Path, sync: bool = True, shared: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. `shared` has other writers too."""
    partial = path.with_name(path.name + (f".{os.getpid()}" if shared else "") + PARTIAL_SUFFIX)
    try:
        with partial.open("wb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        if partial.exists():
            partial.unlink()


def disk_trouble(error: BaseException | None, folder: Path) -> OSError | None:
    """The full or read-only disk behind an error, if that is its cause."""
    while error is not None:
        if isinstance(error, OSError):
            is_ours = str(error.filename).startswith(str(folder))
            if error.errno in _DISK_TROUBLE or (isinstance(error, PermissionError) and is_ours):
                return error
        error = error.__cause__ or error.__context__
    return None
