"""click, and Typer, which is built on it."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from lightning_hpo.runtime.options.command_line import UNREADABLE, CommandLine
from lightning_hpo.runtime.options.grammar import Grammar
from lightning_hpo.runtime.options.option import Option
from lightning_hpo.runtime.options.patching import Patch


def adapt(module: ModuleType, line: CommandLine) -> list[Patch]:
    def parse_args(original: Any, command: Any, ctx: Any, args: list[str]) -> Any:
        grammar = _grammar(command, ctx)

        def read(rest: list[str], option: Option) -> Any:
            """A subcommand's options are read when its own turn comes."""
            is_here = any(option is each for each in grammar.options)
            return ctx.params.get(option.name, UNREADABLE) if is_here else UNREADABLE

        return line.parse(args, grammar, lambda words: original(command, ctx, words), read)

    return [Patch(module.Command, "parse_args", parse_args)]


def _grammar(command: Any, context: Any) -> Grammar:
    def subcommand(word: str) -> Grammar | None:
        inner = command.get_command(context, word) if hasattr(command, "get_command") else None
        return None if inner is None else _grammar(inner, context)

    by_name: dict[str, list[Any]] = {}
    for parameter in command.params:
        if parameter.param_type_name == "option":
            by_name.setdefault(parameter.name, []).append(parameter)
    return Grammar([_option(name, group) for name, group in by_name.items()], subcommand)


def _option(name: str, parameters: list[Any]) -> Option:
    flags: list[str] = []
    switches: dict[str, Any] = {}
    for each in parameters:
        if each.secondary_opts or each.count:
            switches.update(dict.fromkeys(each.opts, True))
            switches.update(dict.fromkeys(each.secondary_opts, False))
        elif each.is_flag:
            setting = _unless_unset(getattr(each, "flag_value", True), True)  # Typer has none
            switches.update(dict.fromkeys(each.opts, setting))
        else:
            flags += each.opts
    main = parameters[0]
    default = _unless_unset(main.default, None)
    return Option(
        name, flags, switches, default, length=main.nargs, repeats=main.multiple or main.count
    )


def _unless_unset(value: Any, otherwise: Any) -> Any:
    """From 8.3, click marks what was not given with an object that it does not export."""
    return otherwise if type(value).__name__ == "Sentinel" else value
