"""Turns a sweep file into a config and the executor that runs it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_hpo.config.assembly import assemble
from lightning_hpo.config.auto.choosing import settle_auto
from lightning_hpo.config.auto.space import has_auto
from lightning_hpo.config.dialects import autogl, hydra, ludwig, nni, wandb
from lightning_hpo.config.files import find_file_in_word, with_included
from lightning_hpo.config.loader import load
from lightning_hpo.config.section import HyperoptSection
from lightning_hpo.core.checks import known_keys, mapping, nearest_name
from lightning_hpo.core.errors import ConfigError, under
from lightning_hpo.core.references import SECTIONS
from lightning_hpo.executors import HyperoptExecutor
from lightning_hpo.executors.coordinated import CoordinatedExecutor
from lightning_hpo.space.dialects.autogl import without_code
from lightning_hpo.sweep.programs import command_words, seed_of
from lightning_hpo.sweep.settings import SECTION_KEYS
from lightning_hpo.workers.launchers import reusing_servers

OWN_SECTIONS = (*SECTIONS, "config", "command", "argument", "follow_fit", "hyperopt")
_SECTIONS = (*OWN_SECTIONS, *autogl.KEYS, *wandb.KEYS, *map(str.lower, nni.KEYS))


@dataclass(frozen=True)
class SweepFile:
    config: dict[str, Any]
    executor: HyperoptExecutor
    arguments: dict[str, Any]  # for `execute`

    @classmethod
    def read(
        cls,
        data: Any,
        home: Path,
        num_workers: int | None = None,
        arguments: Mapping[str, Any] | None = None,
        **limits: Any,
    ) -> SweepFile:
        """Files that it names are looked for in the working directory, and then in `home`.

        `arguments` go to `execute`, but for those that are None.
        """
        if not isinstance(data, Mapping):
            raise ConfigError("expected the sections `model`, `trainer` and `hyperopt`.")
        data = hydra.translated(data, home)
        config = with_included(known_keys(data, [str(key).lower() for key in data]), home)
        section = HyperoptSection(home)
        wandb.translate(config, section)
        nni.take_command(config, home)
        nni.translate(config, section)  # NNI's files have them at the top
        autogl.translate(config, section)
        if config.get("command") is not None:
            words = command_words(config["command"])
            config["command"] = [find_file_in_word(word, home) for word in words]
        if "hyperopt" not in config and not section.keys:
            for key in config:
                if nearest_name(key, ["hyperopt"]):
                    raise ConfigError("unknown section. Did you mean 'hyperopt'?", (key,))
            raise ConfigError("there is no `hyperopt` section, which names the parameters to tune.")
        with under("hyperopt"):
            keys = nni.respell(mapping(config.get("hyperopt", {})), nni.KEYS)
            keys = known_keys(keys, (*SECTION_KEYS, *ludwig.KEYS, *nni.KEYS), hints=SECTION_KEYS)
            nni.translate(keys, section)
            ludwig.translate(keys, section)
            section.set_space(keys.pop("parameters", None), "parameters")
            for key, value in keys.items():
                section.set(key, value, key)
            section.keys |= limits
            if config.get("written_for") == "nni":
                nni.require_direction(section)
            if num_workers is not None:
                section.executor_options["num_workers"] = num_workers
        given = section.arguments | {n: v for n, v in (arguments or {}).items() if v is not None}
        if has_auto(section.keys.get("parameters")):
            settle_auto(config, section, given)
        with under("hyperopt"):
            executor = assemble(section)
        return cls(config | {"hyperopt": section.keys}, executor, given)

    def run(self) -> list[dict[str, Any]]:
        sampler = self.executor.hyperopt_sampler
        if getattr(sampler, "seed", 0) is None:  # a user's executor would not see to it
            sampler.seed = seed_of(self.config, self.arguments.get("random_seed"))
        return self.executor.execute(self.config, **self.arguments)

    def settings(self) -> dict[str, Any]:
        """The `hyperopt` section with its defaults filled in."""
        names = ("output_feature", "metric", "split")
        section = self.config["hyperopt"]
        own = {name: getattr(self.executor, name) for name in names}
        return {**section, **own, "parameters": without_code(section["parameters"])}


@contextmanager
def opened(
    source: Any,
    num_workers: int | None = None,
    arguments: Mapping[str, Any] | None = None,
    **limits: Any,
) -> Iterator[SweepFile]:
    """The sweep of a config or a file. A mistake that is found within gets the file's line."""
    if not isinstance(source, (str, os.PathLike)):
        with reusing_servers():
            yield SweepFile.read(source, Path(), num_workers, arguments, **limits)
        return
    document = load(path := Path(source).expanduser())
    home = _home_of(path, (arguments or {}).get("output_directory") or "results")
    folders = [str(home.absolute()), str(Path.cwd())]
    sys.path[:] = dict.fromkeys([*folders, *sys.path])
    data = document.data
    if wandb.is_sweep(data):
        data = load(path, has_boolean_words=True).data
    try:
        if isinstance(data, dict):
            data = hydra.translated(data, home, path)
            # People keep their anchors in sections of their own.
            templates = {key for key in document.templates if key.lower() not in _SECTIONS}
            data = {key: value for key, value in data.items() if key not in templates}
        with reusing_servers():
            sweep = SweepFile.read(data, home, num_workers, arguments, **limits)
            if isinstance(sweep.executor, CoordinatedExecutor):
                sweep.executor.sweep_file = path.absolute()
            yield sweep
    except ConfigError as error:
        raise ConfigError(document.explain(error)) from None


def _home_of(file: Path, output_directory: str | os.PathLike[str]) -> Path:
    """`lightning-hpo tune` writes its files among the results, which are no part of the project."""
    is_among_results = file.parent.resolve() == Path(output_directory).expanduser().resolve()
    return Path() if is_among_results and not any(file.parent.glob("*.py")) else file.parent
