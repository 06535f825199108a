"""argparse, and what is built on it, such as Hugging Face's HfArgumentParser."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from lightning_hpo.runtime.options.command_line import UNREADABLE, CommandLine
from lightning_hpo.runtime.options.grammar import Grammar
from lightning_hpo.runtime.options.option import Option, on_and_off
from lightning_hpo.runtime.options.patching import Patch

_METHODS = (
    "parse_args",
    "parse_known_args",
    "parse_intermixed_args",
    "parse_known_intermixed_args",
)


def adapt(module: ModuleType, line: CommandLine) -> list[Patch]:
    def parse(original: Any, parser: Any, args: Any = None, namespace: Any = None) -> Any:
        words = sys.argv[1:] if args is None else list(args)
        if not all(isinstance(word, str) for word in words):
            return original(parser, words, namespace)
        return line.parse(
            words,
            _grammar(parser),
            lambda words: original(parser, words, namespace),
            _read,
            is_mutable=True,
        )

    patches = [Patch(module.ArgumentParser, name, parse) for name in _METHODS]
    return [*patches, noting_complaints(module.ArgumentParser, line)]


def noting_complaints(parser_class: type, line: CommandLine) -> Patch:
    def error(original: Any, parser: Any, message: str, *rest: Any, **keywords: Any) -> Any:
        line.complaint = message
        return original(parser, message, *rest, **keywords)

    return Patch(parser_class, "error", error)


def _read(result: Any, option: Option) -> Any:
    namespace = result[0] if isinstance(result, tuple) else result
    return getattr(namespace, option.name, UNREADABLE)


def _grammar(parser: argparse.ArgumentParser) -> Grammar:
    positionals = [action.nargs for action in parser._get_positional_actions()]
    has_remainder = argparse.REMAINDER in positionals
    return Grammar(
        options_of(parser._actions),
        subcommands_of(parser, lambda name, subparser: _grammar(subparser)),
        positionals=positionals.index(argparse.REMAINDER) if has_remainder else None,
    )


def subcommands_of(
    parser: argparse.ArgumentParser, grammar: Callable[[str, Any], Grammar]
) -> Callable[[str], Grammar | None]:
    def subcommand(word: str) -> Grammar | None:
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction) and word in action.choices:
                return grammar(word, action.choices[word])
        return None

    return subcommand


def options_of(actions: Sequence[argparse.Action]) -> list[Option]:
    """Actions that store under one name, such as --cuda and --no-cuda, are one option."""
    by_name: dict[str, list[argparse.Action]] = {}
    for action in actions:
        if action.option_strings and not isinstance(action, argparse._HelpAction):
            by_name.setdefault(action.dest, []).append(action)
    return [_option(name, group) for name, group in by_name.items()]


def _option(name: str, actions: list[argparse.Action]) -> Option:
    switches: dict[str, Any] = {}
    for action in actions:
        if action.nargs == 0 and action.const is None:
            switches.update(on_and_off(action.option_strings))
        elif action.nargs == 0:
            switches.update(dict.fromkeys(action.option_strings, action.const))
    valued = [action for action in actions if action.nargs != 0]
    main = (valued or actions)[0]
    lengths: dict[Any, int | None] = {None: 1, "?": 1, "*": None, "+": None, "...": None}
    repeating = (argparse._AppendAction, argparse._CountAction)
    return Option(
        name,
        flags=[flag for action in valued for flag in action.option_strings],
        switches=switches,
        default=actions[0].default,
        length=main.nargs if isinstance(main.nargs, int) else lengths.get(main.nargs),
        repeats=isinstance(main, repeating) and not isinstance(main, argparse._ExtendAction),
        choices=main.choices if isinstance(main.choices, (list, tuple)) else (),
        convert=main.type if callable(main.type) else str,
    )
