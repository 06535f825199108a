"""Data and initial weights that come as arguments, beside the config."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pytorch_lightning import LightningModule

from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime import saving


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


def load_initial_weights(model: LightningModule, path: Any) -> None:
    """From a Lightning checkpoint or a bare state dict."""
    try:
        checkpoint = saving.load(path)
    except Exception as error:
        raise ConfigError(
            f"{path} cannot be loaded as weights: {error}", ("model_load_path",)
        ) from None
    model.load_state_dict(checkpoint.get("state_dict", checkpoint))
