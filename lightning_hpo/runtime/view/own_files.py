"""Moves a trial's own files between its view and its folder."""

from __future__ import annotations

import filecmp
import glob
import json
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from lightning_hpo.runtime.view import overlay
from lightning_hpo.runtime.view.layout import Layout
from lightning_hpo.runtime.view.paths import (
    is_within,
    link_or_copy,
    listing,
    read_paths,
    realpath,
    rebased,
    remove,
    walk,
)
from lightning_hpo.runtime.view.sharing import hand_over
from lightning_hpo.storage.files import replacing

LARGE_BYTES = 5 * 2**20
_MOST_COMPARISONS = 3
_OURS = ("output.log", "command.txt", "cli-config.yaml", "loggers.json", "folders.txt")
_OUR_PREFIXES = ("hpo-", ".view", ".outside")
_INDEX = ".view.json"  # for each name in the view, the name that it has in the trial's folder
_OUTSIDE = "outside-working-directory"


def restore(layout: Layout) -> None:
    """Bring back into the view what an earlier process of the trial wrote."""
    os.makedirs(layout.upper)
    for name, kept in _read_index(layout).items():
        with suppress(FileNotFoundError):
            os.rename(os.path.join(layout.directory, kept), os.path.join(layout.upper, name))
    remove(os.path.join(layout.directory, _INDEX))
    for entry in walk(layout.upper):
        if entry.is_file(follow_symlinks=False) and entry.stat().st_nlink > 1:  # see `_repeated`
            os.replace(shutil.copy2(entry.path, layout.part("partial")), entry.path)


def put_away(layout: Layout) -> list[str]:
    """Take the view down. Returns the large files that another trial has too."""
    if not os.path.isdir(layout.scaffold):
        return []
    overlay.clean_up(layout)
    origin = next(iter(read_paths(layout.origin_list)), layout.working_directory)
    own = layout.upper if os.path.isdir(layout.upper) else layout.mirrored(origin)
    listed = read_paths(layout.copies_list)
    copies = {layout.tree + name: int(time) for name, time in zip(listed[::2], listed[1::2])}  # noqa: B905
    _prune(layout, own, origin, copies)
    for path in read_paths(layout.shared_list):
        if is_within(path, origin) and origin == layout.working_directory:
            hand_over(rebased(path, origin, own), path)
    large = [rebased(e.path, own, "") for e in walk(own) if _size_of(e) >= LARGE_BYTES]
    _move_out(layout, own)
    _prune(layout, layout.tree, layout.original(layout.tree), copies)
    if listing(layout.tree):
        outside = os.path.join(layout.directory, _OUTSIDE)
        shutil.copytree(layout.tree, outside, True, copy_function=os.replace, dirs_exist_ok=True)
    shutil.rmtree(layout.scaffold)
    return sorted(name for name in large if _repeated(layout, name))


def empty(layout: Layout) -> None:
    """Remove all but our own files from the trial's folder."""
    for entry in listing(layout.directory):
        if entry.name == _INDEX or not _is_ours(entry.name):
            remove(entry.path)


def _is_ours(name: str) -> bool:
    return name.startswith((*_OURS, *_OUR_PREFIXES))


def _prune(layout: Layout, folder: str, origin: str, copies: dict[str, int]) -> None:
    """Remove all that the trial did not write from a folder that stands for `origin`."""
    for entry in listing(folder):
        original = os.path.join(origin, entry.name)
        if entry.is_symlink():
            if _is_scaffolding(layout, os.readlink(entry), original):
                os.unlink(entry)
        elif entry.name == "__pycache__":
            _keep_bytecode(layout, entry.path, origin)
            remove(entry.path)
        elif entry.is_dir():
            is_git = entry.name == ".git" and os.path.exists(original)  # `git status` writes
            if not os.access(entry, os.R_OK | os.W_OK | os.X_OK):
                os.chmod(entry, entry.stat().st_mode | stat.S_IRWXU)
            _prune(layout, entry.path, original, copies)
            if is_git or (not listing(entry.path, 0) and _is_known(layout, original)):
                shutil.rmtree(entry)
        elif not entry.is_file() or _is_unchanged(entry, original, copies):
            os.unlink(entry)


def _is_scaffolding(layout: Layout, target: str, original: str) -> bool:
    if target in (original, overlay.underneath(layout, original)):
        return True
    is_the_users_link = os.path.islink(original) and target.endswith(realpath(original))
    return is_the_users_link or f"{os.sep}.view{os.sep}" in target


def _is_known(layout: Layout, folder: str) -> bool:
    stored = layout.project.stored(folder)
    return not layout.is_in_project(folder) or os.path.isdir(folder) or os.path.isdir(stored or "")


def _is_unchanged(entry: os.DirEntry[str], original: str, copies: dict[str, int]) -> bool:
    """A file may have been copied for a write that never came, or be the project's by now."""
    own = entry.stat()
    if copies.get(entry.path) == own.st_mtime_ns:
        return True
    with suppress(OSError):
        theirs = os.stat(original)
        if (own.st_size, own.st_mtime_ns) == (theirs.st_size, theirs.st_mtime_ns):
            return os.path.samestat(own, theirs) or filecmp.cmp(entry, original, shallow=False)
    return False


def _keep_bytecode(layout: Layout, cache: str, origin: str) -> None:
    """Later trials find it in the copy. Python checks it against the source's time and size."""
    store = layout.project.stored(origin)
    for entry in listing(cache) if store else ():
        source = os.path.join(str(store), entry.name.partition(".")[0] + ".py")
        target = os.path.join(str(store), "__pycache__", entry.name)
        if entry.name.endswith(".pyc") and not os.path.exists(target) and os.path.exists(source):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            link_or_copy(entry.path, target)


def _move_out(layout: Layout, own: str) -> None:
    names = [entry.name for entry in listing(own)]
    index = _read_index(layout)  # there is one if an earlier attempt was cut short
    for name in names:
        kept = name
        while _is_ours(kept) or os.path.lexists(os.path.join(layout.directory, kept)):
            kept = f"own-{kept}"
            while kept in names:
                kept = f"own-{kept}"
        index[name] = kept
    if names:
        with replacing(Path(layout.directory, _INDEX), sync=False) as file:
            file.write(json.dumps(index).encode())
    for name in names:
        os.rename(os.path.join(own, name), os.path.join(layout.directory, index[name]))


def _read_index(layout: Layout) -> dict[str, str]:
    with suppress(FileNotFoundError):
        return dict(json.loads(Path(layout.directory, _INDEX).read_bytes()))
    return {}


def _size_of(entry: os.DirEntry[str]) -> int:
    return entry.stat().st_size if entry.is_file(follow_symlinks=False) else 0


def _repeated(layout: Layout, name: str) -> bool:
    """Whether another trial has left the same file. The two then share their space on disk."""
    own = os.path.join(layout.directory, name)
    trials = glob.escape(os.path.dirname(layout.directory))
    others = sorted(set(glob.glob(os.path.join(trials, "*", glob.escape(name)))) - {own})
    for other in others[:_MOST_COMPARISONS]:
        with suppress(OSError):  # that trial may be going on
            if filecmp.cmp(own, other, shallow=False):
                os.link(other, f"{own}.partial")
                os.replace(f"{own}.partial", own)
                return True
    return False
