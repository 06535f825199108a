"""AutoGL's optimiser interface and its registry."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from lightning_hpo.core.checks import keyword
from lightning_hpo.interop.autogl_encoding import Encoding
from lightning_hpo.space import Parameters

Optimizer = TypeVar("Optimizer", bound=type)


class TimeTooLimitedError(TimeoutError):
    """The time limit left room for no trial."""


class BaseHPOptimizer:
    """A subclass supplies `optimize`, and may search in the encoding of `_encode_para`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def optimize(
        self, trainer: Any, dataset: Any, time_limit: float | None = None, memory_limit: Any = None
    ) -> tuple[Any, dict[str, Any]]:
        """The best of the trained copies of `trainer`, and its parameters.

        Args:
            trainer: An object with AutoGL's trainer methods, such as a `LightningTrainer`.
            dataset: Passed to each copy's `train`.
            time_limit: Seconds. It is checked before each trial.
            memory_limit: Unused.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `optimize`.")

    def _encode_para(self, config: Parameters) -> list[dict[str, Any]]:
        """The space as a flat list of only DOUBLE and DISCRETE entries."""
        self._encoding = Encoding(config)
        return self._encoding.entries()

    def _decode_para(self, para: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The parameters for the trainer, and the encoded values that they amount to."""
        return self._encoding.decode(para)


def space_of(trainer: Any) -> Parameters:
    if hasattr(trainer, "combined_hyper_parameter_space"):
        return trainer.combined_hyper_parameter_space()
    model = getattr(trainer, "model", None)
    if not hasattr(model, "hyper_parameter_space") and hasattr(trainer, "get_model"):
        model = trainer.get_model()
    return [*trainer.hyper_parameter_space, *getattr(model, "hyper_parameter_space", ())]


HPO_DICT: dict[str, type[BaseHPOptimizer]] = {}


def register_hpo(name: str) -> Callable[[Optimizer], Optimizer]:
    """A decorator that puts a subclass of `BaseHPOptimizer` into `HPO_DICT`, under `name`."""

    def register(kind: Optimizer) -> Optimizer:
        if name in HPO_DICT:
            raise ValueError(f"An optimiser named {name!r} is registered already.")
        if not (isinstance(kind, type) and issubclass(kind, BaseHPOptimizer)):
            raise ValueError(f"{kind!r} is not a subclass of BaseHPOptimizer.")
        HPO_DICT[name] = kind
        return kind

    return register


def build_hpo_from_name(name: str) -> BaseHPOptimizer:
    """The optimiser that `HPO_DICT` has under `name`, with its default options."""
    return HPO_DICT[name if name in HPO_DICT else keyword(name, HPO_DICT, "name")]()
