"""One option of a script, whichever library declared it, and the words that give it a value."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from lightning_hpo.core.arguments import as_text
from lightning_hpo.core.checks import BOOLEAN_WORDS
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime.options.comparing import is_same

_NULL_WORDS = ("null", "None", "none")
_TRUE_WORDS = ("true", "True", "1", "yes")
_FALSE_WORDS = ("false", "False", "0", "no", "")  # only the empty text is false to `type=bool`


class Spelling(NamedTuple):
    words: list[str]
    expected: Any  # what the parser should make of them


@dataclass(frozen=True)
class Option:
    """What must be known of an option to give it a value.

    Args:
        name: The name under which the script finds the value.
        flags: Those that are followed by a value.
        switches: Flags that stand alone, with the value that each sets.
        default: The value if no flag is given.
        length: How many words follow a flag; None for any number.
        repeats: Whether a list is given by repeating the flag, or a count by repeating the switch.
        merges: Whether a later value is merged with an earlier one, which must then stay.
        choices: The legal values, if they are listed.
        convert: Makes a value of a word, if the library lets that be tried.
        write: Makes a word of any value, if the library has a syntax for that.
    """

    name: str
    flags: Sequence[str] = ()
    switches: Mapping[str, Any] = field(default_factory=dict)
    default: Any = None
    length: int | None = 1
    repeats: bool = False
    merges: bool = False
    choices: Sequence[Any] = ()
    convert: Callable[[str], Any] | None = None
    write: Callable[[Any], str] | None = None

    def has_flag(self, key: str) -> bool:
        return any(key_of(flag) == key_of(key) for flag in (*self.flags, *self.switches))

    def spell(self, key: str, value: Any) -> Spelling:
        """The words for a value of the parameter `key`, which names this option or a flag of it."""
        value = self._meant(key, value)
        for switch, setting in self.switches.items():
            if type(setting) is type(value) and setting == value:
                return Spelling([switch], value)
        if not self.flags:
            return Spelling(self._switched(value), value)
        if value is None and self.default is None and self.write is None:
            return Spelling([], None)
        flag = next((each for each in self.flags if key_of(each) == key_of(key)), None)
        flag = flag or max(self.flags, key=len)
        if self.repeats and isinstance(value, list):
            return Spelling([word for each in value for word in self._given(flag, each)], value)
        return Spelling(self._given(flag, value), value)

    def _meant(self, key: str, value: Any) -> Any:
        if isinstance(value, bool) and self.flags and self._holds_text():
            return self._boolean_as_text(value)
        is_boolean = self.convert is bool or not (self.flags or self.repeats)
        if is_boolean and value not in list(self.switches.values()):
            value = BOOLEAN_WORDS.get(str(value).lower(), value)
        if is_boolean and value in (0, 1) and isinstance(self.default, bool):
            value = bool(value)
        if key_of(key) == key_of(self.name) or not isinstance(value, bool):
            return value
        for switch, setting in self.switches.items():
            if key_of(switch) == key_of(key):  # such as `no_cuda`, which is stored as `cuda`
                otherwise = not setting if isinstance(setting, bool) else self.default
                return setting if value else otherwise
        return value

    def _holds_text(self) -> bool:
        known = [self.default, *self.choices]
        is_untyped = self.convert in (None, str) and self.write is None
        return is_untyped and any(str(each).lower() in BOOLEAN_WORDS for each in _texts(known))

    def _boolean_as_text(self, value: bool) -> str:
        """In the words that the script itself uses."""
        for text in _texts([self.default, *self.choices]):
            if BOOLEAN_WORDS.get(text.lower()) is value:
                return text
        words = list(BOOLEAN_WORDS)
        opposite = words[(words.index(self.default.lower()) + len(words) // 2) % len(words)]
        return opposite.capitalize() if self.default.istitle() else opposite

    def _switched(self, value: Any) -> list[str]:
        if self.repeats and isinstance(value, int):
            return [next(iter(self.switches))] * (value - (self.default or 0))
        if value == self.default or (value is False and self.default is None):
            return []
        known = " and ".join(self.switches)
        raise ConfigError(f"the script has only {known}, which cannot give {as_text(value)}.")

    def _given(self, flag: str, value: Any) -> list[str]:
        if self.length != 1 and isinstance(value, dict):
            value = [part for item in value.items() for part in item]
        if self.length == 1 or not isinstance(value, list):
            return [f"{flag}={self._word(value)}"]
        if len(value) == 1:
            return [f"{flag}={self._word(value[0])}"]
        return [flag, *(_without_exponent(each) or self._word(each) for each in value)]

    def _word(self, value: Any) -> str:
        if self.write is not None:
            return self.write(value)
        candidates = list(_candidates(value))
        if self.convert is not None and len(candidates) > 1:
            for word in candidates:
                with suppress(Exception):  # the script's own converter may raise anything
                    if is_same(self.convert(word), value):
                        return word
        if value is None:
            raise ConfigError("null needs an option whose default in the script is None.")
        is_whole = isinstance(value, float) and self.convert is None  # fits int and float alike
        return candidates[-1] if is_whole else candidates[0]


def as_whole_number(value: Any) -> Any:
    """For an option of integers."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def key_of(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


def on_and_off(flags: Sequence[str]) -> dict[str, bool]:
    """The switches of an option that has flags such as --cuda and --no-cuda."""
    negations = {prefix + key_of(flag) for flag in flags for prefix in ("no", "no_")}
    nested = {".no_".join(key_of(flag).rsplit(".", 1)) for flag in flags if "." in flag}
    return {flag: key_of(flag) not in negations | nested for flag in flags}


def _texts(values: Sequence[Any]) -> list[str]:
    return [each for each in values if isinstance(each, str)]


def _candidates(value: Any) -> Iterator[str]:
    if value is None:
        yield from _NULL_WORDS
    elif isinstance(value, bool):
        yield from _TRUE_WORDS if value else _FALSE_WORDS
    elif isinstance(value, float) and repr(value).endswith(".0"):
        yield from (as_text(value), str(int(value)))
    elif isinstance(value, list):
        yield as_text(value)
        yield from (separator.join(map(as_text, value)) for separator in ", ")
        yield repr(value)
    elif isinstance(value, dict):
        yield from (as_text(value), repr(value))
    else:
        yield as_text(value)


def _without_exponent(value: Any) -> str:
    """argparse takes -1e-05 for a flag."""
    if isinstance(value, float) and value < 0 and "e" in repr(value):
        return format(Decimal(repr(value)), "f")
    return ""
