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
        if entry.is_file(follow_symlinks=False) and entry.stat().st_nlink > 1:  # see `repeated`
            os.replace(shutil.copy2(entry.path, layout.part("partial")), entry.path)


def put_away(layout: Layout) -> None:
    """Take the view down."""
    if not os.path.isdir(layout.scaffold):
        return
    overlay.clean_up(layout)
    origin = next(iter(read_paths(layout.origin_list)), layout.working_directory)
    own = layout.upper if os.path.isdir(layout.upper) else layout.mirrored(origin)
    copies = layout.read_copies()
    _prune(layout, own, origin, copies)
    for path in read_paths(layout.shared_list):
        if is_within(path, origin) and origin == layout.working_directory:
            hand_over(rebased(path, origin, own), path)
    index = _index_for(layout, own)
    _write_index(os.path.join(layout.directory, _INDEX), _read_index(layout) | index)
    for name, kept in index.items():
        os.rename(os.path.join(own, name), os.path.join(layout.directory, kept))
    _prune(layout, layout.tree, layout.original(layout.tree), copies)
    if listing(layout.tree):
        outside = os.path.join(layout.directory, _OUTSIDE)
        shutil.copytree(layout.tree, outside, True, copy_function=os.replace, dirs_exist_ok=True)
    shutil.rmtree(layout.scaffold)


def current_files(layout: Layout, is_in_overlay: bool) -> dict[str, str]:
    """Where each file is now, by the name that it will have once the view is taken down."""
    found: dict[str, str] = {}
    directory = layout.directory
    for top in listing(directory):
        inside = walk(top.path) if top.path != layout.scaffold and not top.is_symlink() else ()
        found |= {rebased(e.path, directory, ""): e.path for e in (top, *inside) if e.is_file()}
    state = layout.read_state()
    if state is None:
        return found
    own = layout.upper if state.is_overlay else layout.home
    index, used, copies = _index_for(layout, own), {}, layout.read_copies()
    project = layout.working_directory
    if is_in_overlay:
        project = overlay.underneath(layout, project)
    with suppress(FileNotFoundError, KeyError):  # the trial goes on meanwhile
        for entry in walk(own):
            if not entry.is_file(follow_symlinks=False) or "__pycache__" in entry.path:
                continue
            if not _is_unchanged(entry, rebased(entry.path, own, project), copies):
                name, separator, rest = rebased(entry.path, own, "").partition(os.sep)
                found[index[name] + separator + rest], used[name] = entry.path, index[name]
    if used:
        with suppress(FileNotFoundError):
            _write_index(layout.part("index"), used)
            found[_INDEX] = layout.part("index")
    return found


def repeated(layout: Layout) -> list[str]:
    """The large files that another trial has left too. The two then share their space on disk."""
    own = (top for top in listing(layout.directory) if not _is_ours(top.name))
    entries = (e for top in own for e in (top, *(() if top.is_symlink() else walk(top.path))))
    large = (rebased(e.path, layout.directory, "") for e in entries if _size_of(e) >= LARGE_BYTES)
    return sorted(name for name in large if _is_repeated(layout, name))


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
    is_the_users_link = (original, target) in layout.project.links or (
        os.path.islink(original) and target.endswith(realpath(original))
    )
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


def _index_for(layout: Layout, own: str) -> dict[str, str]:
    names, index = {entry.name for entry in listing(own)}, {}
    for name in names:
        kept = name
        while _is_ours(kept) or os.path.lexists(os.path.join(layout.directory, kept)):
            kept = f"own-{kept}"
            while kept in names:
                kept = f"own-{kept}"
        index[name] = kept
    return index


def _write_index(path: str, index: dict[str, str]) -> None:
    if index:
        with replacing(Path(path), sync=False) as file:
            file.write(json.dumps(index).encode())


def _read_index(layout: Layout) -> dict[str, str]:
    with suppress(FileNotFoundError):
        return dict(json.loads(Path(layout.directory, _INDEX).read_bytes()))
    return {}


def _size_of(entry: os.DirEntry[str]) -> int:
    return entry.stat().st_size if entry.is_file(follow_symlinks=False) else 0


def _is_repeated(layout: Layout, name: str) -> bool:
    own = os.path.join(layout.directory, name)
    trials = glob.escape(os.path.dirname(layout.directory))
    others = sorted(set(glob.glob(os.path.join(trials, "*", glob.escape(name)))) - {own})
    for other in others[:_MOST_COMPARISONS]:
        with suppress(OSError):  # that trial may be going on
            if os.path.samefile(own, other):
                return True
            if filecmp.cmp(own, other, shallow=False):
                os.link(other, f"{own}.partial")
                os.replace(f"{own}.partial", own)
                return True
    return False
