"""How `stop` reaches a running sweep: by empty files, which also works from another machine."""

from __future__ import annotations

from pathlib import Path

from lightning_hpo.storage.journal import JOURNAL

_PREFIX = "stop-"
_WHOLE_SWEEP = "all"


def request_stop(folder: Path, trial_id: int | None = None) -> None:
    (folder / JOURNAL / f"{_PREFIX}{_WHOLE_SWEEP if trial_id is None else trial_id}").touch()


def take_stop_requests(folder: Path) -> list[int | None]:
    """The trials to stop, where None is the whole sweep. Each request is returned once."""
    requests: list[int | None] = []
    for path in sorted((folder / JOURNAL).glob(f"{_PREFIX}*")):
        path.unlink(missing_ok=True)
        name = path.name.removeprefix(_PREFIX)
        if name.isdecimal() or name == _WHOLE_SWEEP:
            requests.append(int(name) if name.isdecimal() else None)
    return requests
