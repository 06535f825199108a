"""Python's private names: what it does as it exits, and what it hands to a spawned process."""

from __future__ import annotations

import atexit
import gc
import io
import multiprocessing
import pathlib
import sys
import threading
import weakref
from contextlib import suppress
from types import ModuleType
from typing import Any


def namespaces_for(module: ModuleType) -> list[dict[str, Any]]:
    """Where to replace a function of `os` or `os.path`. Python 3.10's pathlib keeps its own."""
    if sys.version_info < (3, 11):
        return [vars(module), vars(pathlib._normal_accessor)]  # type: ignore[attr-defined]
    return [vars(module)]


def drop_finalizers() -> None:
    """For the server. torch's would take its operators apart, slowly, at each trial's end."""
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False


def run_exit_steps(is_cut_short: bool) -> None:
    """Wait for the user's threads, run their exit handlers, and write out their open files.

    Code that is cut short never gets to tell its threads and processes to end.
    """
    if is_cut_short:
        for child in multiprocessing.active_children():
            child.kill()
    else:
        threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for thing in gc.get_objects():
        if issubclass(type(thing), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
            with suppress(OSError, ValueError):
                thing.flush()


def send_to_spawned_processes(thing: object) -> None:
    """Have each process that `multiprocessing` spawns unpickle this before its own target."""
    multiprocessing.current_process()._config["lightning_hpo"] = thing  # type: ignore[attr-defined]
