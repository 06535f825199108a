"""Lets all trials write to the user's local MLflow store.

A client opens its store as it is made, and keeps its connection to a database. By the time that a
Trainer is seen, that would be to the trial's own copy.
"""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, Any

from lightning_hpo.runtime.options.patching import Patch
from lightning_hpo.storage.locks import locked

if TYPE_CHECKING:
    from lightning_hpo.runtime.following import Follower

MLFLOW_LOCK = "mlflow.lock"  # the first trials all find the store empty
_LOCAL_SCHEMES = ("file://", "file:", "sqlite:///")


def adapt(module: ModuleType, follower: Follower) -> list[Patch]:
    """`module` is mlflow.tracking._tracking_service.client, which all its APIs go through."""
    session = follower.session
    lock = session.task.sweep_directory / MLFLOW_LOCK

    def open_store(original: Any, client: Any, tracking_uri: Any, *more: Any, **named: Any) -> None:
        if session.is_scout:
            tracking_uri = f"sqlite:///{session.task.directory / 'mlflow.db'}"
        for path in [] if session.is_scout else _local_paths(str(tracking_uri)):
            session.view.share(path)
        with locked(lock):
            original(client, tracking_uri, *more, **named)

    return [Patch(module.TrackingServiceClient, "__init__", open_store)]


def _local_paths(uri: str) -> list[str]:
    artifacts = ["mlruns"] if uri.startswith("sqlite:") else []
    for scheme in _LOCAL_SCHEMES:
        if uri.startswith(scheme):
            return [uri.removeprefix(scheme), *artifacts]
    return [] if "://" in uri or uri == "databricks" else [uri]
