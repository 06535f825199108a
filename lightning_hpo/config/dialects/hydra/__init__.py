"""The config of Hydra's Optuna sweeper, or of its basic one, as a sweep over the script."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning_hpo.config.dialects.hydra.application import Application, find_script, sweeper_of
from lightning_hpo.config.files import find_file, find_file_in_word
from lightning_hpo.config.loader import load
from lightning_hpo.core.checks import mapping
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.layers import is_config_file
from lightning_hpo.sweep.programs import command_words

_OUR_KEYS = ("command", "hyperopt", "argument", "follow_fit", "seed_everything")


def translated(data: Mapping[str, Any], home: Path, path: Path | None = None) -> Mapping[str, Any]:
    """A sweep file in our keys, if it is, names or runs a sweeper's config; any other as it is.

    Args:
        data: The content of the sweep file.
        home: Its folder.
        path: The file, if there is one.
    """
    ours = {key: value for key, value in data.items() if key in _OUR_KEYS}
    theirs = {key: value for key, value in data.items() if key not in _OUR_KEYS}
    if list(theirs) == ["config"] and is_config_file(theirs["config"]):
        path = Path(find_file(theirs["config"], home))
        theirs = load(path).data if path.is_file() else {}
    elif ours:
        path = None  # with our keys, it is no part of the script's configs
    is_sweepers = bool(sweeper_of(theirs))
    section = mapping(ours.get("hyperopt") or {}, "hyperopt")
    may_select_one = "command" in ours and not theirs and "parameters" not in section
    if not (is_sweepers or may_select_one):
        return data
    if importlib.util.find_spec("hydra") is None:
        if is_sweepers:
            raise ConfigError("this file needs Hydra: pip install hydra-core", ("hydra",))
        return data
    from lightning_hpo.config.dialects.hydra.sweeper import read_sweep

    if is_sweepers and path is not None:
        theirs = load(path, has_boolean_words=True).data
    if ours.get("command") is None:
        words = ["python", str(find_script(home if path is None else path.parent))]
    else:
        words = [find_file_in_word(word, home) for word in command_words(ours["command"])]
    application = Application(words)
    if is_sweepers:
        application.add_config(theirs, path)
    elif not application.is_a_sweep():
        return data
    found = read_sweep(application)
    return ours | {
        "command": application.for_one_run(),
        "argument": "{name}={value}",
        "written_for": "hydra",
        "hyperopt": found | section,
    }
