"""What a trial runs: a config for LightningCLI, a command, or a function."""

from __future__ import annotations

import hashlib
import importlib.util
import inspect
import io
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from lightning_hpo.core.arguments import DEFAULT_TEMPLATE, python_target
from lightning_hpo.core.checks import BOOLEAN_WORDS, boolean, integer, known_keys, mapping, suggest
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.overrides import expanded
from lightning_hpo.core.plain import plain

_SHELL_WORDS = ("|", "||", "&&", ";", "&", ">", ">>", "<", "2>&1")


def trial_config(config: Mapping[str, Any], seed: int | None) -> dict[str, Any]:
    """What every trial starts from, as plain data."""
    given = {
        k: v for k, v in mapping(config, "config").items() if k != "hyperopt" and v is not None
    }
    given.pop("seed_everything", None)
    read = _command if "command" in given else _function if "function" in given else _model
    return {"seed_everything": seed_of(config, seed), **read(given)}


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
    given = known_keys(given, ("command", "argument", "follow_fit"))
    template = given.get("argument", DEFAULT_TEMPLATE)
    if not isinstance(template, str) or "{value}" not in template:
        problem = 'expected a template in quotes, such as "--{name}={value}" or "{name}={value}".'
        raise ConfigError(problem, ("argument",))
    words = command_words(given["command"])
    _require_program(words)
    return {"command": words, "argument": template.strip(), "follow_fit": _follows_fit(given)}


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


def source_digest(function: Any) -> str:
    try:
        return hashlib.sha256(inspect.getsource(function).encode()).hexdigest()
    except (OSError, TypeError):  # there is no function, or it was typed at a prompt
        return ""


def pickled_code(sent: Any, plain_data: Any) -> bytes:
    """What workers cannot import: the function or the data, and the names in use of `__main__`."""
    main = vars(sys.modules["__main__"])
    named = {text.split(".")[1] for text in _texts(plain_data) if text.startswith("__main__.")}
    met: dict[str, Any] = {}  # filled as the rest is pickled, and so pickled last

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, thing: Any) -> Any:
            if isinstance(thing, ModuleType) and sys.modules.get(thing.__name__) is thing:
                if type(thing) is not ModuleType:  # such as torch.backends.cudnn
                    return importlib.import_module, (thing.__name__,)
            elif (
                isinstance(thing, (type, FunctionType))
                and main.get(name := thing.__name__) is thing
            ):
                met[name] = thing
            return super().reducer_override(thing)

    try:
        Pickler(file := io.BytesIO()).dump((sent, [main.get(name) for name in named], met))
    except Exception as error:
        raise ConfigError(
            f"This cannot be sent to the workers: {error}. Create that object in the trial."
        ) from error
    return file.getvalue()


def _texts(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, (dict, list)):
        for child in data.values() if isinstance(data, dict) else data:
            yield from _texts(child)
