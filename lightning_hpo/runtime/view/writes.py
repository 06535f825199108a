"""Tells a listener what Python is about to do to the file system."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any


class Access(Enum):
    REPLACE = auto()  # a file is written from its start
    MODIFY = auto()  # its content or its attributes are changed
    SET_NAME = auto()  # a name is removed, or given to something else
    MAKE_FOLDER = auto()
    MOVE = auto()
    REMOVE_TREE = auto()
    WALK = auto()


Listener = Callable[[str, Access], None]

# For each audit event, the arguments that are paths, those that are their `dir_fd`, and their use.
_EVENTS: dict[str, tuple[tuple[int, int | None, Access], ...]] = {
    "open": ((0, None, Access.MODIFY),),
    "os.truncate": ((0, None, Access.MODIFY),),
    "os.chmod": ((0, 2, Access.MODIFY),),
    "os.chown": ((0, 3, Access.MODIFY),),
    "os.utime": ((0, 3, Access.MODIFY),),
    "os.setxattr": ((0, None, Access.MODIFY),),
    "sqlite3.connect": ((0, None, Access.MODIFY),),
    "os.mkdir": ((0, 2, Access.MAKE_FOLDER),),
    "os.remove": ((0, 1, Access.SET_NAME),),
    "os.symlink": ((1, 2, Access.SET_NAME),),
    "os.link": ((0, 2, Access.MODIFY), (1, 3, Access.SET_NAME)),
    "os.rename": ((0, 2, Access.MOVE), (1, 3, Access.SET_NAME)),
    "os.rmdir": ((0, 1, Access.REMOVE_TREE),),
    "shutil.rmtree": ((0, None, Access.REMOVE_TREE),),
    "os.walk": ((0, None, Access.WALK),),
    "os.fwalk": ((0, None, Access.WALK),),
    "pathlib.Path.rglob": ((0, None, Access.WALK),),
    "pathlib.Path.glob": ((0, None, Access.WALK),),
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_listener: Listener | None = None
_is_hooked = False  # an audit hook cannot be taken out again
_thread = threading.local()


@contextmanager
def reported_to(listener: Listener) -> Iterator[None]:
    global _listener, _is_hooked
    if not _is_hooked:
        sys.addaudithook(_audit)
        _is_hooked = True
    earlier, _listener = _listener, listener
    try:
        yield
    finally:
        _listener = earlier


@contextmanager
def unreported() -> Iterator[None]:
    """For our own work on the view."""
    earlier, _thread.is_ours = getattr(_thread, "is_ours", False), True
    try:
        yield
    finally:
        _thread.is_ours = earlier


def announce(path: Any, access: Access) -> None:
    """Report an access. `path` may also be a descriptor or an open file, which need nothing."""
    is_a_name = isinstance(path, (str, bytes, os.PathLike))
    if _listener is not None and is_a_name and not getattr(_thread, "is_ours", False):
        with unreported():
            _listener(os.fsdecode(path), access)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _listener is None or event not in _EVENTS:
        return
    if event == "open":
        if arguments[2] & _WRITING:
            announce(arguments[0], Access.REPLACE if arguments[2] & os.O_TRUNC else Access.MODIFY)
    elif event == "pathlib.Path.glob":
        start, stars, _ = str(arguments[1]).partition("**")
        if stars:
            announce(os.path.join(arguments[0], os.path.dirname(start.split("*")[0])), Access.WALK)
    else:
        for path, folder, access in _EVENTS[event]:
            if folder is None or arguments[folder] in (None, -1):  # `rmtree` has spoken for others
                announce(arguments[path], access)
