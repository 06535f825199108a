"""Follows the Trainers that the user's own script or function builds."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer

from lightning_hpo import current
from lightning_hpo.errors import ConfigError
from lightning_hpo.training import outputs, private
from lightning_hpo.training.namespaces import in_each
from lightning_hpo.training.session import Session


class Unwind(SystemExit):
    """Leaves the user's code, so that it does not test or export a half-trained model."""


class Host:
    """`on_news` is called whenever the session may have come to an outcome."""

    def __init__(self, session: Session, on_news: Callable[[], None] = lambda: None) -> None:
        self.session, self._on_news = session, on_news

    @contextmanager
    def following(self) -> Iterator[None]:
        """A callback alone would not do: `fit` picks its checkpoint before any hook runs."""
        with ExitStack() as undo:
            for kind in in_each("Trainer"):
                for name in ("fit", "validate", "test", "predict"):
                    undo.callback(setattr, kind, name, original := getattr(kind, name))
                    setattr(kind, name, self._wrapped(original))
            undo.callback(setattr, current, "host", None)
            current.host = self
            yield

    def report(self, value: float, horizon: int | None, weights: Any) -> None:
        self._step(lambda: self.session.report(value, horizon, weights))

    def _wrapped(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def wrapper(trainer: Trainer, *arguments: Any, **options: Any) -> Any:
            self._leave_if_cut_short()  # the code may have caught our Unwind
            self._step(lambda: self.session.make_room_for(trainer))
            is_followed = method.__name__ == "fit" and self.session.job.config["follow_fit"]
            if not is_followed or private.is_only_tuning(trainer):
                return method(trainer, *arguments, **options)
            call = inspect.signature(method).bind(trainer, *arguments, **options)
            return self._step(lambda: self._fit(trainer, method, call))

        return wrapper

    def _fit(self, trainer: Trainer, fit: Callable[..., Any], call: inspect.BoundArguments) -> None:
        def fit_from(path: Path | None) -> None:
            call.arguments.update({"ckpt_path": path} if path else {})
            fit(*call.args, **call.kwargs)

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
        """Run the user's code to its end. A number that it returns stands in for any reports."""
        try:
            with self.following():
                result = code()
                if hasattr(result, "__float__") and self.session.is_silent:
                    self.report(float(result), 1, None)
        except SystemExit as error:
            is_in_order = not error.code and self.session.outcome_so_far() is not None
            self.session.close(None if is_in_order else error)
        except Exception as error:
            self.session.close(error)
        else:
            self.session.close()
        self._on_news()
