"""A command that runs a Hydra script, and the config files that Hydra would compose for it.

The script is read and not run, since importing it may take long or change the user's files.
"""

from __future__ import annotations

import ast
import importlib.util
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_hpo.config.loader import load
from lightning_hpo.core.arguments import for_hydra, python_target
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime.options.for_hydra import leaves

_WITHOUT_PLUGIN = Path(__file__).with_name("without_plugin")
_MOST_DEPTH = 10  # of defaults lists
_VALUE_FLAGS = {
    flag: f"config_{part}"
    for part in ("name", "path", "dir")
    for flag in (f"--config-{part}", f"-c{part[0]}")
}


@dataclass
class _Flags:
    multirun: bool = False
    config_name: str | None = None
    config_path: str | None = None
    config_dir: str | None = None


class Application:
    """Splits a command into the program, Hydra's flags and the overrides."""

    def __init__(self, words: list[str]) -> None:
        self._script, start = _script_in(words)
        self._flags, rest = _split_flags(words[start:])
        self._program = words[:start] + [word for word in rest if word.startswith("-")]
        self.overrides = [word for word in rest if not word.startswith("-")]
        self._outside: list[dict[str, Any]] = []  # configs that Hydra does not know of

    def is_a_sweep(self) -> bool:
        is_hydras = self._primary() is not None
        return is_hydras and (self._flags.multirun or any(map(sweeper_of, self._composed())))

    def configs(self) -> list[dict[str, Any]]:
        """The content of each config that may concern the sweeper; later ones override."""
        return [*self._composed(), *self._outside]

    def add_config(self, data: dict[str, Any], path: Path | None) -> None:
        """Have Hydra select the file if it can. Otherwise its content becomes overrides."""
        primary = self._primary()
        if primary is None or path is None or primary.parent not in path.resolve().parents:
            self._outside.append(data)
            own = [each.partition("=")[0].lstrip("+~") for each in self.overrides]
            added = (each for each in _as_overrides(data) if each[1] not in own)
            self.overrides[:0] = [f"{sign}{key}={_for_hydra_config(v)}" for sign, key, v in added]
            return
        *groups, name = path.resolve().with_suffix("").relative_to(primary.parent).parts
        if not groups and name != primary.stem:
            self._flags.config_name = name
        elif groups and (group := "/".join(groups)) not in self.choices():
            is_listed = group in {each for each, _ in defaults_of(_content(primary))}
            self.overrides.append(f"{'' if is_listed else '+'}{group}={name}")

    def choices(self) -> dict[str, str]:
        """The value of each override, by its key."""
        pairs = (word.lstrip("+").partition("=") for word in self.overrides)
        return {key: value for key, _, value in pairs}

    def for_one_run(self) -> list[str]:
        """The command of a trial, which must not start a sweep of its own."""
        flags = {name: value for name, value in vars(self._flags).items() if isinstance(value, str)}
        is_sweepers = ("hydra.sweeper.", "hydra/sweeper", "hydra.mode=")
        overrides = [
            each for each in self.overrides if not each.lstrip("+").startswith(is_sweepers)
        ]
        composed = list(self._composed())
        if any((config.get("hydra") or {}).get("mode") for config in composed):
            overrides.append("hydra.mode=RUN")
        selects_plugin = any(("hydra/sweeper", "optuna") in defaults_of(each) for each in composed)
        if selects_plugin and not _has_plugin():
            flags.setdefault("config_dir", str(_WITHOUT_PLUGIN))
        options = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        return [*self._program, *options, *overrides]

    def _primary(self) -> Path | None:
        if self._script is None:
            return None
        return _primary_config(self._script, self._flags.config_path, self._flags.config_name)

    def _composed(self) -> Iterator[dict[str, Any]]:
        primary = self._primary()
        if primary is None:
            return
        choices = self.choices()
        yield from _with_defaults(primary, primary.parent, choices, _MOST_DEPTH)
        for group, name in choices.items():
            path = _config_file(primary.parent / group, name)
            yield from _with_defaults(path, primary.parent, choices, _MOST_DEPTH)


def _split_flags(words: list[str]) -> tuple[_Flags, list[str]]:
    """By whole names, since a script that is not Hydra's may have a `-c` or a `-model`."""
    flags, rest, unread = _Flags(), [], iter(words)
    for word in unread:
        flag, equals, value = word.partition("=")
        if word in ("--multirun", "-m"):
            flags.multirun = True
        elif flag in _VALUE_FLAGS:
            setattr(flags, _VALUE_FLAGS[flag], value if equals else next(unread, None))
        else:
            rest.append(word)
    return flags, rest


def sweeper_of(config: Any) -> dict[str, Any]:
    hydra = config.get("hydra") if isinstance(config, Mapping) else None
    sweeper = hydra.get("sweeper") if isinstance(hydra, Mapping) else None
    return dict(sweeper) if isinstance(sweeper, Mapping) else {}


