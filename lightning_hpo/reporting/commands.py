"""How to train the winner again."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning_hpo.storage.best import BEST_CONFIG
from lightning_hpo.storage.folder import trial_files

_LIGHTNING_CLI = "from pytorch_lightning.cli import LightningCLI; LightningCLI()"


def script_command(folder: Path, trial_id: int) -> str | None:
    """The shell line with which a script's trial ran."""
    path = trial_files(folder, trial_id).command
    return path.read_text("utf-8", "replace").strip() if path.exists() else None


def config_command(folder: Path, config: Mapping[str, Any]) -> str | None:
    """For a sweep of a LightningCLI config, which has no script of its own."""
    if "model" not in config or not (folder / BEST_CONFIG).exists():
        return None
    return f'python -c "{_LIGHTNING_CLI}" fit --config {shlex.quote(str(folder / BEST_CONFIG))}'
