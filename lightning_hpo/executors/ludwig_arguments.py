"""The arguments that Ludwig's `execute` and `run_experiment` take besides the config."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime.job import LudwigOptions

_OPTIONS = tuple(field.name for field in dataclasses.fields(LudwigOptions))
# They name files that we do not write, and steps that a Lightning model does not have.
_WITHOUT_MEANING = (
    *("model_name", "skip_save_training_description", "skip_save_training_statistics"),
    *("skip_save_eval_stats", "skip_save_processed_input", "skip_save_unprocessed_output"),
    *("skip_save_predictions", "use_horovod", "debug"),
)
ARGUMENTS = ("model_resume_path", *_OPTIONS, *_WITHOUT_MEANING)


def read_options(config: Mapping[str, Any], arguments: Mapping[str, Any]) -> LudwigOptions:
    options = LudwigOptions(**{name: arguments[name] for name in _OPTIONS if name in arguments})
    if options.model_load_path is None:
        return options
    _require_model(config, "model_load_path")
    path = Path(options.model_load_path).expanduser().absolute()
    if not path.is_file():
        raise ConfigError(f"there is no checkpoint file {path}.", ("model_load_path",))
    return dataclasses.replace(options, model_load_path=str(path))


def read_data(
    config: dict[str, Any], dataset: Any, training_set: Any, validation_set: Any, test_set: Any
) -> dict[str, Any]:
    """Those that were given, by their names. They take the place of the config's `data`."""
    loaders = {"training_set": training_set, "validation_set": validation_set, "test_set": test_set}
    given = {k: v for k, v in {"dataset": dataset, **loaders}.items() if v is not None}
    for name, value in given.items():
        _require_model(config, name)
        config.pop("data", None)
        if name == "dataset" and len(given) > 1:
            raise ConfigError("give the data once: as `dataset`, or as loaders.", (name,))
        is_module = hasattr(value, "train_dataloader")
        is_loader = hasattr(value, "__iter__") and not hasattr(value, "columns")
        if isinstance(value, (str, os.PathLike, type)) or not (
            is_module if name == "dataset" else is_loader
        ):
            kind = "a LightningDataModule" if name == "dataset" else "a DataLoader"
            raise ConfigError(f"expected {kind}, got a {type(value).__name__}.", (name,))
    if given and dataset is None and training_set is None:
        raise ConfigError("is missing, though other loaders are given.", ("training_set",))
    return given


def _require_model(config: Mapping[str, Any], argument: str) -> None:
    if "model" not in config:
        problem = "needs a config with a `model`. A script or a function sees to this itself."
        raise ConfigError(problem, (argument,))
