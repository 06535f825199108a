"""Finding the folder to continue, and making sure that it holds the same sweep."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from lightning_hpo.core.errors import SweepError
from lightning_hpo.runtime.view import Project
from lightning_hpo.storage import folder as folders
from lightning_hpo.storage.encoding import decode, encode
from lightning_hpo.storage.events import SweepStarted
from lightning_hpo.storage.journal import JOURNAL
from lightning_hpo.sweep.spec import Resume, SweepSpec

_MUST_MATCH = (
    "require",
    "repeat",
    "metric",
    "output_feature",
    "split",
    "goal",
    "horizon",
    "score",
    "other_metrics",
    "other_goals",
)
_UNSET = "(not set)"


def folder_to_resume(resume: Resume, parent: Path, name: str) -> Path | None:
    """With nothing to resume, the sweep starts, so that a requeued job needs only one command."""
    if isinstance(resume, bool):
        return folders.newest(parent, name) if resume else None
    folder = Path(resume).expanduser().absolute()
    if folders.is_sweep(folder):
        return folder
    if folder.is_file() or any(folder.glob("*")):
        raise SweepError(f"{resume} is not a sweep's folder: it has no journal.")
    return None


def new_folder(spec: SweepSpec) -> Path:
    if isinstance(spec.resume, bool):
        return folders.create(spec.output_directory, spec.name)
    folder = Path(spec.resume).expanduser().absolute()
    (folder / JOURNAL).mkdir(parents=True, exist_ok=True)
    return folder


def require_same_search(folder: Path, before: SweepStarted, now: SweepStarted) -> None:
    """Limits, workers and the space may change; what a score means may not."""
    old, new = (decode(encode(each.hyperopt.as_dict())) for each in (before, now))
    changes: list[str] = []
    for key in _MUST_MATCH:
        changes += _differences(old.get(key), new.get(key), ("hyperopt", key))
    seeds = ((each.config or {}).get("seed_everything") for each in (before, now))
    changes += _differences(next(seeds), next(seeds), ("seed_everything",))
    for key in ("type", "seed"):
        samplers = (old["sampler"].get(key), new["sampler"].get(key))
        changes += _differences(*samplers, ("hyperopt", "sampler", key))
    changes += _differences(before.ranks, now.ranks, ("devices for each trial",))
    if changes:
        raise _refusal(folder, changes, "Undo the change")


def edited_files(project: Project, sweep_file: Path | None) -> list[str]:
    """The sweep file is not among them, since it is always read as it is now."""
    own = sweep_file and os.path.relpath(sweep_file.resolve(), project.working_directory)
    return [name for name in project.edited_files() if name != own]


def names_same_program(project: Project, sweep_file: Path | None) -> bool:
    """Whether the sweep file is as it was, but for its `hyperopt` section."""
    stored = sweep_file and project.stored(str(sweep_file.resolve()))
    if sweep_file is None or not stored or not Path(stored).is_file():
        return False
    try:
        old, new = (yaml.load(p.read_bytes(), yaml.BaseLoader) for p in (Path(stored), sweep_file))
    except yaml.YAMLError:  # JSON that is not YAML
        return False
    return bool(old | {"hyperopt": None} == new | {"hyperopt": None})


def program_changes(before: SweepStarted, now: SweepStarted) -> list[str]:
    """How the config, the command or the function differs."""
    changes = list(_differences(before.config, decode(encode(now.config)), ()))
    changes = changes or list(_differences(before.defaults, decode(encode(now.defaults)), ()))
    if before.function_digest not in ("", now.function_digest):
        changes.append("the function has changed, or a constant that it uses")
    return changes


def changed_program(folder: Path, changes: list[str]) -> SweepError:
    advice = (
        "Undo the change, keep the earlier scores all the same with --accept-changes "
        "(in Python, accept_changes=True)"
    )
    return _refusal(folder, changes, advice)


def _refusal(folder: Path, changes: list[str], advice: str) -> SweepError:
    return SweepError(
        f"{folder} holds a different sweep, so its trials cannot be compared with new ones:\n"
        + "".join(f"  {change}\n" for change in changes)
        + f"{advice}, or start a new sweep by leaving out --resume."
    )


def _differences(before: Any, now: Any, key: tuple[str, ...]) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for name in {**before, **now}:
            yield from _differences(before.get(name, _UNSET), now.get(name, _UNSET), (*key, name))
    elif before != now and encode(before) != encode(now):  # NaN is not equal to itself
        yield f"{'.'.join(key)}: was {before}, is now {now}"
