"""Writes a trial's parameters into a script's command line. Nothing goes through a shell."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

DEFAULT_TEMPLATE = "--{name}={value}"
TRIAL_FOLDER = "{trial_dir}"
_HYDRA_WORD = re.compile(r"(?!(null|true|false|inf|nan)$)[a-z_/][\w/.-]*( [\w/.-]+)*", re.I | re.A)


class PythonTarget(NamedTuple):
    name: str
    is_module: bool
    arguments: list[str]


def python_target(command: Sequence[str]) -> PythonTarget | None:
    """What a command runs, if that can be done in this interpreter."""
    words = list(command)
    if words[0] in ("python", "python3", sys.executable):
        words = words[2:] if words[1:2] == ["-u"] else words[1:]
    if words[:1] == ["-m"] and len(words) > 1:
        return PythonTarget(words[1], True, words[2:])
    return PythonTarget(words[0], False, words[1:]) if words and words[0].endswith(".py") else None


def command_for(
    config: Mapping[str, Any], parameters: Mapping[str, Any], folder: Path
) -> list[str]:
    words = []
    for word in config["command"]:
        name, equals, value = (filled := word.replace(TRIAL_FOLDER, str(folder))).partition("=")
        is_override = filled != word and equals and "-" not in (word[0], config["argument"][0])
        words.append(f"{name}={_hydra_text(value)}" if is_override else filled)
    for name, value in parameters.items():
        words += words_for(config["argument"], name, value)
    return words


def words_for(template: str, name: str, value: Any) -> list[str]:
    """A template that begins with no dash is Hydra's, which has its own way to quote."""
    fields = {"name": name, "value": as_text(value) if template[0] == "-" else _for_hydra(value)}
    return [re.sub("{(name|value)}", lambda m: fields[m[1]], word) for word in template.split()]


def as_text(value: Any) -> str:
    """Text as it is, and all else so that JSON and YAML read it alike."""
    return value if isinstance(value, str) else _literal(value, _json_text, _json_text)


def _for_hydra(value: Any) -> str:
    return _literal(value, _hydra_text, str)


def _literal(value: Any, text: Any, key: Any) -> str:
    if isinstance(value, str):
        return str(text(value))
    if isinstance(value, list):
        return f"[{', '.join(_literal(each, text, key) for each in value)}]"
    if isinstance(value, dict):
        items = (f"{key(str(name))}: {_literal(each, text, key)}" for name, each in value.items())
        return f"{{{', '.join(items)}}}"
    return re.sub(r"^(-?\d+)e", r"\1.0e", json.dumps(value))  # YAML takes 1e-05 for text


def _json_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _hydra_text(text: str) -> str:
    if _HYDRA_WORD.fullmatch(text):
        return text
    # Backslashes count double before an interpolation, before a quote and at the end.
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    text = re.sub(r'(\\*)("|\Z)', lambda m: 2 * m[1] + ('\\"' if m[2] else ""), text)
    return f'"{text}"'
