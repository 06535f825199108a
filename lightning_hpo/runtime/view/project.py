"""The copy of the user's code and configs that all trials of a sweep run."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlparse

from lightning_hpo.runtime.view.paths import (
    is_within,
    is_within_any,
    listing,
    read_paths,
    realpath,
    rebased,
    remove,
    walk,
)
from lightning_hpo.runtime.view.sources import LIBRARIES, OUR_PACKAGE, Sources

_MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Project:
    """Where the project is, and where its copy is. All paths are absolute and real.

    Attributes:
        copy: The folder `code` in the sweep's folder.
        roots: The folders that code was copied from. The first is the working directory.
        import_paths: The folders, besides the working directory, that its modules come from.
        links: The user's symbolic links to code in the copy, each with its target.
        shared_paths: What all trials read and write together.
        is_whole: False if the project was too large to be copied whole.
    """

    copy: Path
    roots: tuple[str, ...]
    import_paths: tuple[str, ...]
    links: tuple[tuple[str, str], ...]
    shared_paths: tuple[str, ...]
    is_whole: bool

    @classmethod
    def take(
        cls,
        copy: Path,
        import_paths: Sequence[str],
        command: Sequence[str],
        shared_paths: Sequence[str],
        output_directory: Path,
    ) -> Project:
        """Copy the source and config files, in place of any earlier copy.

        Args:
            copy: Where the copy goes.
            import_paths: Folders with the user's modules, besides those on `sys.path`.
            command: Words, of which those that name a script or a config are copied.
            shared_paths: What all trials share, which is not copied.
            output_directory: The folder that holds the sweeps.
        """
        here, copy = os.getcwd(), copy.resolve()
        ours = os.path.dirname(OUR_PACKAGE)
        folders = [*import_paths, *(p for p in sys.path if realpath(p) != ours), *_editables()]
        folders = [p for p in dict.fromkeys(map(realpath, folders)) if _is_the_users(p)]
        skipped = [str(copy.parent), *map(_absolute, shared_paths)]
        if not any(is_within(path, realpath(output_directory)) for path in (here, *folders)):
            skipped.append(realpath(output_directory))
        sources = Sources([path for path in skipped if not is_within(here, path)])
        sources.add_folder(here)
        for word in command:
            if os.path.isfile(word.rpartition("=")[2]):
                sources.add_named(os.path.abspath(word.rpartition("=")[2]))
        for folder in folders:
            sources.add_folder(folder)
        sources.search(here)

        roots = [here]
        for root in sorted(sources.roots):
            if not is_within_any(root, roots):
                roots.append(root)
        links = tuple((link, realpath(link)) for link in sorted(sources.links))
        draft = cls(_beside(copy, "new"), tuple(roots), tuple(folders), links, (), sources.is_whole)
        draft._write(sources.files, copy)
        remove(str(_beside(copy, "old")))
        if copy.exists():
            copy.rename(_beside(copy, "old"))
        draft.copy.rename(copy)
        remove(str(_beside(copy, "old")))
        return cls._read(copy, shared_paths)

    @classmethod
    def open(cls, copy: Path, shared_paths: Sequence[str]) -> Project | None:
        """The project whose copy was taken earlier, or None if there is no copy."""
        copy = copy.resolve()
        if not copy.exists() and _beside(copy, "old").exists():  # `take` was cut short
            _beside(copy, "old").rename(copy)
        return cls._read(copy, shared_paths) if (copy / _MANIFEST).exists() else None

    @property
    def working_directory(self) -> str:
        return self.roots[0]

    @property
    def taken_ns(self) -> int:
        return (self.copy / _MANIFEST).stat().st_mtime_ns

    @property
    def published_list(self) -> str:
        """Names the files that `prepare_data` has added to the project."""
        return str(self.copy.parent / ".published")

    def stored(self, path: str) -> str | None:
        """Where the copy has this file or folder, if it has it at all."""
        for index, root in enumerate(self.roots):
            if is_within(path, root):
                return rebased(path, root, self.store_of(index))
        return None

    def store_of(self, index: int) -> str:
        """The folder of the copy that stands for one of the roots."""
        name = f"outside-{index}" if index else "project"
        return f"{self.copy}{os.sep}{name}"

    def files(self) -> Iterator[tuple[str, str]]:
        """Each file's place in the project, and in the copy."""
        for index, root in enumerate(self.roots):
            for entry in walk(self.store_of(index)):
                if entry.is_file() and not entry.name.endswith(".pyc"):
                    yield rebased(entry.path, self.store_of(index), root), entry.path

    def edited_files(self) -> list[str]:
        """The files that have been edited or deleted since they were copied."""
        edited = []
        for original, stored in self.files():
            is_there = os.path.isfile(original)
            if not is_there or Path(original).read_bytes() != Path(stored).read_bytes():
                edited.append(os.path.relpath(original, self.working_directory))
        return sorted(edited)

    def added_modules(self) -> list[str]:
        """Modules that have appeared beside the copied ones, which trials must not see."""
        added: list[str] = []
        for index, root in enumerate(self.roots if self.is_whole else ()):
            for store, _, names in os.walk(self.store_of(index)):
                if any(name.endswith(".py") for name in names):
                    entries = listing(rebased(store, self.store_of(index), root))
                    modules = (e for e in entries if e.name.endswith(".py") and e.name[0] != ".")
                    added += (e.path for e in modules if e.name not in names and not e.is_symlink())
        shared = [*self.shared_paths, *read_paths(self.published_list)] if added else []
        return [path for path in added if not is_within_any(path, shared)]

    def _write(self, files: set[str], final_place: Path) -> None:
        remove(str(self.copy))
        for index in range(len(self.roots)):
            os.makedirs(self.store_of(index))
        for path in files:
            stored = str(self.stored(path))
            os.makedirs(os.path.dirname(stored), exist_ok=True)
            shutil.copy2(path, stored)
        manifest = {
            "copy": str(final_place),
            "roots": self.roots,
            "import_paths": self.import_paths,
            "links": self.links,
            "is_whole": self.is_whole,
        }
        (self.copy / _MANIFEST).write_text(json.dumps(manifest, indent=1))

    @classmethod
    def _read(cls, copy: Path, shared_paths: Sequence[str]) -> Project:
        manifest = json.loads((copy / _MANIFEST).read_bytes())
        old = new = manifest["roots"][0]
        has_moved_along = os.path.relpath(manifest["copy"], old) == os.path.relpath(copy)
        if has_moved_along or not os.path.isdir(old):
            new = os.getcwd()

        def today(path: str) -> str:
            moved = os.path.normpath(os.path.join(new, os.path.relpath(path, old)))
            return moved if is_within(path, old) or os.path.lexists(moved) else path

        roots, import_paths = (tuple(map(today, manifest[k])) for k in ("roots", "import_paths"))
        links = tuple((today(link), today(target)) for link, target in manifest["links"])
        shared = (_absolute(path, new) for path in shared_paths)
        return cls(copy, roots, import_paths, links, tuple(shared), manifest["is_whole"])


