"""The macros with which a W&B sweep's `command` says where and how a trial's values go."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

NO_BOOLEAN_FLAGS = "${args_no_boolean_flags}"
TEMPLATES = {
    "${args}": "--{name}={value}",
    NO_BOOLEAN_FLAGS: "--{name}={value}",
    "${args_no_equals}": "--{name} {value}",
    "${args_no_hyphens}": "{name}={value}",
    "${args_append_hydra}": "+{name}={value}",
    "${args_override_hydra}": "++{name}={value}",
}
JSON_MACROS = ("${args_json}", "${args_json_file}")
JSON_FILE_NAME = "hpo-parameters.json"  # in the trial's folder


def expanded(
    words: list[str], added: list[str], values: Mapping[str, Any], folder: Path
) -> list[str]:
    """The words with each macro filled in. `added` has the words of all the values."""
    filled = dict.fromkeys(TEMPLATES, added)
    filled["${args_json}"] = [json.dumps(values)]
    filled["${args_json_file}"] = [str(folder / JSON_FILE_NAME)]
    return [each for word in words for each in filled.get(word, [word])]
