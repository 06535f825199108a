"""Respells a trial's arguments for the script's own argparse options.

`--name=value` cannot switch a flag or fill an `nargs` list, and `type=bool` reads "false" as true.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Mapping
from typing import Any

from lightning_hpo.core.arguments import DEFAULT_TEMPLATE, as_text, python_target, words_for
from lightning_hpo.core.checks import BOOLEAN_WORDS
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime.messages import Train
from lightning_hpo.storage.checkpoints import TrialFiles


def adapt(config: Mapping[str, Any], task: Train) -> None:
    """This lasts for the rest of the process."""
    target = python_target(config["command"])
    if config["argument"] != DEFAULT_TEMPLATE or target is None:
        return
    program = config["command"][: len(config["command"]) - len(target.arguments)]
    ours = {words_for(DEFAULT_TEMPLATE, *item)[0]: item for item in task.parameters.items()}
    parse = argparse.ArgumentParser.parse_known_args

    def parse_respelt(
        parser: argparse.ArgumentParser, args: Any = None, namespace: Any = None
    ) -> Any:
        def respelt(words: list[str]) -> list[str]:
            return [new for word in words for new in _respell(parser, word, ours.get(word))]

        if (argv := respelt(sys.argv)) != sys.argv:
            sys.argv[:] = argv  # from which DDP starts its other ranks
            TrialFiles(task.directory).write_command(
                [*program, *argv[1:]], config["seed_everything"]
            )
        return parse(parser, args and respelt(args), namespace)

    argparse.ArgumentParser.parse_known_args = parse_respelt  # type: ignore[method-assign,assignment]


def _respell(parser: argparse.ArgumentParser, word: str, item: tuple[str, Any] | None) -> list[str]:
    if (
        item is None
        or type(parser).parse_known_args is not argparse.ArgumentParser.parse_known_args
    ):
        return [word]  # jsonargparse, for one, reads values by their types
    name, value = item
    options = parser._option_string_actions
    flag = next((f for f in (f"--{name}", f"--{name.replace('_', '-')}") if f in options), None)
    if flag is None:
        if any(option.startswith(f"--{name}") for option in options):
            parser.allow_abbrev = False  # or `lr` would quietly tune --lr_decay
        return [word]
    action = options[flag]
    if action.nargs == 0 or action.type is bool:
        value = BOOLEAN_WORDS.get(str(value).lower(), value)
    if isinstance(value, bool) and isinstance(action, argparse.BooleanOptionalAction):
        return [flag if value else f"--no-{flag[2:]}"]
    if isinstance(value, bool) and action.nargs == 0:
        return [flag] if value else []
    if value is False and action.type is bool:
        return [f"{flag}="]
    if value is None and action.default is None:
        return []
    if value is None and action.type in (None, str, int, float):
        raise ConfigError(f"{flag} cannot be given null, unless its default in the script is None.")
    if isinstance(value, list) and action.nargs not in (None, "?"):
        return [flag, *map(as_text, value)]
    return [f"{flag}={as_text(value)}"]
