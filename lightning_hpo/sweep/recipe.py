"""What a sweep's trials run, kept in its folder so that `confirm` can run just the same."""

from __future__ import annotations

import dataclasses
import io
import pickle
from pathlib import Path
from typing import Any

from lightning_hpo.core.errors import SweepError
from lightning_hpo.runtime.view import Project
from lightning_hpo.space import space_or_empty
from lightning_hpo.space.constraints import Constraints
from lightning_hpo.storage.files import replacing
from lightning_hpo.storage.journal import JOURNAL
from lightning_hpo.sweep.spec import SweepSpec

_FILE = f"{JOURNAL}/recipe.pickle"
_SETTINGS_FILE = f"{JOURNAL}/module-settings.pickle"
_MOST_MB = 32


def without_search(spec: SweepSpec) -> SweepSpec:
    space = space_or_empty({})
    return dataclasses.replace(
        spec,
        parameters={},
        space=space,
        sampler=None,
        assessor=None,
        constraints=Constraints(None, space),
        earlier=[],
    )


def save_recipe(spec: SweepSpec, folder: Path) -> None:
    """One that holds much data is left out, and its file is empty."""
    stream = _BoundedStream()
    try:
        pickle.dump(without_search(spec), stream, protocol=5)
    except _TooLarge:
        stream.truncate(0)
    with replacing(folder / _FILE, sync=False) as file:
        file.write(stream.getvalue())


def save_module_settings(spec: SweepSpec, project: Project) -> None:
    """With each new copy of the code."""
    with replacing(project.copy.parent / _SETTINGS_FILE, sync=False) as file:
        pickle.dump(spec.job.program.module_settings, file)


def earlier_module_settings(project: Project) -> dict[str, bytes] | None:
    """If modules have been edited, the caller's have constants that the copied code had not."""
    path = project.copy.parent / _SETTINGS_FILE
    settings: dict[str, bytes] = pickle.loads(path.read_bytes()) if path.exists() else {}
    return settings if settings and project.edited_files() else None


def load_recipe(folder: Path) -> SweepSpec:
    try:
        data = (folder / _FILE).read_bytes()
        recipe: SweepSpec | None = pickle.loads(data) if data else None
    except Exception as error:  # it is missing, or another release wrote it
        raise SweepError(
            f"{folder} does not say what its trials ran, in a form that this release reads. "
            "Run the sweep's own command once more with --resume (in Python, resume=True), "
            "which trains nothing if it has finished."
        ) from error
    if recipe is None:
        raise SweepError(
            f"The sweep's function or data holds over {_MOST_MB} MB, so {folder} has no copy of "
            "it. In Python, pass what `tune` or `hyperopt` returns to lightning_hpo.confirm. With "
            "resume=True they train nothing if the sweep has finished."
        )
    return recipe


class _TooLarge(Exception):
    pass


class _BoundedStream(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _MOST_MB * 2**20:
            raise _TooLarge
        return super().write(data)
