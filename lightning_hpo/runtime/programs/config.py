"""A config, from which LightningCLI builds the model, the data and the Trainer."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import yaml

from lightning_hpo.core.overrides import merged
from lightning_hpo.runtime.job import Scoring
from lightning_hpo.runtime.messages import Check, Checked
from lightning_hpo.runtime.options.for_jsonargparse import settable
from lightning_hpo.runtime.programs.base import Program
from lightning_hpo.runtime.programs.pickled import Pickled
from lightning_hpo.runtime.view import View
from lightning_hpo.storage.files import replacing

if TYPE_CHECKING:
    from lightning_hpo.runtime.build import Builder
    from lightning_hpo.runtime.session import Session


@dataclass(frozen=True)
class ConfigProgram(Program):
    sections: dict[str, Any]
    data: Pickled  # a DataModule or loaders that take the place of `data`, by Ludwig's names

    def describe(self) -> dict[str, Any]:
        return self.sections

    @property
    def trainer_section(self) -> dict[str, Any]:
        return dict(self.sections["trainer"])

    @property
    def module_settings(self) -> dict[str, bytes]:
        return self.data.plain_settings

    def prepare(self) -> None:
        _builder().prepare()
        self.data.prepare()

    def check(self, request: Check, scoring: Scoring, in_caller: bool) -> Checked:
        from lightning_hpo.runtime.check import check, require_test_step
        from lightning_hpo.runtime.returned import require_fitting_default

        require_fitting_default(scoring.curve_names[0], scoring)
        missing: dict[str, Any] = {}
        # The data brings the classes of the caller's `__main__`.
        with self.data.loaded(in_caller, View(request.project, request.directory).tree):
            checked = check(_builder(), request.config, request.probes)
            while checked.missing:
                missing |= checked.missing
                checked = check(_builder(), merged(request.config, missing), request.probes)
            if scoring.split == "test":
                require_test_step(request.config)
        return dataclasses.replace(checked, missing=missing)

    def run(self, session: Session) -> None:
        with self.data.loaded(
            session.in_caller, session.view.tree, session.task.module_settings
        ) as given:
            self._train(session, given)

    def _train(self, session: Session, given: Mapping[str, Any]) -> None:
        from lightning_hpo.runtime.weights import load_initial_weights

        task, options = session.task, session.job.options
        layered = merged(task.config, task.parameters)
        config = _builder().resolve(layered)
        if session.rank == 0 and repr(config) != repr(layered):
            _keep_for_best_yaml(config, session)
        config["trainer"] |= session.accelerator.trainer_options(config["trainer"])
        if options.skip_save_log:
            config["trainer"]["logger"] = False
        parsed = _builder().parse(config)
        session.present_options = lambda: settable(_builder().parser(config), parsed)
        trainer, model, datamodule = _builder().build(config, parsed)
        if options.model_load_path:
            load_initial_weights(model, options.model_load_path)
        trainer.fit(model, **data_for_fit(given, datamodule))
        if session.awaits_test:
            session.load_scored_weights(trainer)
            trainer.test(model, **data_for_test(given, datamodule))


def _keep_for_best_yaml(config: dict[str, Any], session: Session) -> None:
    """The coordinator cannot merge classes or follow references, as it imports no models."""
    trainer = dict(config["trainer"])
    if session.placement.gpus and trainer.get("devices") in (None, "auto"):
        trainer["devices"] = session.ranks  # not all that there are
    text = yaml.safe_dump(config | {"trainer": trainer}, sort_keys=False, allow_unicode=True)
    with replacing(session.files.cli_config, sync=False) as file:
        file.write(text.encode())


@functools.cache
def _builder() -> Builder:
    from lightning_hpo.runtime.build import Builder

    return Builder()


def data_for_fit(given: Mapping[str, Any], datamodule: Any) -> dict[str, Any]:
    if "training_set" not in given:
        return {"datamodule": given.get("dataset", datamodule)}
    return {
        "train_dataloaders": given["training_set"],
        "val_dataloaders": given.get("validation_set"),
    }


def data_for_test(given: Mapping[str, Any], datamodule: Any) -> dict[str, Any]:
    if "test_set" in given:
        return {"dataloaders": given["test_set"]}
    return {"datamodule": given.get("dataset", datamodule)}
