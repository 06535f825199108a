"""The files that we keep for a trial, each named after the step at which it was saved.

A file appears only once it is whole, so the names alone say where a trial can resume.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from lightning_hpo.storage.files import PARTIAL_SUFFIX

# "resume" holds a whole training state, and "best" the weights at a trial's best step.
CheckpointKind = Literal["resume", "best"]
_NAME = re.compile(rf"hpo-(resume|best)-(\d+)\.ckpt({re.escape(PARTIAL_SUFFIX)})?")


@dataclass(frozen=True)
class TrialFiles:
    directory: Path

    @property
    def output(self) -> Path:
        return self.directory / "output.log"

    @property
    def cli_config(self) -> Path:
        return self.directory / "cli-config.yaml"

    @property
    def command(self) -> Path:
        return self.directory / "command.txt"

    @property
    def _folder_list(self) -> Path:
        return self.directory / "folders.txt"

    def own_files(self) -> list[Path]:
        """The files and folders that the trial's code and loggers wrote here."""
        ours = (self.output, self.cli_config, self.command, self._folder_list)
        names = {"loggers.json", *(path.name for path in ours)}
        paths = (path for path in self.directory.glob("*") if path.name not in names)
        return sorted(path for path in paths if not path.name.startswith(("hpo-", ".")))

    def other_folders(self) -> list[str]:
        """Those of the user's choosing that the trial writes to, from the working directory."""
        exists = self._folder_list.exists()
        return self._folder_list.read_text("utf-8").splitlines() if exists else []

    def add_other_folder(self, relative: str) -> None:
        if relative not in self.other_folders():
            with self._folder_list.open("a", encoding="utf-8") as file:
                file.write(f"{relative}\n")

    def write_command(self, words: list[str], seed: int) -> None:
        """A bare `seed_everything()`, as in LightningCLI, takes its seed from PL_GLOBAL_SEED."""
        seeds = f"PYTHONHASHSEED={os.environ['PYTHONHASHSEED']} PL_GLOBAL_SEED={seed}"
        self.command.write_text(f"{seeds} {shlex.join(words)}\n", encoding="utf-8")

    def checkpoint(self, kind: CheckpointKind, step: int) -> Path:
        return self.directory / f"hpo-{kind}-{step}.ckpt"

    def resume_step(self, at_most: int) -> int | None:
        steps = [step for _, step, whole in self._list("resume") if whole and step <= at_most]
        return max(steps, default=None)

    def size(self, kind: CheckpointKind) -> int:
        return sum(path.stat().st_size for path, _, _ in self._list(kind))

    def remove(self, kind: CheckpointKind, keep: Collection[int | None] = ()) -> None:
        for path, step, whole in self._list(kind):
            if not (whole and step in keep):
                path.unlink(missing_ok=True)

    def _list(self, kind: CheckpointKind) -> list[tuple[Path, int, bool]]:
        matches = (
            (path, _NAME.fullmatch(path.name)) for path in self.directory.glob(f"hpo-{kind}-*")
        )
        return [(path, int(match[2]), not match[3]) for path, match in matches if match]
