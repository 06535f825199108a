"""Turns a sweep file into a config and the executor that runs it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_hpo.config import ludwig_keys, nni_keys
from lightning_hpo.config.assembly import assemble
from lightning_hpo.config.loader import load
from lightning_hpo.config.section import Section, found
from lightning_hpo.core.checks import known_keys, mapping, suggest
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.core.overrides import combined
from lightning_hpo.executors import HyperoptExecutor
from lightning_hpo.space.dialects.autogl import without_code
from lightning_hpo.sweep.programs import command_words, seed_of
from lightning_hpo.sweep.settings import SECTION_KEYS

_CLI_SECTIONS = ("model", "data", "trainer", "optimizer", "lr_scheduler")
_SECTIONS = (
    *_CLI_SECTIONS,
    "seed_everything",
    "config",
    "command",
    "argument",
    "follow_fit",
    "hyperopt",
    *map(str.lower, nni_keys.KEYS),
)


@dataclass(frozen=True)
class SweepFile:
    config: dict[str, Any]
    executor: HyperoptExecutor
    arguments: dict[str, Any]  # for `execute`

    @classmethod
    def read(
        cls, data: Any, home: Path, num_workers: int | None = None, **limits: Any
    ) -> SweepFile:
        """Files that it names are looked for in the working directory, and then in `home`."""
        if not isinstance(data, Mapping):
            raise ConfigError("expected the sections `model`, `trainer` and `hyperopt`.")
        config = _with_included(known_keys(data, [str(key).lower() for key in data]), home)
        if config.get("command") is not None:
            config["command"] = [found(word, home) for word in command_words(config["command"])]
        section = Section(home)
        nni_keys.translate(config, section)  # NNI's files have them at the top
        if "hyperopt" not in config and not section.keys:
            near = (key for key in config if suggest(key, ["hyperopt"]).endswith("?"))
            if (typo := next(near, None)) is not None:
                raise ConfigError("unknown section. Did you mean 'hyperopt'?", (typo,))
            raise ConfigError("there is no `hyperopt` section, which names the parameters to tune.")
        with under("hyperopt"):
            keys = mapping(config.get("hyperopt", {}))
            keys = known_keys(
                keys, (*SECTION_KEYS, *ludwig_keys.KEYS, *nni_keys.KEYS), hints=SECTION_KEYS
            )
            nni_keys.translate(keys, section)
            ludwig_keys.translate(keys, section)
            section.set_space(keys.pop("parameters", None), "parameters")
            for key, value in keys.items():
                section.set(key, value, key)
            section.keys |= limits
            if num_workers is not None:
                section.executor_options["num_workers"] = num_workers
            executor = assemble(section)
        return cls(config | {"hyperopt": section.keys}, executor, section.arguments)

    def run(self, **arguments: Any) -> list[dict[str, Any]]:
        """`arguments` go to `execute`, but for those that are None."""
        given = self.arguments | {name: v for name, v in arguments.items() if v is not None}
        sampler = self.executor.hyperopt_sampler
        if getattr(sampler, "seed", 0) is None:  # a user's executor would not see to it
            sampler.seed = seed_of(self.config, given.get("random_seed"))
        return self.executor.execute(self.config, **given)

    def settings(self) -> dict[str, Any]:
        """The `hyperopt` section with its defaults filled in."""
        names = ("output_feature", "metric", "split")
        section = self.config["hyperopt"]
        own = {name: getattr(self.executor, name) for name in names}
        return {**section, **own, "parameters": without_code(section["parameters"])}


@contextmanager
def opened(source: Any, num_workers: int | None = None, **limits: Any) -> Iterator[SweepFile]:
    """The sweep of a config or a file. A mistake that is found within gets the file's line."""
    if not isinstance(source, (str, os.PathLike)):
        yield SweepFile.read(source, Path(), num_workers, **limits)
        return
    document = load(path := Path(source).expanduser())
    folders = [str(path.absolute().parent), str(Path.cwd())]
    sys.path[:] = dict.fromkeys([*folders, *sys.path])
    data = document.data
    if isinstance(data, dict):  # people keep their anchors in sections of their own
        data = {
            k: v for k, v in data.items() if k not in document.templates or k.lower() in _SECTIONS
        }
    try:
        yield SweepFile.read(data, path.parent, num_workers, **limits)
    except ConfigError as error:
        raise ConfigError(document.explain(error)) from None


def _with_included(config: dict[str, Any], home: Path, depth: int = 0) -> dict[str, Any]:
    """`config` names one file or several, each overriding those before. A section may too."""
    names = config.pop("config", None) or []
    if names and depth > 1:
        raise ConfigError("files include each other more than two deep.")
    included: dict[str, Any] = {}
    for name in names if isinstance(names, list) else [names]:
        with under("config"):
            path = Path(found(str(name), home))
            included = combined(
                included, _with_included(mapping(load(path).data), path.parent, depth + 1)
            )
    for section in config.keys() & _CLI_SECTIONS:
        if str(config[section]).endswith((".yaml", ".yml")):
            with under(section):
                config[section] = load(Path(found(config[section], home))).data
    result: dict[str, Any] = combined(included, config)
    return result
