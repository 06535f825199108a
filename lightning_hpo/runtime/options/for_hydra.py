"""Hydra, which takes `name=value` overrides and resolves `${...}` only after it has them."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from lightning_hpo import current
from lightning_hpo.core.arguments import for_hydra
from lightning_hpo.runtime.options.command_line import UNREADABLE, Argument, CommandLine
from lightning_hpo.runtime.options.option import Spelling
from lightning_hpo.runtime.options.patching import Patch

_OVERRIDE = re.compile(r"(\+{0,2})([\w$][\w$./@:-]*)=|~")


def adapt_main(module: ModuleType, line: CommandLine) -> list[Patch]:
    def get_args_parser(original: Any) -> Any:
        _respell(line, sys.argv[1:])
        return original()

    return [Patch(module, "get_args_parser", get_args_parser)]


def adapt_loader(module: ModuleType, line: CommandLine) -> list[Patch]:
    def load(
        original: Any, loader: Any, config_name: Any, overrides: list[str], *rest: Any, **more: Any
    ) -> Any:
        arguments, is_own = line.among(overrides), line.is_own(overrides)
        overrides = _respell(line, list(overrides))  # for a script that calls `compose` itself
        with line.parsing(arguments):
            config = original(loader, config_name, overrides, *rest, **more)
        values = module.OmegaConf.to_container(config, resolve=False)
        line.note(
            leaves({k: each for k, each in values.items() if k != "hydra"}), overrides, is_own
        )
        for each in arguments:
            line.check(each, _read(module.OmegaConf, config, each.key.lstrip("+")))
        return config

    return [Patch(module.ConfigLoaderImpl, "load_configuration", load)]


def adapt_omegaconf(module: ModuleType, line: CommandLine) -> list[Patch]:
    """`OmegaConf.from_cli` would make a key `--lr` of a flag, and leave `lr` as it was."""

    def from_cli(original: Any, args_list: list[str] | None = None) -> Any:
        words = sys.argv[1:] if args_list is None else list(args_list)
        # What another parser has passed over may be a mistyped option, and this takes any name.
        for each in line.among(words):
            if not (each.is_offered or each.is_taken):
                words = _give(line, each, words)
        return original(words)

    return [Patch(module.OmegaConf, "from_cli", from_cli)]


def adapt_result(module: ModuleType, line: CommandLine) -> list[Patch]:
    """To Hydra's sweepers, the score is what the main function returns."""

    def run(original: Any, *arguments: Any, **keywords: Any) -> Any:
        job = original(*arguments, **keywords)
        current.join_trial()
        current.follower.take_result(job.return_value)
        return job

    return [Patch(module.Hydra, "run", run)]


def leaves(values: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of nested dicts, by its dotted name."""
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _respell(line: CommandLine, words: list[str]) -> list[str]:
    for each in line.among(words):
        if not each.is_taken:
            words = _give(line, each, words)
    return words


def _give(line: CommandLine, argument: Argument, words: list[str]) -> list[str]:
    """The override takes the place of the user's own, and keeps its `+`."""
    key = argument.key
    own = [match for match in map(_OVERRIDE.match, words) if match and match[2] == key]
    word = f"{own[0][1] if own else ''}{key}={for_hydra(argument.value)}"

    def put(others: list[str]) -> list[str]:
        kept = [each for each in others if each.partition("=")[0].lstrip("+") != key]
        # Hydra's parser wants all overrides side by side.
        ends = (i + 1 for i, each in enumerate(kept) if _OVERRIDE.match(each))
        kept.insert(max(ends, default=len(kept)), word)
        return kept

    argument.is_flag = False
    return line.replace(argument, Spelling([word], argument.value), words, put)


def _read(omegaconf: Any, config: Any, key: str) -> Any:
    choices = config.hydra.runtime.choices
    if key in choices:  # a config group, whose choice Hydra has looked up
        return UNREADABLE
    return omegaconf.select(config, key, default=UNREADABLE)
