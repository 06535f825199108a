"""Follows the Trainers that the user's own script or function builds."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer

from lightning_hpo import current
from lightning_hpo.compat import private
from lightning_hpo.compat.namespaces import INSTALLED, in_each
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime import outputs
from lightning_hpo.runtime.session import Session

_STAGES = ("fit", "validate", "test", "predict")


class Unwind(SystemExit):
    """Leaves the user's code, so that it does not test or export a half-trained model."""


class Host:
    """`on_news` is called whenever the session may have come to an outcome."""

    def __init__(self, session: Session, on_news: Callable[[], None] = lambda: None) -> None:
        self.session, self._on_news = session, on_news
        self._created: set[Path] = set()

    @contextmanager
    def following(self) -> Iterator[None]:
        """A callback alone would not do: `fit` picks its checkpoint before any hook runs."""
        task = self.session.task

        def saving_apart(save: Callable[..., Any]) -> Callable[..., Any]:
            return lambda trainer, filepath, *rest, **options: save(
                trainer, outputs.claim_file(filepath, task), *rest, **options
            )

        def finding_moved(load: Callable[..., Any]) -> Callable[..., Any]:
            return lambda kind, path, *rest, **options: load(
                kind, outputs.as_written(path, task), *rest, **options
            )

        def sparing_files(save: Callable[..., Any]) -> Callable[..., Any]:
            return lambda obj, f, *rest, **options: save(obj, self._spared(f), *rest, **options)

        def finding_spared(load: Callable[..., Any]) -> Callable[..., Any]:
            return lambda f, *rest, **options: load(self._own_if_any(f), *rest, **options)

        patches: list[Any] = [(torch, "save", sparing_files), (torch, "load", finding_spared)]
        patches += [(*place, finding_moved) for place in private.checkpoint_loaders(INSTALLED)]
        for kind in in_each("Trainer"):
            patches += [(kind, name, self._wrapped) for name in _STAGES]
            patches.append((kind, "save_checkpoint", saving_apart))
        with ExitStack() as undo:
            undo.callback(setattr, current, "host", current.host)
            current.host = self
            for owner, name, wrap in patches:
                undo.callback(setattr, owner, name, original := getattr(owner, name))
                setattr(owner, name, functools.wraps(original)(wrap(original)))
            yield

    def _spared(self, target: Any) -> Any:
        """`torch.save` must not replace the user's earlier model, or another trial's."""
        if not isinstance(target, (str, os.PathLike)):
            return target
        path = Path(target).absolute()
        if path in self._created or not (path.is_file() and path.stat().st_size):
            self._created.add(path)
            return target
        own = Path(outputs.claim_file(path, self.session.task))
        own.parent.mkdir(parents=True, exist_ok=True)
        return own

    def _own_if_any(self, source: Any) -> Any:
        """A Dataset may call `torch.load` for every example, so only checkpoints get a search."""
        if not isinstance(source, (str, os.PathLike)) or os.fspath(source).endswith(".ckpt"):
            return outputs.as_written(source, self.session.task)
        own = Path(outputs.own_folder(Path(source).parent, self.session.task), Path(source).name)
        return own if own.is_file() else source

    def report(self, value: Any, horizon: int | None, weights: Any) -> None:
        self._step(lambda: self.session.report(value, horizon, weights))

    def _wrapped(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(trainer: Trainer, *arguments: Any, **options: Any) -> Any:
            self._leave_if_cut_short()  # the code may have caught our Unwind
            self._step(lambda: self.session.make_room_for(trainer))
            call = inspect.signature(method).bind(trainer, *arguments, **options)
            is_followed = method.__name__ == "fit" and self.session.job.config["follow_fit"]
            if is_followed and not private.is_only_tuning(trainer):
                return self._step(lambda: self._fit(trainer, method, call))
            if path := call.arguments.get("ckpt_path"):
                call.arguments["ckpt_path"] = outputs.as_written(path, self.session.task)
            result = method(*call.args, **call.kwargs)
            if method.__name__ == "test":
                self._step(lambda: self.session.take_test_score(trainer))
            return result

        return wrapper

    def _fit(self, trainer: Trainer, fit: Callable[..., Any], call: inspect.BoundArguments) -> None:
        def fit_from(path: Path | None) -> None:
            call.arguments["ckpt_path"] = path
            fit(*call.args, **call.kwargs)

        given = call.arguments.get("ckpt_path")
        if given not in (None, "last", "best", "hpc") and not outputs.is_own(
            given, self.session.task
        ):
            raise ConfigError(
                f"`fit` is told to resume from {given}, so every trial would go on with that run's "
                "weights and learning rate. Leave `ckpt_path` out; the sweep resumes its own "
                "trials. To start from those weights, use `load_from_checkpoint`."
            )
        if private.spawns_copies(trainer):
            raise ConfigError("A sweep cannot follow a spawned Trainer. Use strategy='ddp'.")
        outputs.save_cli_config(trainer, self.session.task)
        self.session.fit(trainer, fit_from)

    def _step(self, action: Callable[[], None]) -> None:
        try:
            action()
        except (Exception, SystemExit) as error:
            self.session.close(error)
            self._on_news()
            raise
        self._on_news()
        self._leave_if_cut_short()

    def _leave_if_cut_short(self) -> None:
        if self.session.is_cut_short:
            raise Unwind

    def run(self, code: Callable[[], Any]) -> None:
        """Run the user's code to its end. A score that it returns stands in for any reports."""
        try:
            with self.following():
                result = code()
                is_score = hasattr(result, "__float__") or isinstance(result, (tuple, list, dict))
                if is_score and self.session.is_silent:
                    self.report(result, 1, None)
        except SystemExit as error:
            is_in_order = not error.code and self.session.outcome_so_far() is not None
            self.session.close(None if is_in_order else error)
        except Exception as error:
            self.session.close(error)
        else:
            self.session.close()
        self._on_news()
