"""Keeps trials' checkpoints and logs apart where no view does: outside the working directory."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pytorch_lightning import Trainer

from lightning_hpo.compat import checkpoint_paths, private
from lightning_hpo.compat.saves import before_torch_save
from lightning_hpo.runtime.view.paths import is_within, realpath, rebased
from lightning_hpo.runtime.view.view import View
from lightning_hpo.runtime.view.writes import unreported


def keep_outside_folders_apart(trainer: Trainer, view: View, subfolder: str) -> None:
    """Give each of Lightning's folders that other trials can reach a subfolder for this one.

    Args:
        trainer: Its loggers must not have opened yet. It may have been here before.
        view: The trial's view.
        subfolder: `<sweep id>/<trial id>`.
    """

    def own(folder: Any) -> str:
        text = str(folder).rstrip("/")  # it may be a URL
        is_local = "://" not in text
        if f"/{subfolder}/" in f"{text}/".replace(os.sep, "/"):
            return str(folder)
        if is_local and view.is_private(text):
            return str(folder)
        if is_local:
            with unreported():
                view.claims.claim_folder(realpath(os.path.join(text, subfolder)))
        return f"{text}/{subfolder}"

    private.move_folders(trainer, own)
    for callback in trainer.checkpoint_callbacks:
        if getattr(callback, "dirpath", None):
            callback.dirpath = own(callback.dirpath)  # type: ignore[attr-defined]


@contextmanager
def guarding_saves(view: View) -> Iterator[None]:
    """Refuse a save that would replace the user's checkpoint, or another trial's.

    A checkpoint that went to the trial's subfolder is loaded under the name that the code knows.
    """

    def claim(path: Any) -> None:
        if _is_a_local_path(path) and not (view.is_private(path) or view.is_shared(path)):
            with unreported():
                view.claims.claim(realpath(path))

    def as_saved(path: Any) -> Any:
        if not _is_a_local_path(path) or not view.claims.folders:
            return path
        real = realpath(path)
        for folder in view.claims.folders:
            shared = os.path.dirname(os.path.dirname(folder))
            if is_within(real, shared) and os.path.isfile(rebased(real, shared, folder)):
                return rebased(real, shared, folder)
        return path

    with before_torch_save(claim), checkpoint_paths.followed(claim, as_saved):
        yield


def _is_a_local_path(path: Any) -> bool:
    return isinstance(path, (str, os.PathLike)) and "://" not in str(path)
