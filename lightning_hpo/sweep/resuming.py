"""Finding the folder to continue, and making sure that it holds the same sweep."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lightning_hpo.core.errors import SweepError
from lightning_hpo.storage import folder as folders
from lightning_hpo.storage.encoding import decode, encode
from lightning_hpo.storage.journal import JOURNAL

_MUST_MATCH = (
    "parameters",
    "metric",
    "output_feature",
    "split",
    "goal",
    "horizon",
    "other_metrics",
    "other_goals",
)
_UNSET = "(not set)"
Resume = bool | str | os.PathLike[str]


def folder_to_resume(parent: Path, name: str, resume: Resume) -> Path | None:
    if isinstance(resume, bool):
        return folders.newest(parent, name) if resume else None
    return Path(resume).expanduser().absolute()


def folder_for(parent: Path, name: str, resume: Resume) -> Path:
    """With nothing to resume, the sweep starts, so that a requeued job needs only one command."""
    if (folder := folder_to_resume(parent, name, resume)) is None:
        return folders.create(parent, name)
    if not folders.is_sweep(folder):
        if folder.is_file() or any(folder.glob("*")):
            raise SweepError(f"{resume} is not a sweep's folder: it has no journal.")
        (folder / JOURNAL).mkdir(parents=True, exist_ok=True)
    return folder


def require_same_sweep(folder: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    """Both are "sweep" events. Limits and workers may change; what a score means may not."""
    now = decode(encode(now))
    changes = list(_differences(before["config"], now["config"], ()))
    for key in _MUST_MATCH:
        values = (each["hyperopt"].get(key) for each in (before, now))
        changes += _differences(next(values), next(values), ("hyperopt", key))
    for key in ("type", "seed"):
        samplers = (each["hyperopt"]["sampler"].get(key) for each in (before, now))
        changes += _differences(next(samplers), next(samplers), ("hyperopt", "sampler", key))
    changes += _differences(before["ranks"], now["ranks"], ("devices for each trial",))
    changes = changes or list(_differences(before["defaults"], now["defaults"], ()))
    if changes:
        raise SweepError(
            f"{folder} holds a different sweep, so its trials cannot be compared with new ones:\n"
            + "".join(f"  {change}\n" for change in changes)
            + "Undo the change, or start a new sweep by leaving out --resume."
        )


def _differences(before: Any, now: Any, key: tuple[str, ...]) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for name in {**before, **now}:
            yield from _differences(before.get(name, _UNSET), now.get(name, _UNSET), (*key, name))
    elif before != now and encode(before) != encode(now):  # NaN is not equal to itself
        yield f"{'.'.join(key)}: was {before}, is now {now}"
