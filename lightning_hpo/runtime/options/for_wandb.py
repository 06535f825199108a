"""A script that was written for a W&B sweep: it may read `wandb.config`, and call `wandb.log`."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import yaml

from lightning_hpo import current
from lightning_hpo.core.macros import JSON_FILE_NAME
from lightning_hpo.runtime.options.command_line import CommandLine
from lightning_hpo.runtime.options.for_hydra import leaves
from lightning_hpo.runtime.options.patching import Patch

# What the loggers of Lightning's and of Hugging Face's Trainer add to all that they log.
_STEP_KEYS = ("trainer/global_step", "train/global_step")
VARIABLE = "WANDB_SWEEP_PARAM_PATH"
_CONFIG_FILE_NAME = "hpo-wandb-config.yaml"


def prepare(parameters: Mapping[str, Any], folder: Path) -> dict[str, str]:
    """Write the files that W&B's agent would, and return the variables that the script needs."""
    (folder / JSON_FILE_NAME).write_text(json.dumps(parameters))
    config = {name: {"value": value} for name, value in parameters.items()}
    (folder / _CONFIG_FILE_NAME).write_text(yaml.safe_dump(config))
    return {
        VARIABLE: str(folder / _CONFIG_FILE_NAME),
        "WANDB_MODE": os.environ.get("WANDB_MODE", "offline"),
        "WANDB_ERROR_REPORTING": os.environ.get("WANDB_ERROR_REPORTING", "false"),
    }


def adapt_run(module: ModuleType, line: CommandLine) -> list[Patch]:
    def start(original: Any, *arguments: Any, **keywords: Any) -> None:
        original(*arguments, **keywords)
        line.note_all_read()

    def log(original: Any, run: Any, data: Any, *rest: Any, **keywords: Any) -> None:
        original(run, data, *rest, **keywords)
        _offer(data)

    return [Patch(module.Run, "__init__", start), Patch(module.Run, "log", log)]


def adapt_summary(module: ModuleType, line: CommandLine) -> list[Patch]:
    def update(original: Any, summary: Any, d: Any) -> None:  # `d` is W&B's keyword
        original(summary, d)
        _offer(d)

    return [Patch(module.SummaryDict, "update", update)]


def _offer(data: Mapping[str, Any]) -> None:
    current.join_trial()
    if current.follower is not None:
        is_from_logger = any(key in data for key in _STEP_KEYS)
        current.follower.offer(dict(leaves(dict(data))), is_from_logger)
