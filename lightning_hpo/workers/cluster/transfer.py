"""Keeps a copy of a trial's files on another machine, a few megabytes at a time.

Wherever a transfer is cut off, the copy is one that the trial can resume from: a file appears only
once it is whole, a checkpoint comes after the weights and logs that go with it, and removals last.
"""

from __future__ import annotations

import os
import re
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from lightning_hpo.runtime.messages import Train
from lightning_hpo.storage.checkpoints import TrialFiles
from lightning_hpo.storage.files import PARTIAL_SUFFIX

BATCH_BYTES = 8 * 2**20
_GROWS_AT_ITS_END = re.compile(r"\.(log|csv|jsonl|txt)$|tfevents")
_TAIL_BYTES = 4096

Name = tuple[str, str]  # the name of a root folder, and a path within it


@dataclass(frozen=True)
class Roots:
    """Where one machine has a trial's files."""

    directory: Path
    # A `dirpath` or `save_dir` that the user set gets a subfolder, which is named from this one.
    working_directory: Path | None = None
    subfolder: str = ""
    only: str | None = None  # the one file of `directory` that counts

    @classmethod
    def of(cls, task: Train, working_directory: Path | None) -> Roots:
        return cls(task.directory, working_directory, f"{task.sweep_id}/{task.trial_id}")

    def folders(self) -> list[Path]:
        if self.working_directory is None:
            return [self.directory]
        base = self.working_directory.resolve()
        listed = (
            base / each
            for each in TrialFiles(self.directory).other_folders()
            if f"/{self.subfolder}/" in f"{each}/"
        )
        # What lies behind a link is this machine's own, and may be the other's too.
        own = (each for each in listed if os.path.realpath(each) == os.path.normpath(each))
        return [self.directory, *(self.working_directory / each.relative_to(base) for each in own)]

    def files(self) -> dict[Name, Path]:
        if self.only is not None:
            return {("trial", self.only): self.directory / self.only}
        found = {}
        for folder in self.folders():
            kind = "trial" if folder is self.directory else "working"
            for parent, _, names in os.walk(folder):
                for path in (Path(parent, name) for name in names):
                    if not path.name.endswith(PARTIAL_SUFFIX) and path.is_file():
                        found[kind, path.relative_to(self._root(kind)).as_posix()] = path
        return found

    def path(self, name: Name) -> Path:
        kind, relative = name
        _, is_own, below = relative.rpartition(f"/{self.subfolder}/")
        if (
            Path(relative).is_absolute()
            or ".." in Path(below if is_own and kind != "trial" else relative).parts
        ):
            raise ValueError(f"{relative} is not within a trial's folders.")
        return self._root(kind) / relative

    def _root(self, kind: str) -> Path:
        root = self.directory if kind == "trial" else self.working_directory
        assert root is not None
        return root


class Piece(NamedTuple):
    name: Name
    data: bytes | None  # None: the file is gone
    offset: int = 0
    is_last: bool = True
    extends: bool = False  # whether it adds to the file that the other side has


def is_full(batch: list[Piece]) -> bool:
    """Only the last of a `Sender`'s batches is not."""
    return sum(len(piece.data or b"") for piece in batch) >= BATCH_BYTES


class _Version(NamedTuple):
    identity: tuple[int, int, int]  # inode, time of change and size
    tail: int  # a checksum of its end, which tells a log that grew from one that was rewritten


class Sender:
    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self._sent: dict[Name, _Version] = {}

    def assume_sent(self) -> None:
        """The files came from the other side."""
        for name, path in self._roots.files().items():
            with path.open("rb") as file:
                self._sent[name] = _version(file)

    def batches(self) -> Iterator[list[Piece]]:
        """All that has changed since the last time."""
        batch = []
        for piece in self._pieces():
            batch.append(piece)
            if is_full(batch):
                yield batch
                batch = []
        if batch:
            yield batch

    def _pieces(self) -> Iterator[Piece]:
        with ExitStack() as stack:
            files, checkpoints = self._snapshot(stack)
            for name in sorted(files, key=lambda name: name[1].startswith("hpo-resume-")):
                # It may be gone by now, or not be ours to read.
                with (
                    suppress(FileNotFoundError, PermissionError),
                    checkpoints.get(name) or files[name].open("rb") as file,
                ):
                    yield from self._changes(name, file)
        for name in self._sent.keys() - files.keys():
            del self._sent[name]
            yield Piece(name, None)

    def _snapshot(self, stack: ExitStack) -> tuple[dict[Name, Path], dict[Name, BinaryIO]]:
        """Checkpoints that are held open stay readable while the trial goes on and deletes them."""
        while True:
            files = self._roots.files()
            with suppress(FileNotFoundError):
                ours = {name: path for name, path in files.items() if name[1].startswith("hpo-")}
                opened = {name: stack.enter_context(p.open("rb")) for name, p in ours.items()}
                # A listing that overlaps a save may have seen neither the old file nor the new.
                if self._roots.only or {*ours.values()} >= _checkpoints(self._roots.directory):
                    return files, dict(opened)

    def _changes(self, name: Name, file: BinaryIO) -> Iterator[Piece]:
        before, now = self._sent.get(name), _version(file)
        if before == now:
            return
        offset, size = 0, now.identity[2]
        if before and _GROWS_AT_ITS_END.search(name[1]):
            inode, _, old_size = before.identity
            if inode == now.identity[0] and old_size < size:
                offset = old_size if _tail(file, old_size) == before.tail else 0
        extends = offset > 0
        for start in range(offset, max(size, 1), BATCH_BYTES):
            data = os.pread(file.fileno(), min(BATCH_BYTES, size - start), start)
            yield Piece(name, data, start, start + BATCH_BYTES >= size, extends)
        self._sent[name] = now


def _checkpoints(directory: Path) -> set[Path]:
    return set(filter(Path.is_file, directory.glob("hpo-*.ckpt")))


def _version(file: BinaryIO) -> _Version:
    status = os.fstat(file.fileno())
    identity = (status.st_ino, status.st_mtime_ns, status.st_size)
    return _Version(identity, _tail(file, status.st_size))


def _tail(file: BinaryIO, size: int) -> int:
    length = min(size, _TAIL_BYTES)
    return zlib.crc32(os.pread(file.fileno(), length, size - length))


class Receiver:
    def __init__(self, roots: Roots) -> None:
        self._roots = roots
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
        path = self._roots.path(piece.name)
        if piece.data is None:
            return path.unlink(missing_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        if not piece.extends:
            self._partial = path.with_name(path.name + PARTIAL_SUFFIX)
        with (self._partial or path).open("ab" if piece.offset else "wb") as file:
            file.write(piece.data)
        if piece.is_last and self._partial is not None:
            self._partial.replace(path)
            self._partial = None
