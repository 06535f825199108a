"""Plugs in any of Optuna's samplers."""

from __future__ import annotations

import inspect
import logging
import pkgutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from lightning_hpo.core.checks import accepted_options, construct, keyword
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.samplers.base import Goal
from lightning_hpo.samplers.gaussian_process import Array
from lightning_hpo.samplers.learning import LearningSampler
from lightning_hpo.samplers.optuna_space import OptunaSpace
from lightning_hpo.space import Parameters

_TRIES = 10  # for a configuration that is new, before one near the first is taken


def wrap_optuna(sampler: Any, goal: Goal, parameters: Parameters) -> Any:
    """An endless OptunaSampler around one of Optuna's sampler objects; anything else as it is."""
    return (
        OptunaSampler(goal, parameters, None, sampler=sampler) if _is_optuna(sampler) else sampler
    )


def _is_optuna(sampler: Any) -> bool:
    """Without importing Optuna."""
    return any(kind.__module__.startswith("optuna.samplers") for kind in type(sampler).__mro__)


class OptunaSampler(LearningSampler):
    """Asks a study of Optuna's, kept in memory, which minimises a loss for each goal.

    Args:
        sampler: An object, which keeps its own seed; or a class, its name in `optuna.samplers`
            or its import path, which is built with `options` and gets `seed`.
    """

    takes_several_metrics = True

    def __init__(
        self,
        goal: Goal,
        parameters: Parameters,
        num_samples: int | None = 10,
        seed: int | None = None,
        sampler: Any = "TPESampler",
        **options: Any,
    ) -> None:
        super().__init__(goal, parameters, num_samples, seed)
        try:
            import optuna
        except ImportError as error:
            problem = 'this sampler needs Optuna. Install the extra: pip install ".[optuna]"'
            raise ConfigError(problem) from error
        self._optuna = optuna
        self.sampler, self._options = sampler, options
        self._space = OptunaSpace(self.space)
        self._study: Any = None
        self._asked: dict[bytes | None, Any] = {}  # Optuna's running trials
        self._has_stopped = False
        with _quietly():
            self._build()  # to refuse bad options now; the seed may come later

    def finished(self) -> bool:
        return self._has_stopped or super().finished()

    def update(self, sampled_parameters: dict[str, Any], metric_score: Any) -> None:
        super().update(sampled_parameters, metric_score)
        if (key := self.history.key(sampled_parameters)) is None:
            return
        with _quietly():
            trial = self._asked.pop(key, None) or self._adopt(sampled_parameters)
            self._tell(trial, self._as_losses(metric_score))

    def _candidates(self, generator: np.random.Generator) -> Iterator[Array]:
        history = self.history
        waiting = {history.key(self.space.decode(point)) for point in history.pending}
        with _quietly():
            for key in self._asked.keys() - waiting:  # revised, or released by `skip`
                self._tell(self._asked.pop(key), None)
        for _ in range(_TRIES):
            with _quietly():
                trial = self._opened().ask()
                point = self._space.suggest(trial)
                if history.is_new(sample := self.space.decode(point)):
                    self._asked[history.key(sample)] = trial
                else:
                    same = (history.points == self.space.encode(sample)).all(axis=1)
                    self._tell(trial, history.losses[same][0].tolist() if same.any() else None)
            yield point

    def _adopt(self, parameters: dict[str, Any]) -> Any:
        """A trial for a configuration that Optuna did not propose in this run."""
        self._opened().enqueue_trial(self._space.fixed(parameters))
        trial = self._study.ask()
        _ = trial.relative_params  # evolutionary samplers count only trials that they sampled for
        self._space.suggest(trial)
        return trial

    def _tell(self, trial: Any, losses: list[float] | None) -> None:
        """None: it never ran. A failure is an infinite loss, or Optuna would keep trying there."""
        if losses is None:
            self._study.tell(trial, state=self._optuna.trial.TrialState.FAIL)
        else:
            self._study.tell(trial, losses)

    def _opened(self) -> Any:
        if self._study is None:
            directions: Any = ["minimize"] * (1 + len(self.other_goals))
            self._study = self._optuna.create_study(sampler=self._build(), directions=directions)
            # Exhaustive samplers call it when they are through, and it raises outside `optimize`.
            self._study.stop = lambda: setattr(self, "_has_stopped", True)
        return self._study

    def _build(self) -> Any:
        if _is_optuna(self.sampler):
            if self._options:
                raise ConfigError(
                    "a sampler object has its options already.", (*self._options,)[:1]
                )
            return self.sampler
        kind = self._find(self.sampler) if isinstance(self.sampler, str) else self.sampler
        if not (inspect.isclass(kind) and issubclass(kind, self._optuna.samplers.BaseSampler)):
            raise ConfigError(f"{self.sampler!r} is not one of Optuna's samplers.", ("sampler",))
        seed = {"seed": self._seed % 2**32} if "seed" in accepted_options(kind) else {}
        try:
            return construct(kind, options=seed | self._options)
        except ConfigError:
            raise
        except (TypeError, ValueError, ImportError) as error:
            raise ConfigError(f"{kind.__name__} refused: {error}", ("sampler",)) from error

    def _find(self, name: str) -> Any:
        if "." not in name:
            known = [each for each in self._optuna.samplers.__all__ if each.endswith("Sampler")]
            return getattr(self._optuna.samplers, keyword(name, known, "sampler"))
        try:
            return pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise ConfigError(f"{name} cannot be imported: {error}", ("sampler",)) from error


@contextmanager
def _quietly() -> Iterator[None]:
    """Optuna would talk about every trial, across the sweep's own display."""
    logger = logging.getLogger("optuna")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)
