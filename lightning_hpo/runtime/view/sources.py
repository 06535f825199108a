"""Tells the user's source and config files from their data, results, environments and secrets."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections import deque
from collections.abc import Collection
from enum import Enum, auto

from lightning_hpo.core.installed import LIBRARY_FOLDERS
from lightning_hpo.runtime.view.paths import is_within, is_within_any, listing, realpath
from lightning_hpo.storage.journal import JOURNAL

OUR_PACKAGE = realpath(os.path.join(__file__, "..", "..", ".."))
LIBRARIES = (*map(realpath, LIBRARY_FOLDERS), OUR_PACKAGE)

MOST_FILES, MOST_BYTES, _MOST_ENTRIES_SEEN = 3000, 50 * 2**20, 50_000
_MOST_CONFIG_BYTES = 2**20  # a larger file is data
_MOST_ENTRIES = 500  # a folder that has more, and no Python among them, is a data set
_MOST_CONFIGS = 100  # likewise for a folder of annotations
_DEPTH_OF_A_PACKAGE, _MOST_SUBPACKAGES = 2, 20

_PROGRAMS = (".py", ".sh")
_CONFIGS = (".yaml", ".yml", ".json", ".jsonnet", ".toml", ".ini", ".cfg", ".conf", ".gin")
_NOT_THE_USERS = ("__pycache__", "site-packages", "node_modules", "lightning_logs")
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_DATA = re.compile(
    r"(.*[-_])?(data|datasets?)|results?|outputs?|logs|runs|checkpoints|wandb|mlruns|multirun", re.I
)
SECRET = re.compile(
    r"secret|credential|password|service.?account|kaggle\.json|(\b|_|api)(key|token)s?\.", re.I
)


class _Role(Enum):
    CODE = auto()
    CONFIGS = auto()  # in here, a folder called `data` is a group of Hydra's
    DATA = auto()  # it may still be a package


class Sources:
    """Searches breadth first, so that the limits cut off only what lies deep in a large tree.

    Attributes:
        files: The real paths of the files that were found.
        links: The user's symbolic links that lead to any of them.
        roots: The folders that were searched, or that hold a file which was named.
        is_whole: Whether the search ended within its limits.
    """

    def __init__(self, skipped: Collection[str]) -> None:
        self.files: set[str] = set()
        self.links: set[str] = set()
        self.roots: set[str] = set()
        self.is_whole = True
        self._skipped = (*skipped, *LIBRARIES)
        self._waiting: deque[tuple[str, _Role]] = deque()
        self._seen: set[str] = set()
        self._bytes = self._entries = 0

    def add_named(self, path: str) -> None:
        """A file that the command names, and the folder round it."""
        real = realpath(path)
        if is_within_any(real, self._skipped) or _is_an_installed_program(real):
            return
        if real.endswith(_PROGRAMS) or _is_script(real):
            self._add_file(path)
            self.add_folder(os.path.dirname(real))
        elif _is_config(real):
            self._add_file(path)
            self.roots.add(os.path.dirname(real))
            if not real.endswith(".json"):  # it may include its neighbours; JSON may lie among data
                self.add_folder(os.path.dirname(real))

    def add_folder(self, path: str) -> None:
        real = realpath(path)
        if os.path.isdir(real) and not is_within_any(real, self._skipped):
            self.roots.add(real)
            holds_configs = os.path.basename(real).startswith("conf")
            self._waiting.append((real, _Role.CONFIGS if holds_configs else _Role.CODE))

    def search(self, working_directory: str) -> None:
        # These hold other projects, of which only a package can be part of this one.
        crowded = {realpath(tempfile.gettempdir()), realpath(os.path.expanduser("~"))}
        while self._waiting and self._entries < _MOST_ENTRIES_SEEN:
            folder, role = self._waiting.popleft()
            if folder not in self._seen and not is_within_any(folder, self._skipped):
                self._seen.add(folder)
                self._look_in(folder, role, folder in crowded and folder != working_directory)
        self.is_whole = self.is_whole and not self._waiting

    def _look_in(self, folder: str, role: _Role, only_packages: bool) -> None:
        if role is _Role.DATA and not self._holds_python(folder):
            return
        entries = self._entries_of(folder)
        has_configs = role is _Role.CONFIGS or (
            role is _Role.CODE and sum(e.name.endswith(_CONFIGS) for e in entries) <= _MOST_CONFIGS
        )
        for entry in entries:
            if os.path.isdir(entry):
                inner = _role_of(entry.name, role)
                is_package = os.path.exists(os.path.join(entry, "__init__.py"))
                if is_package or inner is _Role.CONFIGS or not only_packages:
                    self._add_subfolder(entry, inner)
            elif entry.name.endswith(_PROGRAMS) or (has_configs and _is_config(entry.path)):
                self._add_file(entry.path)

    def _add_subfolder(self, entry: os.DirEntry[str], role: _Role) -> None:
        if not entry.is_symlink():
            self._waiting.append((entry.path, role))
        elif role is _Role.CONFIGS or self._holds_python(entry.path):
            self.links.add(entry.path)
            self.roots.add(realpath(entry.path))
            self._waiting.append((realpath(entry.path), role))

    def _add_file(self, path: str) -> None:
        real = realpath(path)
        is_readable = os.path.isfile(real) and os.access(real, os.R_OK)
        if not is_readable or is_within_any(real, self._skipped):
            return
        if real not in self.files:
            size = os.path.getsize(real)
            if len(self.files) >= MOST_FILES or self._bytes + size > MOST_BYTES:
                self.is_whole = False
                return
            self.files.add(real)
            self._bytes += size
        if os.path.islink(path):
            self.links.add(os.path.join(realpath(os.path.dirname(path)), os.path.basename(path)))
            self.roots.add(os.path.dirname(real))

    def _entries_of(self, folder: str) -> list[os.DirEntry[str]]:
        """Those that are not hidden; none if the folder is not worth a look."""
        entries = listing(folder, _MOST_ENTRIES)
        if len(entries) > _MOST_ENTRIES and (_has_python(entries) or folder in self.roots):
            entries = listing(folder, _MOST_ENTRIES_SEEN)
        self._entries += len(entries)
        names = {entry.name for entry in entries}
        if folder not in self.roots:
            is_data = len(entries) > _MOST_ENTRIES or JOURNAL in names
            if names.intersection(_MARKS_OF_AN_ENVIRONMENT):
                return []
            if is_data and not _has_python(entries):
                return []
        wanted = (e for e in entries if not e.name.startswith(".") and e.name not in _NOT_THE_USERS)
        return sorted(wanted, key=lambda entry: entry.name)

    def _holds_python(self, folder: str, depth: int = _DEPTH_OF_A_PACKAGE) -> bool:
        """A package needs no `__init__.py`, so its modules may all lie further down."""
        entries = self._entries_of(folder)
        if _has_python(entries):
            return True
        inner = filter(os.path.isdir, entries[:_MOST_SUBPACKAGES])
        return depth > 0 and any(self._holds_python(entry.path, depth - 1) for entry in inner)


def _role_of(name: str, outer: _Role) -> _Role:
    if SECRET.search(name) or (outer is not _Role.CONFIGS and _DATA.fullmatch(name)):
        return _Role.DATA
    return _Role.CONFIGS if name.startswith("conf") else outer


def _has_python(entries: list[os.DirEntry[str]]) -> bool:
    return any(entry.name.endswith(".py") for entry in entries)


def _is_config(path: str) -> bool:
    if not path.endswith(_CONFIGS) or SECRET.search(os.path.basename(path)):
        return False
    return os.path.isfile(path) and os.path.getsize(path) <= _MOST_CONFIG_BYTES


def _is_script(path: str) -> bool:
    if not os.access(path, os.X_OK | os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(2) == b"#!"


def _is_an_installed_program(path: str) -> bool:
    return is_within(path, realpath(os.path.dirname(sys.executable)))
