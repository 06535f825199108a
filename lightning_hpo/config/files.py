"""Finds the files that a sweep file names, and reads in the LightningCLI configs among them."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from lightning_hpo.config.loader import load
from lightning_hpo.core.checks import mapping
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.core.layers import is_config_file
from lightning_hpo.core.overrides import overlaid
from lightning_hpo.core.references import SECTIONS, SUBCOMMAND

_OTHER_SUBCOMMANDS = ("validate", "test", "predict", "subcommand")
_CLASS_SECTIONS = ("model", "data", "optimizer", "lr_scheduler")
_MOST_DEPTH = 2


def find_file(name: str, home: Path) -> str:
    """A file that a sweep file names is looked for in the working directory, then in `home`."""
    is_only_at_home = os.path.isfile(home / name) and not os.path.lexists(name)  # noqa: PTH113
    return str(home / name) if is_only_at_home else name


def find_file_in_word(word: str, home: Path) -> str:
    """Likewise for a word of a command: `base.yaml`, `--config=base.yaml` or `@arguments.txt`."""
    path = find_file(word, home)
    if path != word:
        return path
    match = re.fullmatch(r"(@|[^=]+=)(.+)", word)
    return match[1] + find_file(match[2], home) if match else word


def with_included(config: dict[str, Any], home: Path) -> dict[str, Any]:
    """`config` names one file or several, each overriding those before. A section may too."""
    result: dict[str, Any] = {}
    for layer in _layers(config, home, depth=0):
        result = overlaid(result, layer)
    return result


def _layers(config: dict[str, Any], home: Path, depth: int) -> list[dict[str, Any]]:
    """The content of each file, in the order in which LightningCLI would read them."""
    names = config.pop("config", None) or []
    if names and depth == _MOST_DEPTH:
        raise ConfigError(f"files include each other more than {_MOST_DEPTH} deep.")
    layers = []
    for name in names if isinstance(names, list) else [names]:
        with under("config"):
            path = Path(find_file(str(name), home))
            layers += _layers(_for_fit(mapping(load(path).data or {})), path.parent, depth + 1)
    for section in config.keys() & SECTIONS:
        with under(section):
            config[section] = _read_section(section, config[section], home)
    return [*layers, config]


def _for_fit(config: dict[str, Any]) -> dict[str, Any]:
    """A file may have a section for each of LightningCLI's subcommands."""
    if not isinstance(config.get(SUBCOMMAND), dict):
        return config
    own: dict[str, Any] = config.pop(SUBCOMMAND)
    return {key: value for key, value in config.items() if key not in _OTHER_SUBCOMMANDS} | own


def _read_section(section: str, value: Any, home: Path) -> Any:
    if not is_config_file(value):
        if isinstance(value, str) and section in _CLASS_SECTIONS and "${" not in value:
            return {"class_path": value}
        return _with_files_found(value, home)
    path = Path(find_file(value, home))
    content = load(path).data
    own_keys = "|".join(re.escape(str(key)) for key in content) if isinstance(content, dict) else ""
    # In a file of its own, `${init_args.width}` counts from the top of that file.
    own_reference = re.compile(rf"(?<=\$\{{)(?=({own_keys})[.}}\[])")
    if own_keys:
        content = _map_texts(content, lambda text: own_reference.sub(f"{section}.", text))
    return _with_files_found(content, path.parent)


def _with_files_found(node: Any, home: Path) -> Any:
    """LightningCLI looks for a nested config, as in `net: net.yaml`, beside the file."""
    return _map_texts(node, lambda text: find_file(text, home) if is_config_file(text) else text)


def _map_texts(node: Any, change: Any) -> Any:
    if isinstance(node, dict):
        return {key: _map_texts(child, change) for key, child in node.items()}
    if isinstance(node, list):
        return [_map_texts(child, change) for child in node]
    return change(node) if isinstance(node, str) else node
