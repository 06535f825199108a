"""Finds the mistakes in a config before any training, and says which key holds each."""

from __future__ import annotations

import hashlib
import importlib
import inspect
import json
import pkgutil
import re
import traceback
from argparse import ArgumentError
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import yaml
from jsonargparse import ArgumentParser
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import StrategyRegistry

from lightning_hpo.compat.namespaces import in_each
from lightning_hpo.core.checks import BOOLEAN_WORDS, mapping, suggest
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.layers import CLASS_KEYS, versions
from lightning_hpo.core.overrides import (
    class_specs,
    locate,
    merged,
    owners_of,
    value_at,
)
from lightning_hpo.core.references import variables
from lightning_hpo.runtime.build import Builder, class_path_of
from lightning_hpo.runtime.messages import Checked

# Or that would change the settings of the process.
_NEED_THEIR_DEVICE = ("devices", "strategy", "precision", "deterministic", "benchmark", "profiler")


def check(builder: Builder, config: dict[str, Any], samples: list[dict[str, Any]]) -> Checked:
    """Parse the config with each of the samples in it."""
    probes = {name: [s[name] for s in samples if name in s] for each in samples for name in each}
    stated, full = config, None
    with suppress(ConfigError):  # the config may leave a required value to the sweep
        full = _with_defaults(builder, config)
        stated = builder.resolve(config)
    missing = _missing_parents(stated, full or {}, probes) | _bare_names(config, full or {}, probes)
    if missing:
        return Checked({}, {}, "", missing)
    for sample in samples:
        try:
            parse(builder, merged(config, sample))
        except ConfigError as error:
            raise _blame(error, config, sample) from None
    if full is None:
        return Checked({}, {}, "")
    own = {}
    for name in probes:
        with suppress(LookupError, ConfigError):
            own[name] = _as_option(value_at(config | full, name), probes[name])
            own[name] = _as_written(value_at(config | stated, name), own[name], probes[name])
        if isinstance(own.get(name), dict) and own[name] not in probes[name]:
            # Such as the config's own class, which keeps its arguments.
            for option in probes[name]:
                with suppress(ConfigError):
                    if _with_defaults(builder, merged(config, {name: option})) == full:
                        own[name] = option
                        break
    defaults = {section: full.get(section) for section in ("model", "data")}
    return Checked(own, defaults, _source_digest(defaults))


def _with_defaults(builder: Builder, config: dict[str, Any]) -> Any:
    parsed = parse(builder, config)
    try:
        text = builder.parser(config).dump(parsed, skip_none=False)
    except ValueError:  # it cannot write some defaults, such as that of Lightning's Timer
        text = json.dumps(parsed, default=lambda each: getattr(each, "as_dict", each.__str__)())
    return yaml.safe_load(re.sub(r"\s+at\s+0x[0-9a-f]+", "", text))  # addresses differ each time


def require_test_step(config: Mapping[str, Any]) -> None:
    model = pkgutil.resolve_name(class_path_of(config["model"]))
    if model.test_step in (each.test_step for each in in_each("LightningModule")):
        raise ConfigError(
            f"is `test`, but {model.__name__} has no test_step.", ("hyperopt", "split")
        )


def _missing_parents(config: Any, full: Any, names: Iterable[str]) -> dict[str, Any]:
    missing = {}
    for parts in (tuple(name.split(".")) for name in names):
        for parent in (parts[:length] for length in range(2, len(parts))):
            if parent[-1] not in CLASS_KEYS and _has(full, parent) and not _has(config, parent):
                missing[".".join(parent)] = value_at(full, ".".join(parent))
    return {name: value for name, value in missing.items() if isinstance(value, dict)}


def _bare_names(config: Any, full: Any, names: Iterable[str]) -> dict[str, Any]:
    """A name with no section is the model's, unless the config shows that it is another's."""
    missing = {}
    for name in (name for name in names if "." not in name and name not in {*config, *full}):
        owners = owners_of(full, name)
        if len(owners) > 1:
            problem = f"it could be {' or '.join(f'{each}.{name}' for each in owners)}; write one."
            raise ConfigError(problem, ("hyperopt", "parameters", name))
        if owners not in ([], ["model"], owners_of(config, name)):
            missing[f"{owners[0]}.{name}"] = value_at(full, f"{owners[0]}.{name}")
    return missing


def _as_option(parsed: Any, options: list[Any]) -> Any:
    """The parser reads the options `yes` and "32" as True and 32."""
    for option in (each for each in options if isinstance(each, str)):
        if str(BOOLEAN_WORDS.get(option.lower(), option)) == str(parsed) and parsed not in options:
            return option
    return parsed


def _as_written(written: Any, parsed: Any, options: list[Any]) -> Any:
    """A category is matched as it was typed, before defaults were filled in."""
    return written if written in options else parsed


def parse(builder: Builder, config: dict[str, Any]) -> Any:
    _import_class(class_path_of(config["model"]), ("model", "class_path"))
    try:
        parsed = builder.parse(config)
    except ConfigError:
        raise
    except Exception as error:
        for layer in versions(config):
            _find_unknown_names(builder, layer)
        raise _from_parser(error) from None
    _check_trainer({name: parsed.trainer.get(name) for name in config["trainer"]})
    return parsed


