"""Builds a model, its data and a Trainer from a config, through LightningCLI itself."""

from __future__ import annotations

import importlib
import pkgutil
import warnings
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from pytorch_lightning import LightningDataModule, LightningModule, Trainer

from lightning_hpo.compat import private
from lightning_hpo.compat.namespaces import INSTALLED, in_each, namespace_of
from lightning_hpo.compat.parser_errors import root_exception
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.layers import is_config_file, versions
from lightning_hpo.runtime.resolving import resolved

_BATCHES_OR_SHARE = ("limit_", "overfit_batches", "val_check_interval")


def class_path_of(spec: Any) -> Any:
    """The last class that it names. A file that goes over it may name another."""
    paths = [each.get("class_path") if isinstance(each, dict) else each for each in versions(spec)]
    return next((path for path in reversed(paths) if path and not is_config_file(path)), paths[-1])


class Builder:
    """Keeps LightningCLI's parsers, which take longer to make than a small model does."""

    def __init__(self) -> None:
        self._clis: dict[ModuleType, Any] = {}

    def prepare(self) -> None:
        self._clis = {namespace: _idle_cli(namespace) for namespace in INSTALLED}
        for namespace, cli in self._clis.items():  # a first parse fills jsonargparse's caches
            model = {"class_path": f"{namespace.__name__}.LightningModule"}
            cli.parser.dump(cli.parser.parse_object({"model": model, "trainer": {"logger": False}}))

    def parser(self, config: Mapping[str, Any]) -> Any:
        return self._cli(config).parser

    def resolve(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """The config as one plain file: with its layers merged, and `${...}` followed."""
        return resolved(dict(config), self.parser(config))

    def parse(self, config: Mapping[str, Any]) -> Any:
        """Import what the config names, and check its values against their type hints."""
        return self.parser(config).parse_object(self.resolve(config))

    def build(
        self, config: Mapping[str, Any], parsed: Any
    ) -> tuple[Trainer, LightningModule, LightningDataModule | None]:
        cli = self._cli(config)
        # To a Trainer, 1 is one batch and 1.0 all of them. The parser takes the first type of a
        # Union, whose order Python's cache of Unions makes depend on what was imported first.
        cli.as_typed = {
            name: value
            for name, value in config["trainer"].items()
            if type(value) in (int, float) and name.startswith(_BATCHES_OR_SHARE)
        }
        try:
            private.rebuild_from(cli, parsed)
        except ValueError as error:
            cause = root_exception(error)
            raise cause from cause.__cause__
        trainer, model, data = cli.trainer, cli.model, cli.datamodule
        cli.trainer = cli.model = cli.datamodule = cli.config_init = None  # so they can be freed
        bars = in_each("callbacks.ProgressBar")
        trainer.callbacks = [each for each in trainer.callbacks if not isinstance(each, bars)]
        return trainer, model, data

    def _cli(self, config: Mapping[str, Any]) -> Any:
        path = class_path_of(config["model"])
        namespace = namespace_of(pkgutil.resolve_name(path))
        if namespace is None:
            raise ConfigError(f"{path} is not a LightningModule class.", ("model", "class_path"))
        if namespace not in self._clis:
            self._clis[namespace] = _idle_cli(namespace)
        return self._clis[namespace]


def _idle_cli(namespace: ModuleType) -> Any:
    base: Any = importlib.import_module(f"{namespace.__name__}.cli").LightningCLI

    class IdleCLI(base):  # type: ignore[misc]
        """Sets up its parser, and builds nothing until it is given a config."""

        def parse_arguments(self, parser: Any, args: Any) -> None:
            self.config = {"seed_everything": False}

        def instantiate_classes(self) -> None:
            if "model" in self.config:
                super().instantiate_classes()

        def instantiate_trainer(self, **kwargs: Any) -> Any:
            given = self.config_init.trainer.callbacks
            own = list(given) if isinstance(given, list) else [given]
            trainer = super().instantiate_trainer(**kwargs, **self.as_typed)
            for callback in trainer.checkpoint_callbacks:
                if callback not in own:
                    # The sweep keeps the best weights, so the default checkpoint would be a spare.
                    callback.save_top_k = 0
            return trainer

    with warnings.catch_warnings():
        # Lightning still calls jsonargparse by names that are on their way out.
        warnings.simplefilter("ignore", DeprecationWarning)
        return IdleCLI(
            run=False,
            save_config_callback=None,
            trainer_defaults={"enable_model_summary": False},
            parser_kwargs={"exit_on_error": False},
        )