def defaults_of(config: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Each group in its defaults list, with the choice. A plain file's group is empty."""
    found = []
    for entry in config.get("defaults") or ():
        for key, name in entry.items() if isinstance(entry, Mapping) else [("", entry)]:
            found.append((str(key).rpartition(" ")[2].partition("@")[0].lstrip("/"), name))
    return found


def find_script(folder: Path) -> Path:
    """The Hydra script whose configs this folder is among."""
    folder, found = folder.resolve(), []
    for project in dict.fromkeys([Path.cwd(), folder, *folder.parents[:2]]):
        for script in (*project.glob("*.py"), *project.glob("[!.]*/*.py")):
            primary = _primary_config(script)
            if primary is not None and primary.parent in (folder, *folder.parents):
                found.append(Path(os.path.relpath(script)))
        if found:
            break
    trainers = [script for script in found if script.stem == "train"] or found
    if len(trainers) != 1:
        hint = f" It could be {' or '.join(map(str, sorted(trainers)))}." if trainers else ""
        raise ConfigError(
            "cannot tell which script this config is for. Write a sweep file with "
            f"`command: python train.py` and `config: THIS_FILE`.{hint}"
        )
    return trainers[0]


def _for_hydra_config(value: Any) -> str:
    """Like `for_hydra`, for a config's value, whose references are meant to be followed."""
    return for_hydra(value).replace(r"\${", "${")


def _primary_config(
    script: Path, folder: str | None = None, name: str | None = None
) -> Path | None:
    """From the arguments of `@hydra.main`. The folder may be such as `str(ROOT / "configs")`."""
    try:
        source = script.read_bytes()
        nodes = ast.walk(ast.parse(source if b"hydra" in source else ""))
    except (OSError, SyntaxError, ValueError):
        return None
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        if ast.unparse(call.func) != "hydra.main":
            continue
        given = dict(zip(("config_path", "config_name"), call.args, strict=False))
        given |= {each.arg: each.value for each in call.keywords if each.arg}
        texts = {key: _last_text(node) for key, node in given.items()}
        for parent in script.resolve().parents[:3]:
            root = (parent / (folder or texts.get("config_path") or "")).resolve()
            path = _config_file(root, name or texts.get("config_name"))
            if path.is_file():
                return path
    return None


def _last_text(node: ast.expr) -> str | None:
    constants = [each for each in ast.walk(node) if isinstance(each, ast.Constant)]
    texts = [each for each in constants if isinstance(each.value, str)]
    return str(max(texts, key=lambda each: (each.lineno, each.col_offset)).value) if texts else None


def _config_file(folder: Path, name: Any) -> Path:
    return folder / f"{str(name).lstrip('/').removesuffix('.yaml')}.yaml"


def _content(path: Path) -> dict[str, Any]:
    data = load(path, has_boolean_words=True).data if os.path.isfile(path) else None  # noqa: PTH113
    return data if isinstance(data, dict) else {}


def _with_defaults(
    path: Path, root: Path, choices: Mapping[str, str], depth: int
) -> Iterator[dict[str, Any]]:
    """The file, after those in its defaults list that speak of the top or of the sweeper."""
    config = _content(path)
    for group, name in defaults_of(config) if depth else ():
        if group not in choices:
            folder = root / group if group or str(name).startswith("/") else path.parent
            yield from _with_defaults(_config_file(folder, name), root, choices, depth - 1)
    if path.parent == root or (config and b"@package _global_" in path.read_bytes()):
        yield config


def _as_overrides(config: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """The sign, the key and the value of each."""
    for entry in config.get("defaults") or ():
        for key, name in entry.items() if isinstance(entry, Mapping) else ():
            group = key.rpartition(" ")[2].lstrip("/")
            if not group.startswith("hydra/sweeper"):
                yield "" if key.startswith("override") else "+", group, name
    values = {key: value for key, value in config.items() if key not in ("defaults", "hydra")}
    yield from (("++", key, value) for key, value in leaves(values))


def _script_in(words: list[str]) -> tuple[Path | None, int]:
    """The Python file, as in `uv run train.py`, and where its arguments begin."""
    target = python_target(words)
    if target is not None and target.is_module:
        return Path(target.name.replace(".", "/") + ".py"), len(words) - len(target.arguments)
    for index, word in enumerate(words):
        if word.endswith(".py") and "=" not in word:
            return Path(word), index + 1
    return None, next((i for i, word in enumerate(words) if "=" in word), len(words))


def _has_plugin() -> bool:
    names = ("hydra_plugins", "hydra_plugins.hydra_optuna_sweeper")
    return all(importlib.util.find_spec(name) is not None for name in names)
