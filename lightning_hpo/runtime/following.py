"""Follows the Trainers that a trial's code builds, and its calls of `report`."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from pytorch_lightning import Trainer

from lightning_hpo import current
from lightning_hpo.compat import private
from lightning_hpo.compat.namespaces import in_each
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.runtime import hugging_face, hydra_output, mlflow_store, scout, survey
from lightning_hpo.runtime.messages import TRAINS_TWICE, Ended, Outcome
from lightning_hpo.runtime.options.patching import adapting
from lightning_hpo.runtime.random_state import random_state
from lightning_hpo.runtime.session import Session
from lightning_hpo.runtime.view.outside import keep_outside_folders_apart
from lightning_hpo.storage.files import replacing
from lightning_hpo.storage.locks import locked

_STAGES = ("fit", "validate", "test", "predict")
_ADAPTERS = {
    "hydra._internal.hydra": hydra_output.adapt,
    "mlflow.tracking._tracking_service.client": mlflow_store.adapt,
    "transformers.trainer": hugging_face.adapt,
}


class Unwind(SystemExit):
    """Leaves the user's code, so that it does not test or export a half-trained model."""


class Follower:
    """`on_news` is called whenever the session may have come to an outcome."""

    def __init__(self, session: Session, on_news: Callable[[], None] = lambda: None) -> None:
        self.session, self._on_news = session, on_news
        self.is_reported_for = False  # whether we have called `report` on the code's behalf
        self._trainer: Trainer | None = None  # once one is followed
        self._offered: dict[str, Any] = {}  # since the last report
        self.pid, task = os.getpid(), session.task
        self._subfolder = f"{task.sweep_id}/{task.trial_id}"
        self.trial = current.CurrentTrial(
            task.trial_id, task.directory, task.parameters, session.job.program.seed
        )

    @contextmanager
    def following(self) -> Iterator[None]:
        """A callback alone would not do: `fit` picks its checkpoint before any hook runs."""
        with ExitStack() as undo:
            undo.enter_context(mock.patch.object(current, "follower", self))
            for kind in in_each("Trainer"):
                for stage in _STAGES:
                    wrapped = self._wrapped(getattr(kind, stage))
                    undo.enter_context(mock.patch.object(kind, stage, wrapped))
            undo.enter_context(adapting(_ADAPTERS, self))
            if self.session.is_scout:
                undo.enter_context(mock.patch.dict(os.environ, scout.VARIABLES))
                undo.enter_context(adapting({"wandb": scout.silence_wandb}, self))
            yield

    def report(self, value: Any, horizon: int | None, weights: Any) -> None:
        with self.step():
            if self.is_reported_for:
                raise ConfigError(TRAINS_TWICE)
            self.session.report(value, horizon, weights)

    def report_for_code(self, value: Any, horizon: int | None, weights: Any) -> None:
        self.is_reported_for = True
        with self.step():
            self.session.report(value, horizon, weights, can_scout=True)

    def take_result(self, result: Any) -> None:
        """The score that a script gives to the tool that it was written for."""
        with self.step():
            self.session.take_result(result)

    def offer(self, values: Mapping[str, Any], is_from_logger: bool) -> None:
        """What a script logs to another tool, which may hold the sweep's metrics."""
        session, scoring = self.session, self.session.job.scoring
        metrics = (scoring.curve_names, *scoring.other_metrics)
        wanted = {name: values[name] for names in metrics for name in names if name in values}
        if (
            not wanted
            or self.is_reported_for
            or (is_from_logger and session.job.program.follows_fit)
        ):
            return
        if self._trainer is not None:  # as if the model had logged them itself
            tensors = {name: torch.as_tensor(value) for name, value in wanted.items()}
            self._trainer.callback_metrics.update(tensors)
            return
        self._offered |= wanted
        if all(not self._offered.keys().isdisjoint(each) for each in metrics):
            offered, self._offered = self._offered, {}
            self.report(offered, None, None)

    def own_folder(self, folder: Path) -> Path:
        """Where the trial should write instead, if other trials would write there too."""
        is_own = self.session.view.is_private(folder) or folder.match(self._subfolder)
        return folder if is_own else folder / self._subfolder

    @contextmanager
    def step(self) -> Iterator[None]:
        if self.session.is_cut_short:  # the code has caught our Unwind
            raise Unwind
        try:
            yield
        except (Exception, SystemExit) as error:
            self.session.fail(error)
            raise
        finally:
            self._on_news()
        if self.session.is_cut_short:
            raise Unwind

    def _wrapped(self, method: Callable[..., Any]) -> Callable[..., Any]:
        session = self.session

        @functools.wraps(method)
        def wrapper(trainer: Trainer, *arguments: Any, **options: Any) -> Any:
            if os.getpid() != self.pid:  # a fork, which joins the trial as any other child does
                if current.follower is not self:
                    return method(trainer, *arguments, **options)
                current.join_trial()
                return getattr(trainer, method.__name__)(*arguments, **options)
            with self.step():
                self._make_room_for(trainer)
            is_followed = method.__name__ == "fit" and session.job.program.follows_fit
            if is_followed and not private.is_only_tuning(trainer):
                call = inspect.signature(method).bind(trainer, *arguments, **options)
                with self.step():
                    return self._fit(trainer, method, call)
            if method.__name__ != "test":
                return method(trainer, *arguments, **options)
            with session.around_test(trainer):
                result = method(trainer, *arguments, **options)
            with self.step():
                session.take_test_score(trainer)
            return result

        return wrapper

    def _make_room_for(self, trainer: Trainer) -> None:
        """Keep a Trainer clear of other trials' files and processes."""
        session = self.session
        if not session.job.program.owns_its_process:
            if trainer.world_size != session.ranks:
                raise ConfigError(
                    f"The Trainer has devices={trainer.world_size}, and the sweep gives each trial "
                    f"{session.ranks}. Make `gpus_per_trial` and `devices` agree."
                )
            private.use_existing_ranks(trainer)
        if (session.job.is_survey or session.is_scout) and trainer.loggers:
            trainer.loggers = [survey.QuietLogger()]
        session.runs.attach(trainer)
        for store in session.runs.stores(trainer):
            session.view.share(store)
        keep_outside_folders_apart(trainer, session.view, self._subfolder)
        if session.rank == 0:
            private.guard_prepare_data(trainer, self._preparing_data)

    @contextmanager
    def _preparing_data(self) -> Iterator[None]:
        """One trial at a time, and for all of them.

        The trial that fills a cache may draw random numbers that later ones do not, and so get
        another split. It starts once more, and then finds the cache as they do.
        """
        session, state = self.session, random_state()
        with locked(session.task.sweep_directory / "data.lock"), session.view.sharing():
            yield
        if (
            random_state() != state
            and session.has_yet_to_train
            and not session.task.has_prepared_data
        ):
            session.ended = Ended(Outcome.PREPARED_DATA)
            raise Unwind

    def _fit(self, trainer: Trainer, fit: Callable[..., Any], call: inspect.BoundArguments) -> None:
        def fit_from(path: Path | None) -> None:
            # What is left of the user's own paths leads to a file that this trial has written.
            own = None if given in ("last", "best", "hpc") else given
            call.arguments["ckpt_path"] = path or own
            fit(*call.args, **call.kwargs)

        session, given = self.session, call.arguments.get("ckpt_path")
        if given not in (None, "last", "best", "hpc") and not session.view.is_own(given):
            raise ConfigError(
                f"`fit` is told to resume from {given}, so every trial would go on with that run's "
                "weights and learning rate. Leave `ckpt_path` out; the sweep resumes its own "
                "trials. To start from those weights, use `load_from_checkpoint`."
            )
        if private.spawns_copies(trainer):
            raise ConfigError("A sweep cannot follow a spawned Trainer. Use strategy='ddp'.")
        self._keep_cli_config(trainer)
        self._trainer = trainer
        session.fit(trainer, fit_from)

    def _keep_cli_config(self, trainer: Trainer) -> None:
        """The whole config of a script's LightningCLI becomes `best.yaml`."""
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if hasattr(callback, "save_config") and hasattr(callback, "parser"):
                callback.overwrite = True  # the trial's own, when it goes on after a crash
                if trainer.is_global_zero:
                    with replacing(self.session.files.cli_config, sync=False) as file:
                        file.write(callback.parser.dump(callback.config, skip_none=False).encode())
