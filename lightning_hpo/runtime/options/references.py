"""Makes `${...}` in a LightningCLI's config files follow tuned values.

With `parser_mode="omegaconf"`, each file is resolved as it is read, before the command line is.
So whatever depends on a tuned value is worked out again, and added to the command.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from lightning_hpo.core.arguments import as_text
from lightning_hpo.runtime.options.command_line import Argument, CommandLine
from lightning_hpo.runtime.options.for_hydra import leaves


class Source(NamedTuple):
    """A config file. A key in it, less `inner` and after `outer`, is the name of an option."""

    path: str
    inner: str
    outer: str

    def option(self, key: str) -> str:
        return self.outer + key.removeprefix(self.inner)


def short_name(name: str) -> str:
    return name.replace(".init_args.", ".")


def follow(line: CommandLine, sources: Sequence[Source], words: Sequence[str]) -> list[str]:
    """The arguments that bring the references up to date."""
    from omegaconf import OmegaConf  # the script's parser has imported it

    followers: dict[str, tuple[str, Any, Argument]] = {}
    for source in sources:
        config = OmegaConf.load(source.path)
        before = _resolved(config)
        for key in before:
            followers.pop(short_name(source.option(key)), None)  # a later file has the last word
        for argument, key in _tuned_keys(line, source, list(before)):
            OmegaConf.update(config, key, argument.value, merge=False)
            after = _resolved(config)
            for changed in after.keys() & before.keys():
                if after[changed] != before[changed] and not _is_within(changed, key):
                    option = source.option(changed)
                    followers[short_name(option)] = option, after[changed], argument
            before = after

    given = [short_name(word[2:].partition("=")[0]) for word in words if word.startswith("--")]
    added = []
    for name, (option, value, argument) in sorted(followers.items()):
        if any(each == f"{name}+" or each.startswith(f"{name}.") for each in given):
            line.refuse(
                argument.name,
                f"{option} refers to it, but the command adds to {option}, so the reference "
                'cannot follow. Move that to the file, or use parser_mode="omegaconf+".',
            )
        if name not in given:
            added.append(f"--{option}={as_text(value)}")
    return added


def _resolved(config: Any) -> dict[str, Any]:
    from omegaconf import OmegaConf

    values: Any = OmegaConf.to_container(config, resolve=True)
    return dict(leaves(values)) if isinstance(values, dict) else {}


def _tuned_keys(
    line: CommandLine, source: Source, leaf_keys: list[str]
) -> Iterator[tuple[Argument, str]]:
    keys = {key.rsplit(".", depth)[0] for key in leaf_keys for depth in range(key.count(".") + 1)}
    for argument in line.arguments:
        for key in sorted(keys):
            is_tuned = short_name(source.option(key)) == short_name(argument.key)
            if is_tuned and (key in leaf_keys or isinstance(argument.value, dict)):
                yield argument, key


def _is_within(key: str, outer: str) -> bool:
    return key == outer or key.startswith(f"{outer}.")
