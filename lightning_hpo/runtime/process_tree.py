"""Ending a process together with all that it started."""

from __future__ import annotations

import os
import signal
from contextlib import suppress

import psutil


def kill_tree(pid: int) -> None:
    """On POSIX, each process that we launch leads a group, which holds its orphans too."""
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
    if hasattr(os, "killpg"):
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    with suppress(psutil.Error):
        psutil.Process(pid).kill()


def kill_wrappers(pid: int) -> None:
    """Kill the descendants of this process that lie above `pid`, such as a shell script."""
    ours = psutil.Process().children(recursive=True)
    with suppress(psutil.Error):
        for wrapper in reversed(psutil.Process(pid).parents()):
            if wrapper in ours:
                wrapper.kill()
