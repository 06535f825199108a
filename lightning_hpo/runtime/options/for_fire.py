"""Fire, whose options are a function's parameters, and whose values are Python's literals."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from lightning_hpo.runtime.options.command_line import UNREADABLE, CommandLine
from lightning_hpo.runtime.options.grammar import Grammar
from lightning_hpo.runtime.options.option import Option
from lightning_hpo.runtime.options.patching import Patch


def adapt(module: ModuleType, line: CommandLine) -> list[Patch]:
    def make_parser(original: Any, function: Any, metadata: Any) -> Any:
        parse = original(function, metadata)
        signature = module.inspectutils.GetFullArgSpec(function)

        def option(name: str) -> Option:
            def write(value: Any) -> str:
                if isinstance(value, str):
                    position = signature.args.index(name) if name in signature.args else None
                    if module._ParseValue(value, position, name, metadata) == value:
                        return value
                return repr(value)

            return Option(name, [f"--{name}"], write=write)

        def read(result: Any, option: Option) -> Any:
            positional, keywords = result[0]
            values = dict(zip(signature.args, positional, strict=False), **keywords)
            defaults = signature.kwonlydefaults
            return values.get(option.name, defaults.get(option.name, UNREADABLE))

        grammar = Grammar(
            [option(name) for name in (*signature.args, *signature.kwonlyargs)],
            undeclared=lambda key: option(key.replace("-", "_")) if signature.varkw else None,
        )
        return lambda words: line.parse(words, grammar, parse, read)

    return [Patch(module, "_MakeParseFn", make_parser)]
