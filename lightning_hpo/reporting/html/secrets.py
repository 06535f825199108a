"""Keeps tokens and passwords out of the page, which people pass on.

The page never holds the config, and of a command only the words that cannot be secret. Errors and
parameters may repeat a secret, so those are searched for the ones that we know, and for the forms
that secrets usually have.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from lightning_hpo.storage.state import SweepState

HIDDEN = "[hidden]"
_SHORTEST = 6  # hiding anything shorter would garble ordinary words
_SECRET_WORD = (
    r"(?:token|key|secret|pass(?:word|wd|phrase)?|pwd|auth(?:orization)?|credentials?|cookie|dsn"
    r"|webhook)"
)
_SECRET_NAME = re.compile(rf"{_SECRET_WORD}(?:[_-]?(?:id|url))?$", re.IGNORECASE)
_RANDOM = re.compile(r"(?=[A-Za-z]{0,40}\d)(?=\d{0,40}[A-Za-z])[A-Za-z\d]{16}")
_USUAL_FORMS = re.compile(
    r"(?<=://)[^/\s@]{1,200}(?=@)"  # the user and password of a URL
    r"|(?<=[?&])(?:[\w-]{1,40}=[^\s&'\"]+)"  # its query
    r"|(?<=Bearer )[\w.~+/=-]{8,}"
    r"|\b(?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|AIza|eyJ)"
    r"(?=[\w-]{0,60}[\dA-Z])[\w.-]{16,}"
)
_OPTION = re.compile(r"--[A-Za-z][\w.+-]*|-[A-Za-z]")
_NAME = re.compile(r"[-+]{0,2}[A-Za-z_][\w.+/@-]*")
_HARMLESS = re.compile(
    r"[-+]?\d{0,10}\.?\d{1,20}(?:e[-+]?\d+)?|(?i:true|false|null|none|auto|cpu|gpu|cuda)"
    r"|fit|train|sweep|tune|--|[\w./-]+\.(?:py|sh|ya?ml|json|toml)"
)


class Secrets:
    def __init__(self, sweep: SweepState) -> None:
        header = sweep.header
        config = (header.config if header else None) or {}
        commands = [config.get("command") or [], (header.argv if header else None) or []]
        known = set(_named_secrets([config, header and header.defaults]))
        known |= {text for text in _texts(config) if _RANDOM.search(text) and "/" not in text}
        values = [pair for words in commands for pair in _hidden_values(words)]
        known |= {value for name, value in values if _SECRET_NAME.search(name)}
        known |= {part for _, value in values for part in value.split("/") if _RANDOM.search(part)}
        # A default that is also tuned is a choice. A parameter that never changes may be a token.
        tried = {text for trial in sweep.trials for text in _texts(trial.parameters)}
        named = [set(_named_secrets(trial.parameters)) for trial in sweep.trials]
        known -= {text for text in tried if not _RANDOM.search(text)}
        known |= set.intersection(*named) if named else set()
        known |= {
            text for each in named for text in each if _RANDOM.search(text) or sweep.is_history
        }
        self._known = sorted((s for s in known if len(s) >= _SHORTEST), key=len, reverse=True)
        # Any other word of a command may be a password too, but is more likely a data set's name.
        words = {value for _, value in values if len(value) >= _SHORTEST and "/" not in value}
        self._words = [
            re.compile(rf"(?<![\w/.]){re.escape(word)}(?![\w/]|\.\w)") for word in words - tried
        ]

    def hide_in_error(self, error: str) -> str:
        text: str = self.hide(error)
        for word in self._words:
            text = word.sub(HIDDEN, text)
        return text

    def hide(self, data: Any) -> Any:
        """The same text, list or mapping, without any secret in its values."""
        if isinstance(data, dict):
            return {key: self.hide(value) for key, value in data.items()}
        if isinstance(data, list):
            return [self.hide(value) for value in data]
        if not isinstance(data, str):
            return data
        for secret in self._known:
            data = data.replace(secret, HIDDEN)
        return _USUAL_FORMS.sub(HIDDEN, data)


def public_command(words: Sequence[str], tuned: Collection[str] = ()) -> str:
    """A shell line of the words that cannot be secret: names, numbers and `tuned` values."""
    shown = []
    for prefix, _, value, is_public in _parts(words, tuned):
        if not is_public:
            shown.append(prefix + HIDDEN)
        else:  # a variable's name must stay outside the quotes
            shown.append(prefix + shlex.quote(value))
    return " ".join(shown)


def _hidden_values(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    return ((name, value) for _, name, value, is_public in _parts(words, ()) if not is_public)


def _parts(words: Sequence[str], tuned: Collection[str]) -> Iterator[tuple[str, str, str, bool]]:
    """For each word: its "name=" if any, the name that it goes by, its value, and if that shows."""
    before, has_program = "", False
    for word in words:
        name, equals, value = word.partition("=")
        if not (equals and value.strip("=") and _NAME.fullmatch(name)):
            name, equals, value = before, "", word
        is_program = not equals and (not has_program or before == "-m")
        has_program |= is_program
        is_option = not equals and bool(_OPTION.fullmatch(word)) and not _RANDOM.search(word)
        is_harmless = value in tuned or bool(_HARMLESS.fullmatch(value))
        is_public = is_program or is_option or (is_harmless and not _SECRET_NAME.search(name))
        yield name + equals if equals else "", name, value, is_public
        before = word if is_option else ""


def _named_secrets(data: Any, is_secret: bool = False) -> Iterator[str]:
    if isinstance(data, dict):
        for key, value in data.items():
            if not isinstance(value, (int, float)):  # as most parameters are
                yield from _named_secrets(value, bool(_SECRET_NAME.search(str(key)[-40:])))
    elif isinstance(data, list):
        for value in data:
            yield from _named_secrets(value, is_secret)
    elif isinstance(data, str) and is_secret:
        yield data


def _texts(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, (dict, list)):
        for value in data.values() if isinstance(data, dict) else data:
            yield from _texts(value)
