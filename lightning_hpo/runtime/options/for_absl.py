"""Abseil's flags."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from lightning_hpo.runtime.options.command_line import UNREADABLE, CommandLine
from lightning_hpo.runtime.options.grammar import Grammar
from lightning_hpo.runtime.options.option import Option
from lightning_hpo.runtime.options.patching import Patch


def adapt(module: ModuleType, line: CommandLine) -> list[Patch]:
    def parse(original: Any, flags: Any, argv: Any, known_only: bool = False) -> Any:
        def option(flag: Any) -> Option:
            names = [f"--{flag.name}", *([f"-{flag.short_name}"] if flag.short_name else [])]
            if flag.boolean:
                switches = {**dict.fromkeys(names, True), f"--no{flag.name}": False}
                return Option(flag.name, switches=switches, default=flag.default)
            repeats = isinstance(flag, module._flag.MultiFlag)
            convert = flag.parser.parse
            return Option(flag.name, names, default=flag.default, repeats=repeats, convert=convert)

        def nested(key: str) -> Option | None:
            """ml_collections declares --config.lr only once it has read --config."""
            is_nested = "." in key and key.partition(".")[0] in flags
            return Option(key, [f"--{key}"], write=str) if is_nested else None

        def read(rest: list[str], option: Option) -> Any:
            return flags[option.name].value if option.name in flags else UNREADABLE

        declared = [option(flags[name]) for name in flags if flags[name].name == name]
        return line.parse(
            argv[1:],
            Grammar(declared, undeclared=nested),
            lambda words: original(flags, [*argv[:1], *words], known_only),
            read,
            is_mutable=True,
        )

    return [Patch(module.FlagValues, "__call__", parse)]
