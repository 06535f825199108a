"""Splits a command line by subcommand and by option, so that a value can be put in its place."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lightning_hpo.runtime.options.option import Option, key_of

_FLAG = re.compile(r"--?[^\W\d]|--$")


@dataclass(frozen=True)
class Grammar:
    """What one parser, or one subcommand, takes.

    Args:
        options: Its declared options.
        subcommand: The grammar that a word selects, if it names a subcommand.
        undeclared: The option for a name that is taken without being declared.
        positionals: How many positional words it takes before it stops looking for options.
    """

    options: Sequence[Option]
    subcommand: Callable[[str], Grammar | None] = lambda word: None
    undeclared: Callable[[str], Option | None] = lambda key: None
    positionals: int | None = None

    def declared(self, key: str) -> Option | None:
        flagged = (option for option in self.options if option.has_flag(key))
        named = (option for option in self.options if key_of(option.name) == key_of(key))
        return next(flagged, None) or next(named, None)


@dataclass
class Section:
    """The words that one grammar reads: each flag with its values, and each other word alone."""

    grammar: Grammar
    opening: list[str]
    groups: list[tuple[Option | None, list[str]]] = field(default_factory=list)

    def set(self, option: Option, words: list[str], is_last: bool) -> None:
        """Put these words in place of any that the option has."""
        self.groups = [group for group in self.groups if option.merges or group[0] is not option]
        place = len(self.groups)
        if option.length is None and not is_last:  # a list would swallow the subcommand
            flags = (i for i, group in enumerate(self.groups) if _FLAG.match(group[1][0]))
            place = max(flags, default=place)
        if words:
            self.groups.insert(place, (option, words))


def split(words: Sequence[str], grammar: Grammar) -> list[Section]:
    """A section for the parser and for each subcommand, and one for words that none looks at."""
    sections = [Section(grammar, [])]
    rest, positionals = list(words), 0
    while rest:
        word, section = rest.pop(0), sections[-1]
        is_flag = bool(_FLAG.match(word))
        inner = None if is_flag else section.grammar.subcommand(word)
        if inner is not None:
            sections.append(Section(inner, [word]))
            positionals = 0
        elif positionals == section.grammar.positionals and _ends_with_a_script(section):
            return [Section(Grammar([]), list(words))]  # a launcher, such as torchrun
        elif word == "--" or (not is_flag and positionals == section.grammar.positionals):
            return [*sections, Section(Grammar([]), [word, *rest])]
        elif is_flag:
            section.groups.append(_take_group(word, rest, section.grammar))
        else:
            section.groups.append((None, [word]))
            positionals += 1
    return sections


def _ends_with_a_script(section: Section) -> bool:
    return any(words[-1].endswith(".py") for option, words in section.groups[-1:] if not option)


def _take_group(word: str, rest: list[str], grammar: Grammar) -> tuple[Option | None, list[str]]:
    flag, equals, _ = word.partition("=")
    option = next((each for each in grammar.options if each.has_flag(flag)), None)
    is_switch = option is not None and key_of(flag) in map(key_of, option.switches)
    words = [word]
    if equals or is_switch:
        return option, words
    length = 1 if option is None else option.length
    while rest and len(words) - 1 != length and not _FLAG.match(rest[0]):
        if (option is None or length is None) and grammar.subcommand(rest[0]):
            break
        words.append(rest.pop(0))
    return option, words


def join(sections: Sequence[Section]) -> list[str]:
    words = []
    for section in sections:
        words += section.opening
        words += [word for _, group in section.groups for word in group]
    return words


def find(sections: Sequence[Section], key: str) -> tuple[Section, Option] | None:
    """The option that a name means. A subcommand's hides its parent's."""
    for section in reversed(sections):
        option = section.grammar.declared(key) or section.grammar.undeclared(key)
        if option is not None:
            return section, option
    return None
