"""Writes a trial's parameters into a script's command line. Nothing goes through a shell."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from lightning_hpo.core import macros
from lightning_hpo.core.errors import ConfigError, under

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


@dataclass(frozen=True)
class Command:
    """The user's command, and how a trial's values are added to it.

    Args:
        words: The program and its arguments.
        argument: The template of the words that are added for each parameter.
        arguments: The templates of single parameters, by name.
        written_for: The tool whose sweeps the script expects: "wandb", "nni" or "hydra".
    """

    words: tuple[str, ...]
    argument: str = DEFAULT_TEMPLATE
    arguments: Mapping[str, str] = field(default_factory=dict)
    written_for: str | None = None

    @property
    def adds_words(self) -> bool:
        """Whether each value gets words. W&B's get them only where a macro says, and NNI's none."""
        if self.written_for == "wandb":
            return any(word in macros.TEMPLATES for word in self.words)
        return self.written_for != "nni"

    def for_trial(self, parameters: Mapping[str, Any], folder: Path) -> list[str]:
        """The words that a trial starts with. The script's parser may have them respelt."""
        words = [self._with_folder(word, folder) for word in self.words]
        values = spread(parameters)
        added = [word for name, value in values.items() for word in self.words_for(name, value)]
        if self.written_for == "wandb":
            return macros.expanded(words, added, values, folder)
        return words + added if self.adds_words else words

    def words_for(self, name: str, value: Any) -> list[str]:
        template = self.arguments.get(name, self.argument)
        if self.written_for != "wandb" or name in self.arguments or not template.startswith("-"):
            return words_for(template, name, value)
        if isinstance(value, bool) and macros.NO_BOOLEAN_FLAGS in self.words:
            return [f"--{name}"] if value else []
        return words_for(template, name, str(value))  # W&B's agent writes values as Python does

    def _with_folder(self, word: str, folder: Path) -> str:
        filled = word.replace(TRIAL_FOLDER, str(folder))
        key, equals, value = filled.partition("=")
        is_hydras = key.startswith("hydra.") or not self.argument.startswith("-")
        if filled != word and equals and is_hydras and not key.startswith("-"):
            return f"{key}={_hydra_text(value)}"
        return filled


def spread(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The parameter "." holds several values that are drawn together."""
    values = dict(parameters)
    return {**values.pop(".", {}), **values}


def read_template(template: object) -> str:
    if not isinstance(template, str) or "{value}" not in template:
        problem = 'expected a template in quotes, such as "--{name}={value}" or "{name}={value}".'
        raise ConfigError(problem, ("argument",))
    return template.strip()


def split_templates(parameters: Any) -> tuple[Any, dict[str, str]]:
    """The `parameters` of a sweep without their `argument` keys, and those templates by name."""
    templates: dict[str, str] = {}

    def without_template(name: str, spec: Any) -> Any:
        if not isinstance(spec, Mapping) or "argument" not in spec:
            return spec
        with under(name):
            templates[name] = read_template(spec["argument"])
        return {key: value for key, value in spec.items() if key != "argument"}

    if isinstance(parameters, Mapping):
        parameters = {name: without_template(name, spec) for name, spec in parameters.items()}
    return parameters, templates


def words_for(template: str, name: str, value: Any) -> list[str]:
    """A template that begins with no dash is Hydra's, which has its own way to quote."""
    fields = {"name": name, "value": as_text(value) if template[0] == "-" else for_hydra(value)}
    return [re.sub("{(name|value)}", lambda m: fields[m[1]], word) for word in template.split()]


def as_text(value: Any) -> str:
    """Text as it is, and all else so that JSON and YAML read it alike."""
    return value if isinstance(value, str) else _literal(value, _json_text, _json_text)


def for_hydra(value: Any) -> str:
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
