"""Small questions about absolute, normalised paths."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress

realpath = os.path.realpath  # bound here, since a view of links replaces it


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def is_within_any(path: str, folders: Iterable[str]) -> bool:
    return any(is_within(path, folder) for folder in folders)


def rebased(path: str, old: str, new: str) -> str:
    """The place under `new` that `path` has under `old`."""
    rest = path[len(old) :].lstrip(os.sep)
    return os.path.join(new, rest) if rest else new


def ancestors(path: str) -> list[str]:
    """From the root of the file system down to the parent."""
    parent = os.path.dirname(path)
    return [] if parent == path else [*ancestors(parent), parent]


def listing(folder: str, most: int | None = None) -> list[os.DirEntry[str]]:
    """What can be read of a folder. With `most`, one entry too many shows that there are more."""
    entries = []
    with suppress(OSError), os.scandir(folder) as found:
        for entry in found:
            entries.append(entry)
            if most is not None and len(entries) > most:
                break
    return entries


def walk(folder: str) -> Iterator[os.DirEntry[str]]:
    """Everything in a folder, without following links. A folder comes after its contents."""
    for entry in listing(folder):
        if entry.is_dir(follow_symlinks=False):
            yield from walk(entry.path)
        yield entry


def remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def link_or_copy(source: str, target: str) -> None:
    """Give a file a second name, unless that is taken. A copy appears only when it is whole."""
    try:
        os.link(source, target)
    except FileExistsError:
        pass
    except OSError:  # another file system, or one without hard links
        partial = f"{target}.{os.getpid()}.partial"
        shutil.copy2(source, partial)
        if os.path.lexists(target):
            os.unlink(partial)
        else:
            os.rename(partial, target)


def append_paths(list_file: str, paths: Iterable[str]) -> None:
    with open(list_file, "ab") as file:
        file.write(b"".join(os.fsencode(path) + b"\0" for path in paths))


def read_paths(list_file: str) -> list[str]:
    with suppress(FileNotFoundError), open(list_file, "rb") as file:
        return [os.fsdecode(path) for path in file.read().split(b"\0")[:-1]]
    return []


def is_scratch(real: str) -> bool:
    """Whether libraries keep devices, temporary files or caches there, and users no results."""
    home = realpath(os.path.expanduser("~"))
    folders = ("/dev", "/proc", realpath(tempfile.gettempdir()))
    return is_within_any(real, folders) or real.startswith(os.path.join(home, "."))