def always_shared(working_directory: str) -> list[str]:
    """What is no part of a project even if it lies in it: environments, caches, temporary files."""
    paths = [realpath(sys.prefix), realpath(tempfile.gettempdir()), *LIBRARIES[:-1]]
    home = realpath(os.path.expanduser("~"))
    if is_within(home, working_directory):
        hidden = {entry.name for entry in listing(home) if entry.name[0] == "." and entry.is_dir()}
        paths += (realpath(os.path.join(home, name)) for name in {".cache", *hidden})
    return [path for path in paths if not is_within(working_directory, path)]


def _absolute(path: str, start: str = "") -> str:
    return realpath(os.path.join(start, os.path.expanduser(path)))


def _beside(copy: Path, suffix: str) -> Path:
    return copy.with_name(f"{copy.name}.{suffix}")


def _is_the_users(folder: str) -> bool:
    is_for_programs = folder == realpath(os.path.dirname(sys.executable))
    return os.path.isdir(folder) and not is_within_any(folder, LIBRARIES) and not is_for_programs


def _editables() -> Iterator[str]:
    """The folders that hold packages installed as editable, which `sys.path` need not show."""
    for distribution in importlib.metadata.distributions():
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if not origin.get("dir_info", {}).get("editable"):
            continue
        names = (distribution.read_text("top_level.txt") or "").split()
        for name in names or [os.path.basename(urlparse(origin["url"]).path).replace("-", "_")]:
            is_wanted = name.isidentifier() and name not in ("lightning_hpo", "__main__")
            spec = importlib.util.find_spec(name) if is_wanted else None
            if spec is not None:
                places = spec.submodule_search_locations or [spec.origin or ""]
                yield from (os.path.dirname(place) for place in places if os.path.exists(place))