def _check_trainer(options: dict[str, Any]) -> None:
    """The mistakes that type hints let through. Loggers and callbacks are not built for this."""
    strategy = options.get("strategy")
    if isinstance(strategy, str) and strategy not in ("auto", *StrategyRegistry):
        problem = f"{strategy!r} is not known. {suggest(strategy, ['auto', *StrategyRegistry])}"
        raise ConfigError(problem, ("trainer", "strategy"))
    if options.get("num_nodes", 1) != 1:
        raise ConfigError("a trial runs on one machine; remove it.", ("trainer", "num_nodes"))
    simple = {
        name: value
        for name, value in options.items()
        if isinstance(value, (int, float, str)) and name not in _NEED_THEIR_DEVICE
    }
    try:
        Trainer(**simple | {"accelerator": "cpu", "logger": False})  # type: ignore[arg-type]
    except Exception as error:
        named = [name for name in simple if name in str(error)]
        raise ConfigError(" ".join(str(error).split()), ("trainer", *named[:1])) from None


def _blame(error: ConfigError, config: dict[str, Any], sample: dict[str, Any]) -> ConfigError:
    """Point at the parameter, if it is one that brought the mistake in."""
    combined = merged(config, sample)
    for name in sorted(sample, key=len, reverse=True):
        path = tuple(map(str, locate(combined, name)))
        is_within = error.key[: len(path)] == path
        # As in `modle.lr`, where the mistake lies on the way to the value.
        is_on_the_way = error.key and path[: len(error.key)] == error.key
        if is_within or (is_on_the_way and not _has(config, error.key)):
            return ConfigError(error.problem, ("hyperopt", "parameters", name))
    return error


def _has(config: Mapping[str, Any], key: tuple[str, ...]) -> bool:
    try:
        value_at(config, ".".join(key))
    except (LookupError, ConfigError):
        return False
    return True


def _import_class(path: Any, key: tuple[str, ...]) -> Any:
    if not isinstance(path, str) or not re.fullmatch(r"\w+(\.\w+)+", path):
        raise ConfigError(f"expected a name such as my_module.MyClass, got {path!r}.", key)
    module_name, _, name = path.rpartition(".")
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        raise ConfigError(_import_problem(module_name, error), key) from None
    if not hasattr(module, name):
        classes = [each for each, value in vars(module).items() if isinstance(value, type)]
        raise ConfigError(f"{module_name} has no {name!r}. {suggest(name, classes)}", key)
    return getattr(module, name)


def _import_problem(module_name: str, error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
        hint = suggest(error.name, (each.name for each in pkgutil.iter_modules()))
        return (
            f"there is no module {error.name!r} beside the sweep file, in the working directory "
            f"or among the installed packages. {hint if hint.endswith('?') else ''}"
        ).strip()
    frames = traceback.extract_tb(error.__traceback__)
    place = (
        "" if isinstance(error, SyntaxError) else f" ({frames[-1].filename}:{frames[-1].lineno})"
    )
    return f"importing {module_name} raised {type(error).__name__}: {error}{place}"


def _find_unknown_names(builder: Builder, config: dict[str, Any]) -> None:
    """jsonargparse finds these too, but buries them in a page of text."""
    defaults = builder.parser(config).get_defaults().as_dict()
    _require_known(
        config,
        {*defaults, "model", "data", "optimizer", "lr_scheduler", *variables(config)} - {"config"},
        (),
        "there is no section",
    )
    _require_known(config["trainer"], defaults["trainer"], ("trainer",), "Trainer does not take")
    for key, spec in class_specs(config):
        _require_known(spec, CLASS_KEYS, key, "arguments go under `init_args`; there is no key")
        if "." not in str(spec["class_path"]):  # a short name, which only the parser can look up
            continue
        cls = _import_class(spec["class_path"], (*key, "class_path"))
        if isinstance(cls, type):
            arguments = mapping(spec.get("init_args") or {}, *key, "init_args")
            known = ArgumentParser().add_class_arguments(cls, fail_untyped=False)
            known = {*inspect.signature(cls).parameters, *(name.split(".")[0] for name in known)}
            _require_known(arguments, known, (*key, "init_args"), f"{cls.__name__} does not take")


def _require_known(section: Any, known: Any, key: tuple[str, ...], words: str) -> None:
    for name in section:
        if str(name).removesuffix("+") not in known:
            raise ConfigError(f"{words} {name!r}. {suggest(name, known)}", (*key, str(name)))


def _from_parser(error: Exception) -> ConfigError:
    """The key and the cause, out of jsonargparse's nested message."""
    text = error.message if isinstance(error, ArgumentError) else str(error)
    key: list[str] = []
    for name in re.findall(r'Parser key "([^"]+)"', text):
        key += ["init_args", *name.split(".")] if key else name.split(".")
    lines = [line.strip(" -") for line in text.splitlines()]
    framing = (
        "Parser key",
        "Problem with given",
        "Does not validate",
        "Subtypes",
        "Errors",
        "Given",
    )
    causes = [line for line in lines if line and not line.startswith(framing)]
    causes = [line for line in causes if "NoneType" not in line] or causes or [text]
    cause = "; ".join(dict.fromkeys(causes[:3]))
    return ConfigError(re.sub(r"<class '([\w.]+)'>", r"\1", cause), tuple(key))


def _source_digest(config: Mapping[str, Any]) -> str:
    digest = hashlib.sha256()
    for _, spec in class_specs(config):
        with suppress(OSError, TypeError):
            module = inspect.getmodule(pkgutil.resolve_name(spec["class_path"]))
            digest.update(inspect.getsource(module).encode())  # type: ignore[arg-type]
    return digest.hexdigest()
