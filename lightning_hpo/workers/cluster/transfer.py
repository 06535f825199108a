"""Keeps a copy of a folder on another machine, a few megabytes at a time.

Wherever a transfer is cut off, the copy is one that a trial can resume from: a file appears only
once it is whole, a checkpoint comes after the weights and logs that go with it, and removals last.
"""

from __future__ import annotations

import os
import re
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from lightning_hpo.storage.files import PARTIAL_SUFFIX

BATCH_BYTES = 8 * 2**20
_LOG = re.compile(r"\.(log|csv|jsonl|txt)$|tfevents")  # these grow at their end
_CHECKPOINT = re.compile(r"hpo-.*\.ckpt")
_TAIL_BYTES = 4096


class Piece(NamedTuple):
    name: str  # within the folder
    data: bytes | None  # None: the file is gone
    offset: int = 0
    is_last: bool = True
    extends: bool = False  # whether it adds to the file that the other side has
    is_executable: bool = False


class _Version(NamedTuple):
    inode: int
    time: int
    size: int
    tail: int  # a checksum of its end, which tells a log that grew from one that was rewritten


def files_in(folder: Path) -> dict[str, str]:
    paths = filter(Path.is_file, folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): str(path) for path in paths}


class Sender:
    """`listing` gives the path of each file by its name. A file may move, and is not sent again."""

    def __init__(self, listing: Callable[[], dict[str, str]]) -> None:
        self._listing = listing
        self._sent: dict[str, _Version] = {}

    def assume_sent(self) -> None:
        """The files came from the other side."""
        for name, path in self._listing().items():
            with Path(path).open("rb") as file:
                self._sent[name] = _version(file)

    def batches(self, is_in_use: bool = False) -> Iterator[list[Piece]]:
        """What has changed since the last time.

        While a trial uses the folder, its own files go only along with a new checkpoint, unless
        they are logs. None counts as gone then, since it may just be moving.
        """
        batch: list[Piece] = []
        size = 0
        for piece in self._pieces(is_in_use):
            batch.append(piece)
            size += len(piece.data or b"")
            if size >= BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _pieces(self, is_in_use: bool) -> Iterator[Piece]:
        with ExitStack() as stack:
            files, checkpoints = self._snapshot(stack)
            new = checkpoints.keys() - self._sent.keys()
            sends_all = not is_in_use or any(map(_is_to_resume_from, new))
            for name in sorted(files, key=_is_to_resume_from):
                is_due = sends_all or _LOG.search(name) or name.startswith(("hpo-", "."))
                if is_due and not name.endswith(PARTIAL_SUFFIX):
                    # It may be gone by now, or not be ours to read.
                    with (
                        suppress(FileNotFoundError, PermissionError),
                        checkpoints.get(name) or Path(files[name]).open("rb") as file,
                    ):
                        yield from self._changes(name, file)
        for name in self._sent.keys() - files.keys():
            if not is_in_use or _CHECKPOINT.fullmatch(name):
                del self._sent[name]
                yield Piece(name, None)

    def _snapshot(self, stack: ExitStack) -> tuple[dict[str, str], dict[str, BinaryIO]]:
        """Checkpoints that are held open stay readable while the trial goes on and deletes them."""
        files = self._listing()
        while True:
            names, opened = set(filter(_CHECKPOINT.fullmatch, files)), None
            with suppress(FileNotFoundError):
                paths = {name: Path(files[name]) for name in names}
                opened = {name: stack.enter_context(at.open("rb")) for name, at in paths.items()}
            # A listing that overlaps a save may have seen neither the old file nor the new.
            files = self._listing()
            if opened is not None and names == set(filter(_CHECKPOINT.fullmatch, files)):
                return files, dict(opened)

    def _changes(self, name: str, file: BinaryIO) -> Iterator[Piece]:
        before, now = self._sent.get(name), _version(file)
        if before == now:
            return
        offset = 0
        may_have_grown = before and before.inode == now.inode and before.size < now.size
        if before and may_have_grown and _LOG.search(name):
            offset = before.size if _tail(file, before.size) == before.tail else 0
        is_executable = bool(os.fstat(file.fileno()).st_mode & 0o100)
        for start in range(offset, max(now.size, 1), BATCH_BYTES):
            data = os.pread(file.fileno(), min(BATCH_BYTES, now.size - start), start)
            is_last = start + BATCH_BYTES >= now.size
            yield Piece(name, data, start, is_last, offset > 0, is_executable)
        self._sent[name] = now


def _is_to_resume_from(name: str) -> bool:
    return name.startswith("hpo-resume-")


def _version(file: BinaryIO) -> _Version:
    status = os.fstat(file.fileno())
    return _Version(status.st_ino, status.st_mtime_ns, status.st_size, _tail(file, status.st_size))


def _tail(file: BinaryIO, size: int) -> int:
    length = min(size, _TAIL_BYTES)
    return zlib.crc32(os.pread(file.fileno(), length, size - length))


class Receiver:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._is_closed = False
        self._partial: Path | None = None

    def take(self, batch: list[Piece]) -> None:
        with self._lock:
            for piece in () if self._is_closed else batch:
                self._write(piece)

    def close(self) -> None:
        """Nothing is written after this, even by another thread."""
        with self._lock, suppress(OSError):
            self._is_closed = True
            if self._partial is not None:
                self._partial.unlink()

    def _write(self, piece: Piece) -> None:
        if Path(piece.name).is_absolute() or ".." in Path(piece.name).parts:
            raise ValueError(f"{piece.name} is not within {self.folder}.")
        path = self.folder / piece.name
        if piece.data is None:
            return path.unlink(missing_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        if not piece.extends:
            self._partial = path.with_name(path.name + PARTIAL_SUFFIX)
        with (self._partial or path).open("ab" if piece.offset else "wb") as file:
            file.write(piece.data)
        if piece.is_last and self._partial is not None:
            if piece.is_executable:
                self._partial.chmod(0o700)
            self._partial.replace(path)
            self._partial = None
