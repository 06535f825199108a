"""Checks of the values that users type, with messages that name the fix."""

from __future__ import annotations

import difflib
import inspect
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

from lightning_hpo.core.errors import ConfigError

T = TypeVar("T")

_MOST_NAMES_LISTED = 15
BOOLEAN_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def nearest_name(name: object, known: Iterable[str]) -> str | None:
    """The known name of which this one may be a misspelling."""
    spellings = {each.lower(): each for each in sorted(known)}
    matches = difflib.get_close_matches(str(name).lower(), spellings, n=1)
    return spellings[matches[0]] if matches else None


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence with the nearest of the known names or, if none is near, with all of them."""
    names = sorted(known)
    nearest = nearest_name(name, names)
    if nearest is not None:
        return f"Did you mean {nearest!r}?"
    if not names:
        return "There are none to choose from."
    more = ", ..." if len(names) > _MOST_NAMES_LISTED else "."
    return f"Choose from: {', '.join(names[:_MOST_NAMES_LISTED])}{more}"


def keyword(value: object, known: Collection[str], key: str) -> str:
    """The known word that `value` spells, in any letter case."""
    for word in known:
        if isinstance(value, str) and value.strip().lower() == word.lower():
            return word
    raise ConfigError(f"{value!r} is not known. {suggest(value, known)}", (key,))


def mapping(value: object, *key: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ConfigError(f"expected keys with values, got {value!r}.", key)
    return dict(value)


def known_keys(
    section: Mapping[str, Any], known: Collection[str], hints: Collection[str] = ()
) -> dict[str, Any]:
    """The section with its keys spelled as they are known, in whichever letter case they came.

    `hints` are the keys to list in an error, if not all are worth it.
    """
    result: dict[str, Any] = {}
    spellings = {name.lower(): name for name in known}
    for key, value in section.items():
        name = spellings.get(str(key).lower())
        if name is None:
            offered = hints if hints and nearest_name(key, known) is None else known
            raise ConfigError(f"unknown key. {suggest(key, offered)}", (str(key),))
        if name in result:
            raise ConfigError("this key is given twice.", (str(key),))
        result[name] = value
    return result


def take(section: dict[str, Any], name: str) -> Any:
    """Remove a key in whichever letter case it has, and return its value or None."""
    return section.pop(next((k for k in section if str(k).lower() == name.lower()), name), None)


def number(value: Any, key: str, least: float = -math.inf, most: float = math.inf) -> float:
    """A finite number. Text counts, since PyYAML reads `1e-3` as text."""
    try:
        result = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise ConfigError(f"expected a finite number, got {value!r}.", (key,))
    if not least <= result <= most:
        limits = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise ConfigError(f"must be {limits}, got {value!r}.", (key,))
    return result


def integer(value: Any, key: str, least: float = -math.inf, most: float = math.inf) -> int:
    result = number(value, key, least, most)
    if not result.is_integer():
        raise ConfigError(f"expected a whole number, got {value!r}.", (key,))
    return value if isinstance(value, int) else int(result)


def boolean(value: Any, key: str) -> bool:
    word = str(value).strip().lower()
    if word not in BOOLEAN_WORDS:
        raise ConfigError(f"expected true or false, got {value!r}.", (key,))
    return BOOLEAN_WORDS[word]


def accepted_options(factory: Callable[..., Any], skip: int = 0) -> list[str]:
    """The named arguments of `factory`, after its first `skip`."""
    arguments = list(inspect.signature(factory).parameters.values())[skip:]
    return [a.name for a in arguments if a.kind not in (a.VAR_KEYWORD, a.VAR_POSITIONAL)]


def construct(factory: Callable[..., T], *arguments: Any, options: Mapping[str, Any]) -> T:
    """Call `factory` with a config section as keywords, refusing those that it does not take."""
    kinds = {a.kind for a in inspect.signature(factory).parameters.values()}
    accepted = {name.lower(): name for name in accepted_options(factory, len(arguments))}
    for key in options:
        if str(key).lower() not in accepted and inspect.Parameter.VAR_KEYWORD not in kinds:
            raise ConfigError(f"unknown option. {suggest(key, accepted.values())}", (str(key),))
    return factory(*arguments, **{accepted.get(str(k).lower(), k): v for k, v in options.items()})
