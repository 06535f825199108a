"""Takes the user's code to the nodes, and leaves their data, results and secrets at home."""

from __future__ import annotations

import dataclasses
import os
import re
import secrets
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime.messages import Job
from lightning_hpo.runtime.preloading import LIBRARIES
from lightning_hpo.workers.cluster.folders import entries_of, holds_python

LIMIT_MB = 50
_SETTINGS_LIMIT = 2**20  # a larger file is data
_PROGRAMS = (".py", ".sh")
_SETTINGS = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin")
_NOT_CODE = re.compile(
    r"(.*[-_])?(data|datasets?)|results?|outputs?|logs|runs|checkpoints|wandb|mlruns|multirun", re.I
)
_SECRET = re.compile(
    r"secret|credential|password|service.?account|kaggle\.json|(\b|_|api)(key|token)s?\.", re.I
)


@dataclass(frozen=True)
class Code:
    working_directory: Path
    files: dict[Path, bytes] = field(default_factory=dict)  # by their absolute paths at home
    executables: frozenset[Path] = frozenset()
    import_paths: tuple[Path, ...] = ()  # those that hold the user's own modules
    python: str = sys.executable
    name: str = field(default_factory=lambda: secrets.token_hex(6))

    @classmethod
    def in_place(cls, job: Job) -> Code:
        """For nodes that are known to be this machine."""
        return cls(Path.cwd(), import_paths=tuple(map(_absolute, job.import_paths)))

    @classmethod
    def collect(cls, job: Job) -> Code:
        paths = map(_absolute, job.import_paths)
        own = [p for p in paths if p.is_dir() and not any(map(p.is_relative_to, LIBRARIES))]
        words = job.config.get("command", [])
        named = [path for path in map(_file_named, words) if path is not None]
        named = [p for p in named if not any(map(p.is_relative_to, (sys.prefix, *LIBRARIES)))]
        programs = [p for p in named if p.suffix in _PROGRAMS or _is_script(p)]
        found = {*programs, *filter(_holds_settings, named)}
        for root in {Path.cwd(), *own, *(program.parent for program in programs)}:
            found.update(_code_in(root, frozenset()))
        found = {path for path in found if os.access(path, os.R_OK)}
        _require_small(found)
        return cls(
            Path.cwd(),
            {path: path.read_bytes() for path in found},
            frozenset(path for path in found if os.access(path, os.X_OK)),
            tuple(own),
        )

    def is_here(self) -> bool:
        """Whether this machine has the same files in the same place, as on a shared file system."""
        try:
            is_same = all(path.read_bytes() == text for path, text in self.files.items())
        except OSError:
            return False
        return is_same and self.working_directory.is_dir()

    def unpack(self, root: Path) -> None:
        """Copy the files to their own paths under `root`.

        All else that this machine has beside them is linked, so that relative paths find it.
        """
        folders = {self.working_directory, *(path.parent for path in self.files)}
        folders = {each for folder in folders for each in (folder, *folder.parents)}
        for folder in folders:
            moved(folder, root).mkdir(parents=True, exist_ok=True)
        for path, text in self.files.items():
            moved(path, root).write_bytes(text)
            moved(path, root).chmod(0o700 if path in self.executables else 0o600)
        for folder in folders:
            with suppress(OSError):
                for path in folder.iterdir():
                    if path.name != "__pycache__" and not os.path.lexists(moved(path, root)):
                        moved(path, root).symlink_to(path)

    def adapt(self, job: Job, root: Path) -> Job:
        """The job as a node runs it, with the files under `root`."""

        def on_node(word: str) -> str:
            option, equals, value = word.rpartition("=")
            if Path(value) in self.files:
                return f"{option}{equals}{moved(Path(value), root)}"
            return sys.executable if word == self.python else word

        config = dict(job.config)
        if "command" in config:
            config["command"] = list(map(on_node, config["command"]))
        paths = tuple(str(moved(path, root)) for path in self.import_paths)
        return dataclasses.replace(job, config=config, import_paths=paths)


def moved(path: Path, root: Path) -> Path:
    return root / path.relative_to(path.anchor)


def _absolute(path: str) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100, since links must keep their names


def _file_named(word: str) -> Path | None:
    path = word.rpartition("=")[2]
    return _absolute(path) if os.path.isfile(path) else None  # noqa: PTH113, for overlong words


def _is_script(path: Path) -> bool:
    if not os.access(path, os.X_OK | os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(2) == b"#!"


def _holds_settings(path: Path) -> bool:
    is_wanted = path.suffix in _SETTINGS and not _SECRET.search(path.name)
    return is_wanted and path.stat().st_size <= _SETTINGS_LIMIT


def _code_in(folder: Path, above: frozenset[Path], role: str = "code") -> Iterator[Path]:
    """A folder called `data` may be a package, or a group of Hydra's under `configs`."""
    entries = entries_of(folder)
    may_be_data = role == "data" or (above and folder.is_symlink() and role != "configs")
    if (may_be_data and not holds_python(folder)) or (real := folder.resolve()) in above:
        return
    for entry in entries:
        path = Path(entry)
        if entry.is_dir():
            is_data = role != "configs" and _NOT_CODE.fullmatch(entry.name)
            inner = "configs" if entry.name.startswith("conf") else role
            is_data = is_data or _SECRET.search(entry.name)
            yield from _code_in(path, above | {real}, "data" if is_data else inner)
        elif entry.is_file() and (
            path.suffix in _PROGRAMS or (role != "data" and _holds_settings(path))
        ):
            yield path


def _require_small(files: set[Path]) -> None:
    sizes: Counter[Path] = Counter()
    for path in files:
        sizes[path.parent] += path.stat().st_size
    if sizes.total() > LIMIT_MB * 2**20:
        largest = ", ".join(f"{p} ({size / 2**20:.1f} MB)" for p, size in sizes.most_common(3))
        raise ConfigError(
            f"The code and settings to send to the nodes come to {sizes.total() / 2**20:.0f} "
            f"MB, and the limit is {LIMIT_MB} MB. The largest folders are {largest}. Start the "
            "sweep in the project's own folder, and keep data in a folder called `data`."
        )
