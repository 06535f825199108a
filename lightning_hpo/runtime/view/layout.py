"""Where the parts of one trial's view lie."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from lightning_hpo.runtime.view.paths import is_within, is_within_any, read_paths, rebased
from lightning_hpo.runtime.view.project import Project
from lightning_hpo.storage.files import replacing

SCAFFOLD = ".view"


@dataclass(frozen=True)
class ViewState:
    """What the process that made a view leaves for the trial's other processes."""

    pid: int
    is_overlay: bool


class Layout:
    """The scaffold lies in the trial's folder, and exists only while the view is open.

    Attributes:
        tree: Mirrors the file system from its root, as far as the view needs it.
        upper: Takes what is written to an overlay.
    """

    def __init__(self, project: Project, directory: str) -> None:
        self.project, self.directory = project, directory
        self.working_directory = project.working_directory
        self.sweep = str(project.copy.parent)
        self.scaffold = os.path.join(directory, SCAFFOLD)
        self.tree = self.part("tree")
        self.upper = self.part("upper")
        self.home = self.mirrored(self.working_directory)
        self.origin_list = self.part("origin")  # the working directory, which may move
        self.copies_list = self.part("copies")
        self.shared_list = self.part("shared")
        self.refusals_list = self.part("refusals")

    def part(self, name: str) -> str:
        return os.path.join(self.scaffold, name)

    def mirrored(self, path: str) -> str:
        """The place in the tree that stands for a real path."""
        drive, rest = os.path.splitdrive(path)
        return os.path.normpath(os.path.join(self.tree, drive.rstrip(":"), rest.lstrip(os.sep)))

    def original(self, place: str) -> str:
        """The real path that a place in the tree stands for."""
        if os.name != "nt":
            return rebased(place, self.tree, os.sep)
        drive, _, rest = os.path.relpath(place, self.tree).partition(os.sep)
        return f"{drive}:{os.sep}{rest}"

    def is_in_project(self, path: str) -> bool:
        return is_within(path, self.working_directory) and not is_within(path, self.sweep)

    def reached(self, path: str, is_overlay: bool) -> str:
        """The name under which a trial finds its version of a real path."""
        if is_within(path, self.sweep) or (is_overlay and self.is_in_project(path)):
            return path
        return self.mirrored(path) if is_within_any(path, self.project.roots) else path

    def read_copies(self) -> dict[str, int]:
        """The files that were put in the tree, each with the time of change that it had then."""
        listed = read_paths(self.copies_list)
        return {self.tree + listed[at]: int(listed[at + 1]) for at in range(0, len(listed) - 1, 2)}

    def write_state(self, state: ViewState) -> None:
        with replacing(Path(self.part("state")), sync=False) as file:
            file.write(json.dumps(asdict(state)).encode())

    def read_state(self) -> ViewState | None:
        try:
            return ViewState(**json.loads(Path(self.part("state")).read_bytes()))
        except FileNotFoundError:
            return None
