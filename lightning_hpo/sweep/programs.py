"""Reads what a trial runs: a config for LightningCLI, a command, or a function."""

from __future__ import annotations

import importlib.util
import os
import shlex
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lightning_hpo.core.arguments import DEFAULT_TEMPLATE, Command, python_target, read_template
from lightning_hpo.core.checks import (
    BOOLEAN_WORDS,
    boolean,
    integer,
    keyword,
    known_keys,
    mapping,
    suggest,
)
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.overrides import expanded
from lightning_hpo.core.plain import plain
from lightning_hpo.runtime.programs import ConfigProgram, FunctionProgram, Program, ScriptProgram
from lightning_hpo.runtime.programs.pickled import Pickled
from lightning_hpo.sweep.function_code import function_digest

_TOOLS = ("hydra", "nni", "wandb")
_SHELL_WORDS = ("|", "||", "&&", ";", "&", ">", ">>", "<", "2>&1")


def trial_config(config: Mapping[str, Any], seed: int | None) -> dict[str, Any]:
    """What every trial starts from, as plain data."""
    given = {
        k: v for k, v in mapping(config, "config").items() if k != "hyperopt" and v is not None
    }
    given.pop("seed_everything", None)
    if "command" in given:
        read = _command
    elif "function" in given:
        read = _function
    else:
        read = _model
    return {"seed_everything": seed_of(config, seed), **read(given)}


def read_program(
    base: dict[str, Any], function: Any, data: Mapping[str, Any], parameters: Any, templates: Any
) -> Program:
    """`base` is a `trial_config`, and `templates` has the `argument` of single parameters."""
    seed, follows_fit = base["seed_everything"], base.get("follow_fit", True)
    if "command" in base:
        command = Command(
            tuple(base["command"]), base["argument"], templates, base.get("written_for")
        )
        return ScriptProgram(seed, follows_fit, command)
    for name in templates:
        problem = "`argument` is for a script's options, and this sweep has no `command`."
        raise ConfigError(problem, ("hyperopt", "parameters", name))
    main_names = list(_main_names([base, parameters]))
    if "function" not in base:
        return ConfigProgram(seed, True, base, Pickled(data, main_names))
    digest = function_digest(unwrapped(function))
    return FunctionProgram(
        seed, follows_fit, base["function"], Pickled(function, main_names), digest
    )


def unwrapped(function: Any) -> Any:
    """The user's own function, which `tune` has wrapped."""
    return getattr(function, "__wrapped__", function)


def seed_of(config: Mapping[str, Any], seed: int | None) -> int:
    if seed is None:
        own = config.get("seed_everything")
        seed = 42 if own is None or isinstance(own, bool) else own
    return integer(seed, "random_seed", 0, 2**32 - 1)


def _model(given: dict[str, Any]) -> dict[str, Any]:
    result: dict[str, Any] = expanded(plain(given))
    if not result.get("model"):
        problem = "is missing. Name a LightningModule as {class_path: ...}, or give a `command`."
        raise ConfigError(problem, ("model",))
    for section in result.keys() & ("model", "data", "optimizer", "lr_scheduler"):
        if isinstance(result[section], str):
            result[section] = {"class_path": result[section]}
        elif "class_path" not in mapping(result[section], section):
            raise ConfigError(
                "needs a `class_path`, such as my_module.MyClass. If your script names the class, "
                "use `command: python train.py fit --config base.yaml` instead.",
                (section,),
            )
    result["trainer"] = mapping(result.get("trainer", {}), "trainer")
    if BOOLEAN_WORDS.get(str(dev_run := result["trainer"].get("fast_dev_run")).lower(), dev_run):
        raise ConfigError("leaves nothing to tune; remove it.", ("trainer", "fast_dev_run"))
    return result


def _command(given: dict[str, Any]) -> dict[str, Any]:
    for section in given.keys() & ("model", "data", "trainer"):
        raise ConfigError("cannot go with `command`, whose script builds its own.", (section,))
    given = known_keys(given, ("command", "argument", "follow_fit", "written_for"))
    template = read_template(given.get("argument", DEFAULT_TEMPLATE))
    words = command_words(given["command"])
    _require_program(words)
    result = {"command": words, "argument": template, "follow_fit": _follows_fit(given)}
    if "written_for" in given:
        result["written_for"] = keyword(given["written_for"], _TOOLS, "written_for")
    return result


def command_words(command: Any) -> list[str]:
    try:
        is_list = isinstance(command, list)
        words = command if is_list else shlex.split(str(command), posix=os.name == "posix")
    except ValueError as error:
        raise ConfigError(f"{str(error).lower()}.", ("command",)) from None
    if not words or "=" in str(words[0]) or any(word in _SHELL_WORDS for word in words):
        problem = "must be one program and its arguments. Put what needs a shell into a script."
        raise ConfigError(problem, ("command",))
    return [str(word) for word in words]


def _require_program(words: list[str]) -> None:
    target = python_target(words)
    if target is None:
        problem = None if shutil.which(words[0]) else f"there is no program {words[0]!r} to run."
    elif target.is_module:
        package = target.name.partition(".")[0]
        exists = Path(package).is_dir() or Path(f"{package}.py").is_file()
        problem = None if exists or importlib.util.find_spec(package) else f"no module {package!r}."
    else:
        script = Path(target.name)
        near = suggest(script.name, (path.name for path in script.parent.glob("*.py")))
        problem = None if script.is_file() else f"there is no file {target.name!r}. {near}"
    if problem:
        raise ConfigError(problem, ("command",))


def _function(given: dict[str, Any]) -> dict[str, Any]:
    given = known_keys(given, ("function", "follow_fit"))
    function = given["function"]
    if not callable(function):
        raise ConfigError(f"expected a function, got {function!r}.", ("function",))
    name = getattr(function, "__qualname__", type(function).__name__)
    return {"function": name, "follow_fit": _follows_fit(given)}


def _follows_fit(given: dict[str, Any]) -> bool:
    return boolean(given.get("follow_fit", True), "follow_fit")


def _main_names(data: Any) -> Iterator[str]:
    """The classes of the caller's `__main__` that a config or a space names."""
    if isinstance(data, str) and data.startswith("__main__."):
        yield data.split(".")[1]
    elif isinstance(data, (dict, list)):
        for child in data.values() if isinstance(data, dict) else data:
            yield from _main_names(child)
