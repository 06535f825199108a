"""jsonargparse, and LightningCLI, which is built on it."""

from __future__ import annotations

import dataclasses
import sys
from types import ModuleType
from typing import Any

from lightning_hpo.core.arguments import as_text
from lightning_hpo.runtime.options import references
from lightning_hpo.runtime.options.command_line import UNREADABLE, CommandLine
from lightning_hpo.runtime.options.for_argparse import noting_complaints, options_of, subcommands_of
from lightning_hpo.runtime.options.for_hydra import leaves
from lightning_hpo.runtime.options.grammar import Grammar
from lightning_hpo.runtime.options.option import Option, as_whole_number
from lightning_hpo.runtime.options.patching import Patch


def adapt(module: ModuleType, line: CommandLine) -> list[Patch]:
    def parse_args(original: Any, parser: Any, args: Any = None, *rest: Any, **more: Any) -> Any:
        words = sys.argv[1:] if args is None else list(args)
        if line.is_parsing:
            return original(parser, words, *rest, **more)
        arguments, is_own = line.among(words), line.is_own(words)

        def parse(words: list[str]) -> Any:
            config = original(parser, words, *rest, **more)
            if parser.parser_mode == "omegaconf" and arguments:
                followers = references.follow(line, _sources(parser, config), words)
                if followers:
                    words = line.edit(words, lambda before: before + followers)
                    config = original(parser, words, *rest, **more)
            return config

        def read(config: Any, option: Option) -> Any:
            return _read(_levels(parser, config), option.name)

        known = dict(line.present)
        config = line.parse(words, _grammar(parser), parse, read)
        line.present = known  # the declared options leave out the arguments of chosen classes
        for level_parser, _, level in _levels(parser, config):
            line.note(settable(level_parser, level).items(), words, is_own)
        return config

    parser_class = module.ArgumentParser
    return [Patch(parser_class, "parse_args", parse_args), noting_complaints(parser_class, line)]


def _grammar(parser: Any) -> Grammar:
    hints = {each.dest: each._typehint for each in parser._actions if hasattr(each, "_typehint")}

    def typed(option: Option) -> Option:
        def write(value: Any) -> str:
            return as_text(as_whole_number(value) if hints[option.name] is int else value)

        return dataclasses.replace(option, write=write, merges=True)

    declared = (each for each in options_of(parser._actions) if not each.name.endswith(".help"))
    options = [typed(each) if each.name in hints else each for each in declared]

    def nested(key: str) -> Option | None:
        """Such as an argument of whichever class `--model` names."""
        if any(key.startswith(f"{name}.") for name in hints):
            return Option(key, [f"--{key}"], write=as_text)
        return None

    return Grammar(options, subcommands_of(parser, lambda name, inner: _grammar(inner)), nested)


def settable(parser: Any, level: Any) -> dict[str, Any]:
    """The values of a parser, but for those that `link_arguments` computes."""
    links = parser._links_group._group_actions if hasattr(parser, "_links_group") else []
    computed = {references.short_name(link.target[0]) for link in links}
    values = level.as_dict()
    values.pop(values.get("subcommand"), None)
    named = ((references.short_name(name), value) for name, value in leaves(values))
    return {name: value for name, value in named if name not in computed}


def _levels(parser: Any, config: Any, prefix: str = "") -> list[tuple[Any, str, Any]]:
    """The parser and each chosen subcommand's, with its prefix and its part of the config."""
    action = parser._subcommands_action
    name = config.get(action.dest) if action is not None else None
    if name is None or config.get(name) is None:
        return [(parser, prefix, config)]
    inner = _levels(action.choices[name], config[name], f"{prefix}{name}.")
    return [(parser, prefix, config), *inner]


def _read(levels: list[tuple[Any, str, Any]], name: str) -> Any:
    value = UNREADABLE
    for _, _, level in levels:
        value = _lookup(level, name.split("."), value)
    return value


def _lookup(node: Any, path: list[str], otherwise: Any) -> Any:
    for key in path:
        parts = node if isinstance(node, dict) else getattr(node, "__dict__", {})
        places = (parts, parts.get("init_args") or {}, parts.get("dict_kwargs") or {})
        holder = next((place for place in places if key in place), None)
        if holder is None:
            return otherwise
        node = holder[key]
    return UNREADABLE if "class_path" in getattr(node, "__dict__", ()) else node


def _sources(parser: Any, config: Any) -> list[references.Source]:
    """The config files that were read, in the order in which they override each other."""
    levels = _levels(parser, config)
    innermost = levels[-1][1]
    sources = []
    for level_parser, prefix, level in levels:
        paths = level.get("__default_config__") or []
        paths = list(paths) if isinstance(paths, list) else [paths]
        for action in level_parser._actions:
            if type(action).__name__ == "ActionConfigFile":
                paths += level.get(action.dest) or []
        inner = innermost.removeprefix(prefix)
        sources += [references.Source(path.absolute, inner, "") for path in paths if path]
    for name, value in leaves(levels[-1][2].as_dict()):
        if name.endswith(".__path__"):
            sources.append(references.Source(value.absolute, "", name.removesuffix("__path__")))
    return sources
