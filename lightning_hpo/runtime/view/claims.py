"""Who may save to a path that all trials can reach: the first trial, if the file is new."""

from __future__ import annotations

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from lightning_hpo.core.errors import FatalConfigError
from lightning_hpo.runtime.view.layout import Layout
from lightning_hpo.runtime.view.paths import append_paths, is_within_any, read_paths, remove

_SECONDS_FROM_CLAIM_TO_FILE = 1


class Claims:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._trial = os.path.basename(layout.directory)
        self._folder = os.path.join(layout.sweep, ".claims")
        self._outputs_list = os.path.join(layout.directory, ".outside")
        # On a cluster this travels with the trial, whereas each node has claims of its own.
        self._claimed_list = os.path.join(layout.directory, ".outside-claimed")
        self._noted: set[str] = set()
        self.folders: list[str] = []  # those that have this trial's name
        self.is_suspended = False  # what `prepare_data` writes is for all

    def claim(self, path: str) -> None:
        """Raises FatalConfigError if the path holds a file that this trial has not written."""
        if path in self._noted or (os.path.exists(path) and not os.path.isfile(path)):
            return
        if is_within_any(path, self.folders):
            return
        if self.is_suspended:
            append_paths(self._layout.project.published_list, [path])
            return
        record, owner = self._record_of(path), self.owner_of(path)
        has_content = os.path.isfile(path) and os.path.getsize(path) > 0
        if owner == self._trial:
            if has_content:  # a file that is saved only once may be a cache, which others read
                self._note_output(path)
            return
        if owner is None and has_content and path not in read_paths(self._claimed_list):
            self._refuse(path, "a file of yours")
        if owner is not None:
            if has_content or time.time() - record.stat().st_mtime < _SECONDS_FROM_CLAIM_TO_FILE:
                self._refuse(path, f"the file of trial {owner}")
            record.unlink(missing_ok=True)
        os.makedirs(self._folder, exist_ok=True)
        try:
            with record.open("x") as file:
                file.write(self._trial)
            append_paths(self._claimed_list, [path])
        except FileExistsError:
            self.claim(path)

    def claim_folder(self, path: str) -> None:
        if path not in self.folders:
            self.folders.append(path)
            self._note_output(path)

    def owner_of(self, path: str) -> str | None:
        with suppress(FileNotFoundError):
            return self._record_of(path).read_text() or self._trial
        return None

    def _note_output(self, path: str) -> None:
        """Remember a file or folder that has to go if the trial trains again."""
        if path not in self._noted:
            self._noted.add(path)
            append_paths(self._outputs_list, [path])

    def outputs(self) -> list[str]:
        return read_paths(self._outputs_list)

    def remove_outputs(self) -> None:
        for path in self.outputs():
            remove(path)
        remove(self._outputs_list)
        self._noted.clear()

    def _record_of(self, path: str) -> Path:
        return Path(self._folder, hashlib.sha256(os.fsencode(path)).hexdigest()[:32])

    def _refuse(self, path: str, what: str) -> NoReturn:
        problem = (
            f"Trial {self._trial} would change {path}, which is {what}. Use a path that is "
            "relative to the working directory and within it, or one under "
            "current_trial().folder. If all trials should write there, add it to shared_paths."
        )
        append_paths(self._layout.refusals_list, [problem])  # the user's code may catch the error
        raise FatalConfigError(problem)
