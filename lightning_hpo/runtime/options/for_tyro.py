"""tyro, from version 1.0."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from lightning_hpo.runtime.options.command_line import UNREADABLE, CommandLine
from lightning_hpo.runtime.options.grammar import Grammar
from lightning_hpo.runtime.options.option import Option, as_whole_number, key_of, on_and_off
from lightning_hpo.runtime.options.patching import Patch


def adapt(module: ModuleType, line: CommandLine) -> list[Patch]:
    def parse(original: Any, backend: Any, parser_spec: Any, args: Any, **keywords: Any) -> Any:
        definitions: dict[str, Any] = {}

        def grammar(spec: Any, outer_groups: list[Any]) -> Grammar:
            groups = [*spec.subparsers_from_intern_prefix.values(), *outer_groups]

            def subcommand(word: str) -> Grammar | None:
                for group in groups:
                    if word in group.parser_from_name:
                        others = [each for each in groups if each is not group]
                        return grammar(group.parser_from_name[word].evaluate(), others)
                return None

            options = []
            for each in spec.get_args_including_children():
                if not (each.arg.is_positional() or each.arg.is_suppressed()):
                    options.append(_option(each.arg))
                    definitions[options[-1].name] = each.arg

            def of_default_subcommand(key: str) -> Option | None:
                """tyro can select a subcommand by its options."""
                inner = (subcommand(group.default_name or "") for group in groups)
                return next(filter(None, (each.declared(key) for each in inner if each)), None)

            return Grammar(options, subcommand, of_default_subcommand)

        def read(result: Any, option: Option) -> Any:
            definition = definitions[option.name]
            words = result[0].get(definition.get_output_key())
            if isinstance(words, int):  # a switch or a count
                return words
            if not isinstance(words, list) or definition.lowered.is_fixed():
                return definition.field.default
            try:
                return definition.lowered.instance_from_str(words)
            except (ValueError, TypeError) as error:
                for each in line.arguments:
                    if key_of(each.key) == option.name:
                        line.refuse(each.name, f"the script refused {each.value!r}: {error}")
                return UNREADABLE

        return line.parse(
            args,
            grammar(parser_spec, []),
            lambda words: original(backend, parser_spec, words, **keywords),
            read,
        )

    return [Patch(module.TyroBackend, "parse_args", parse)]


def _option(definition: Any) -> Option:
    lowered, default = definition.lowered, definition.field.default
    flags = list(lowered.name_or_flags)
    long_flag = max(flags, key=len)
    name = key_of(long_flag)
    if lowered.action == "boolean_optional_action":
        path, dot, leaf = long_flag[2:].rpartition(".")
        switches = on_and_off([*flags, f"--{path}{dot}no-{leaf}"])
        return Option(name, switches=switches, default=default)
    if lowered.action in ("store_true", "store_false", "count"):
        switches = dict.fromkeys(flags, lowered.action != "store_false")
        return Option(name, switches=switches, default=default, repeats=lowered.action == "count")
    length = lowered.nargs if isinstance(lowered.nargs, int) else None
    repeats = lowered.action == "append"

    def write(value: Any) -> str:
        return str(as_whole_number(value) if definition.field.type_stripped is int else value)

    return Option(name, flags, default=default, length=length, repeats=repeats, write=write)
