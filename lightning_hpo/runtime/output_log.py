"""Sends all that a trial's process prints to its file, and keeps a flood off the disk."""

from __future__ import annotations

import faulthandler
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

_MOST_BYTES = 20 * 2**20
_BYTES_KEPT = 2**20  # from each end
_SECONDS_BETWEEN_LOOKS = 0.2


def silence() -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    os.close(nowhere)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    faulthandler.enable()


class OutputLog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._trimming = threading.Lock()
        with suppress(OSError), path.open("ab") as file:  # a full disk shows when saving
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        threading.Thread(target=self._watch, daemon=True).start()

    def finish(self, error: str | None) -> None:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            print(error or "", end="", file=sys.stderr, flush=True)
        self._trim()

    def _watch(self) -> None:
        while True:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            self._trim()

    def _trim(self) -> None:
        with self._trimming, suppress(OSError):
            if self._path.stat().st_size > _MOST_BYTES:
                with self._path.open("a+b") as file:
                    file.seek(-_BYTES_KEPT, os.SEEK_END)
                    tail = file.read(_BYTES_KEPT)
                    file.truncate(_BYTES_KEPT)
                    file.write(b"\n[... too much output; some is left out ...]\n" + tail)
