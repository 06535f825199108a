"""A trial's command line: what each library's adapter talks to."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from lightning_hpo.core.arguments import Command, as_text, spread
from lightning_hpo.core.checks import suggest
from lightning_hpo.core.errors import ConfigError, FatalConfigError
from lightning_hpo.core.macros import JSON_MACROS
from lightning_hpo.runtime.options.comparing import is_same
from lightning_hpo.runtime.options.grammar import Grammar, find, join, split
from lightning_hpo.runtime.options.option import Option, Spelling

UNREADABLE: Any = object()
_NAMED_VALUE = re.compile(r"(--)?([^\s=]*\{name\}[^\s=]*)(?(1)[= ]|=)\{value\}")
_WAY_OUT = "If the script is right as it is, give the parameter its own `argument` template."
_WAYS_TO_ASK = {
    "wandb": "calling wandb.init, and the `command` has no ${args}, so it cannot have this value",
    "nni": "calling nni.get_next_parameter, so it cannot have this value. To give it options "
    "instead, write `command`",
}


@dataclass(eq=False)
class Argument:
    """A tuned value on its way to the script.

    Args:
        name: The parameter's name.
        key: The option's name, by the sweep's template.
        value: The sampled value.
        spelling: Its words in the command at present.
        is_flag: Whether the template makes a flag of it, rather than an override.
        is_offered: Whether any parser has seen it.
        is_taken: Whether any parser has had an option for it.
        is_bypassed: Whether a parser has given that option another value, without seeing ours.
    """

    name: str
    key: str
    value: Any
    spelling: Spelling
    is_flag: bool
    is_offered: bool = False
    is_taken: bool = False
    is_bypassed: bool = False


class CommandLine:
    """Keeps `sys.argv` and the trial's command in step with what the parsers are given.

    `present` holds the value of each option that has been parsed, by the name that would tune it.
    """

    def __init__(
        self,
        command: Command,
        parameters: Mapping[str, Any],
        folder: Path,
        on_respelt: Callable[[list[str]], None],
    ) -> None:
        self.present: dict[str, Any] = {}
        self.on_respelt = on_respelt
        self.on_problem: Callable[[], None] = lambda: None
        self.words = command.for_trial(parameters, folder)
        self.arguments = list(_arguments(command, parameters))
        self.parameters, self._written_for = parameters, command.written_for
        # Whether the values reach the script only if it asks its tool for them.
        self._must_ask = not command.adds_words and set(command.words).isdisjoint(JSON_MACROS)
        self._has_asked = False
        self.complaint = ""  # the last thing that a parser found fault with
        self._problem: ConfigError | None = None
        self._known: set[str] = set()
        self._read_again: dict[str, Callable[[], Any]] = {}  # by parameter
        self.is_parsing = False
        self._program_length = len(self.words) - len(sys.argv[1:])
        # A shell script may add words of its own, which a change to our command cannot reach.
        self.is_wrapped = self.words[self._program_length :] != sys.argv[1:]

    def verify(self) -> None:
        """Raise a ConfigError if a value did not arrive, or no parser had an option for it."""
        self.raise_problem()
        if self._must_ask:
            problem = f"the script trains without {_WAYS_TO_ASK[str(self._written_for)]}."
            self.refuse(next(iter(self.parameters)), problem)
        if self._has_asked:
            return
        for each in self.arguments:
            if each.is_bypassed and not each.is_taken:
                problem = (
                    "the script has this option, but its parser is not given the words of the "
                    'command. A shell script must pass them on with "$@".'
                )
                self.refuse(each.name, f"{problem} {_WAY_OUT}")
        self._refuse_unknown()

    def tuned_values(self) -> dict[str, Any]:
        """By parameter, as the script holds them by now, where it can have changed them."""
        values = {name: read() for name, read in self._read_again.items()}
        return {name: v for name, v in values.items() if type(v) in (bool, int, float, str)}

    def note_all_read(self) -> None:
        """The script has asked its tool for the values, so they need no options."""
        self._must_ask, self._has_asked = False, True

    def raise_problem(self) -> None:
        if self._problem is not None:
            raise self._problem from None

    def refuse(self, name: str, problem: str) -> NoReturn:
        self._raise(FatalConfigError(problem, ("hyperopt", "parameters", name)))

    def _raise(self, problem: FatalConfigError) -> NoReturn:
        if self._problem is None:
            self._problem = problem
            self.on_problem()
        raise self._problem from None

    def _refuse_unknown(self) -> None:
        for each in self.arguments:
            if each.is_offered and not each.is_taken:
                near = suggest(each.key, self._known)
                self.refuse(each.name, f"the script has no such option. {near} {_WAY_OUT}")

    def among(self, words: Sequence[str]) -> list[Argument]:
        """The arguments that these words hold. A script may parse other words than its own."""
        return [
            each
            for each in self.arguments
            if _index(words, each.spelling.words) is not None
            and (each.spelling.words or self.is_own(words))
        ]

    def is_own(self, words: Sequence[str]) -> bool:
        """Whether these are the process's arguments, or what another parser left of them."""
        own = sys.argv[1:]
        return not own or not set(own).isdisjoint(words)

    def respell(self, words: Sequence[str], grammar: Grammar) -> list[str]:
        """The words with each value that this grammar takes spelt as it needs, in its place."""
        words = list(words)
        waiting = [each for each in self.among(words) if each.is_flag and not each.is_taken]
        sections = split(words, grammar)
        unread = sections[-1].opening  # such words are passed on, or read by hand
        places = []
        for each in waiting:
            each.is_offered |= _index(unread, each.spelling.words) is None
            self._known.update(one.name for part in sections for one in part.grammar.options)
            place = find(sections, each.key)
            if place is not None:
                places.append((each, place[1]))
        # A class goes before its arguments. A list needs another flag between it and a subcommand.
        places.sort(key=lambda place: (place[1].length is None, place[0].key.count(".")))
        for each, option in places:
            words = self._give(each, option, words, grammar)
        return words

    def _give(
        self, each: Argument, option: Option, words: list[str], grammar: Grammar
    ) -> list[str]:
        try:
            spelling = option.spell(each.key, self._value_for(option, each.value))
        except ConfigError as error:
            self.refuse(each.name, error.problem)

        def put(others: list[str]) -> list[str]:
            sections = split(others, grammar)
            section, same_option = find(sections, each.key) or (sections[-1], option)
            section.set(same_option, spelling.words, is_last=section is sections[-1])
            return join(sections)

        return self.replace(each, spelling, words, put)

    def _value_for(self, option: Option, value: Any) -> Any:
        """An option of plain text gets "True" or "None" from W&B, and its script expects that."""
        is_text = option.convert in (None, str) and option.write is None and not option.repeats
        if self._written_for == "wandb" and is_text and option.flags and option.length == 1:
            return str(value) if isinstance(value, (bool, list, dict, type(None))) else value
        return value

    def replace(
        self,
        argument: Argument,
        spelling: Spelling,
        words: list[str],
        put: Callable[[list[str]], list[str]],
    ) -> list[str]:
        """Give an argument new words, which `put` places among all the other words."""
        old = argument.spelling.words
        argument.spelling, argument.is_taken = spelling, True

        def edit(before: list[str]) -> list[str]:
            start = _index(before, old)
            if start is None:
                return before
            head, tail = before[:start], before[start + len(old) :]
            return head + spelling.words + tail if self.is_wrapped else put(head + tail)

        return self.edit(words, edit)

    def edit(self, words: list[str], change: Callable[[list[str]], list[str]]) -> list[str]:
        """Make one change to a parser's words, to `sys.argv` and to the trial's command."""
        changed = change(list(words))
        sys.argv[1:] = change(sys.argv[1:])
        start = 0 if self.is_wrapped else self._program_length
        whole = self.words[:start] + change(self.words[start:])
        if whole != self.words:
            self.words = whole
            self.on_respelt(whole)
        return changed

    @contextmanager
    def parsing(self, arguments: Sequence[Argument]) -> Iterator[None]:
        """A parser that refuses a command with tuned values ends the sweep."""
        try:
            yield
        except SystemExit as error:
            if error.code and arguments:
                self._blame(arguments, self.complaint or "Its output says why.")
            raise
        except Exception as error:
            if arguments:
                self._blame(arguments, str(error))
            raise

    def _blame(self, arguments: Sequence[Argument], complaint: str) -> NoReturn:
        self.raise_problem()
        self._refuse_unknown()
        values = ", ".join(f"{each.name}={as_text(each.value)}" for each in arguments)
        problem = f"the script refused its arguments, with {values}. {complaint}"
        self._raise(FatalConfigError(problem, ("command",)))

    def parse(
        self,
        words: Sequence[str],
        grammar: Grammar,
        parse: Callable[[list[str]], Any],
        read: Callable[[Any, Option], Any],
        is_mutable: bool = False,
    ) -> Any:
        """Respell the words, parse them, and check the result.

        Args:
            words: What the parser was about to read.
            grammar: What it takes.
            parse: The library's own parsing.
            read: Finds an option's value in the result, or gives UNREADABLE.
            is_mutable: Whether `read` would show what the script assigns to an option later.
        """
        if self.is_parsing:  # a subparser, whose words are respelt already
            return parse(list(words))
        arguments, is_own = self.among(words), self.is_own(words)
        words = self.respell(words, grammar)
        self.is_parsing = True
        try:
            with self.parsing(arguments):
                result = parse(list(words))
        finally:
            self.is_parsing = False
        sections = split(words, grammar)
        options = (option for section in sections for option in section.grammar.options)
        self.note(((option.name, read(result, option)) for option in options), words, is_own)
        for each in self.arguments:
            place = find(sections, each.key) if each.is_flag else None
            parsed = UNREADABLE if place is None else read(result, place[1])
            if each in arguments:
                self.check(each, parsed)
                if is_mutable and place is not None:
                    self._read_again[each.name] = functools.partial(read, result, place[1])
            elif parsed is not UNREADABLE:
                each.is_bypassed |= not is_same(parsed, each.value)
        return result

    def note(self, values: Iterable[tuple[str, Any]], words: Sequence[str], is_own: bool) -> None:
        """A parser without words may have what a subcommand or another parser has left, which is
        nothing. Or it may be asked for its defaults, so it changes no value that is known.
        """
        if is_own or not words:
            read = {name: value for name, value in values if value is not UNREADABLE}
            self.present = self.present | read if is_own else read | self.present

    def check(self, argument: Argument, parsed: Any) -> None:
        expected = argument.spelling.expected
        is_unset_switch = expected is False and parsed is None and not argument.spelling.words
        if parsed is not UNREADABLE and not is_unset_switch and not is_same(parsed, expected):
            problem = f"the value {expected!r} reached the script as {parsed!r}. {_WAY_OUT}"
            self.refuse(argument.name, problem)


def _arguments(command: Command, parameters: Mapping[str, Any]) -> Iterator[Argument]:
    """Any other template is written as it is, and not judged."""
    template = _NAMED_VALUE.fullmatch(command.argument)
    if template is None or template[2].startswith("-") or not command.adds_words:
        return
    for name, value in spread(parameters).items():
        if name not in command.arguments:
            spelling = Spelling(command.words_for(name, value), value)
            key = template[2].replace("{name}", name)
            yield Argument(name, key, value, spelling, is_flag=bool(template[1]))


def _index(words: Sequence[str], part: list[str]) -> int | None:
    """Where the last run of these words begins."""
    starts = range(len(words) - len(part), -1, -1)
    return next((i for i in starts if list(words[i : i + len(part)]) == part), None)
