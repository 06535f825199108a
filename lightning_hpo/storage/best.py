"""`best.yaml` and `best.ckpt`, which may be all that the user keeps of a sweep.

While the winner stays the same, a file that exists is not touched. When it changes, an old file is
replaced only if it is as we wrote it and a whole new one is ready. Otherwise it gets another name.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import shutil
import zipfile
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import yaml

from lightning_hpo.core.layers import versions
from lightning_hpo.core.overrides import merged
from lightning_hpo.core.text import say
from lightning_hpo.core.trial import State, Trial
from lightning_hpo.storage.files import replacing
from lightning_hpo.storage.folder import trial_files
from lightning_hpo.storage.journal import JOURNAL

STATISTICS = "hyperopt_statistics.json"
BEST_CONFIG = "best.yaml"
BEST_WEIGHTS = "best.ckpt"
_RECEIPT = f"{JOURNAL}/best.json"


@dataclass(frozen=True)
class Receipt:
    """Whose the two files are, and the SHA-256 of each as we wrote it."""

    trial: int | None = None
    score: float | None = None
    digests: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Receipt:
        """Older folders have none, but their statistics were written along with the two files."""
        try:
            if (folder / _RECEIPT).exists():
                return cls(**json.loads((folder / _RECEIPT).read_bytes()))
            first = json.loads((folder / STATISTICS).read_bytes())["hyperopt_results"][0]
            return cls(first["trial_id"], first["metric_score"])
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return cls()

    def is_for(self, trial: Trial) -> bool:
        return (self.trial, self.score) == (trial.id, trial.score)


def write_best(
    folder: Path, winner: Trial | None, config: dict[str, Any], spare_weights: Path | None = None
) -> None:
    """Call this before the statistics are written again. `config` is the sweep's own.

    `spare_weights` are of a whole run of the winner, for when its own was cut short or not kept.
    """
    before = Receipt.read(folder)
    if winner is None:
        for name in (BEST_CONFIG, BEST_WEIGHTS):
            _set_aside(folder / name, before, "No trial has a score now")
        return
    own = saved_weights(folder, winner)
    weights = own if own and winner.state is State.COMPLETED else spare_weights or own
    text = _config_text(folder, winner, config)
    is_only_run = len(list((folder / JOURNAL).glob("*.jsonl"))) == 1
    is_same = before.is_for(winner) or (before.trial is None and is_only_run)
    wanted = [
        name for name in (BEST_CONFIG, BEST_WEIGHTS) if not (is_same and (folder / name).exists())
    ]
    digests = dict(before.digests) if is_same else {}
    # The new files appear last, so that a crash can leave one missing, but never a mixed pair.
    with ExitStack() as new_files:
        written = {}
        if BEST_CONFIG in wanted and text is not None:
            new_files.enter_context(replacing(folder / BEST_CONFIG)).write(text)
            written[BEST_CONFIG] = hashlib.sha256(text).hexdigest()
        if BEST_WEIGHTS in wanted and weights is not None:
            with weights.open("rb") as source:
                copy = new_files.enter_context(replacing(folder / BEST_WEIGHTS))
                shutil.copyfileobj(source, copy)
            written[BEST_WEIGHTS] = _digest(weights)
        for name in wanted:
            _make_way(folder / name, before, written.get(name), winner)
        with replacing(folder / _RECEIPT) as file:
            receipt = Receipt(winner.id, winner.score, digests | written)
            file.write(json.dumps(asdict(receipt)).encode())


def saved_weights(folder: Path, trial: Trial) -> Path | None:
    """The trial's own file for the step that was scored. A cut-off file is no zip file."""
    path = trial_files(folder, trial.id).checkpoint("best", trial.scored_step)
    return path if zipfile.is_zipfile(path) else None


def _config_text(folder: Path, trial: Trial, config: dict[str, Any]) -> bytes | None:
    files = trial_files(folder, trial.id)
    if files.cli_config.exists():
        return files.cli_config.read_bytes() or None
    if "command" in config and not files.directory.exists():
        return None  # the script may have had a config of its own
    if "function" in config:
        best = trial.parameters
    else:
        best = merged(config if "model" in config else {}, trial.parameters)
        if "model" in config and len(versions(best)) > 1:
            return None  # only the trial could merge it, and its file is gone
        best = versions(best)[-1]
    return yaml.safe_dump(best, sort_keys=False, allow_unicode=True, encoding="utf-8")


def _make_way(path: Path, before: Receipt, new_digest: str | None, winner: Trial) -> None:
    if not path.exists():
        return
    if new_digest is None:
        _set_aside(path, before, f"Trial {winner.id} is now the best, and has no whole {path.name}")
    elif winner.confirmed_place is not None and before.trial != winner.id:
        _set_aside(path, before, f"Trial {winner.id} is the best on fresh seeds")
    elif _digest(path) in (new_digest, before.digests.get(path.name)):
        path.unlink()
    else:
        edited = "was edited" if path.name in before.digests else "may have been edited"
        _set_aside(path, before, f"Trial {winner.id} is now the best, and {path.name} {edited}")


def _set_aside(path: Path, before: Receipt, why: str) -> None:
    if not path.exists():
        return
    stem = "earlier-best" if before.trial is None else f"earlier-best-trial-{before.trial}"
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    kept = next(path.with_stem(each) for each in stems if not path.with_stem(each).exists())
    path.rename(kept)
    say(f"{why}. The earlier {path.name} is kept as {kept}")


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()
