"""Every use of a name that Lightning or torch does not promise to keep."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from pytorch_lightning import Trainer

from lightning_hpo.compat.namespaces import in_each
from lightning_hpo.core.errors import ConfigError


def batches_done(trainer: Trainer) -> int:
    return trainer.fit_loop.total_batch_idx + 1


def batches_done_in_epoch(trainer: Trainer) -> int:
    return trainer.fit_loop.batch_idx + 1


def epoch_limit(trainer: Trainer) -> int | None:
    """`max_epochs`, unless it is unlimited or the 1000 that `fit` puts in for an unset one."""
    # No hook runs before `fit` does that, so its 1000 can be told from a user's only by identity.
    filler = sys.modules[type(trainer.fit_loop).__module__.replace("fit_loop", "utilities")]
    if any(
        trainer.max_epochs is c for c in filler._parse_loop_limits.__code__.co_consts if c == 1000
    ):
        return None
    return None if trainer.max_epochs == -1 else trainer.max_epochs


def pending_training_metrics(trainer: Trainer) -> set[str]:
    """Names logged in training steps; their epoch means are not in `callback_metrics` yet."""
    results = trainer.fit_loop.epoch_loop._results.values()
    return {name for each in results for name in (each.meta.name, each.meta.forked_name(False))}


def step_only_metrics(trainer: Trainer) -> dict[str, Any]:
    """The latest values of the training metrics of which Lightning keeps no epoch mean."""
    results = trainer.fit_loop.epoch_loop._results.values()
    return {
        each.meta.name: each._forward_cache
        for each in results
        if not each.meta.on_epoch and each._forward_cache is not None
    }


def may_stop_early(trainer: Trainer) -> bool:
    return trainer.fit_loop._can_stop_early


def ignore_minimum_length(trainer: Trainer) -> None:
    trainer.fit_loop.min_epochs = 0
    trainer.fit_loop.epoch_loop.min_steps = None


def validate_and_stop(trainer: Trainer) -> None:
    """After this batch, whenever the next validation was due."""
    ignore_minimum_length(trainer)
    trainer.check_val_every_n_epoch, trainer.should_stop = 1, True


def _follow(owner: Any, method: str, action: Callable[[], None]) -> None:
    original = getattr(owner, method)

    def both() -> None:
        original()
        action()

    setattr(owner, method, both)


def shorten_epochs(trainer: Trainer, fraction: float) -> None:
    """Train on this fraction of each epoch's batches, which are counted only as `fit` begins."""
    loop = trainer.fit_loop

    def set_up_again() -> None:
        del loop.setup_data
        whole = loop.max_batches
        if whole < math.inf:
            trainer.limit_train_batches = max(round(whole * fraction), 1)
        elif trainer.max_steps <= 0:
            raise ConfigError(
                "An epoch without a length cannot be shortened. For autone, set max_steps, or "
                "name the `fraction_parameter` that your code takes."
            )
        if isinstance(interval := trainer.val_check_interval, int):
            trainer.val_check_interval = max(math.floor(interval * fraction), 1)
        loop._combined_loader = None
        loop.setup_data()

    if trainer.max_steps > 0:
        loop.epoch_loop.max_steps = math.ceil(trainer.max_steps * fraction)
    _follow(loop, "setup_data", set_up_again)


def leave_fit(trainer: Trainer) -> None:
    """End `fit` here and clean up, without the hooks that would take training for finished."""
    raise sys.modules[type(trainer).__module__].call._TunerExitException


def exclude_from_max_time(trainer: Trainer, seconds: float) -> None:
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, in_each("callbacks.Timer")):
            callback._offset -= seconds


def guard_prepare_data(trainer: Trainer, guard: Callable[[], AbstractContextManager[Any]]) -> None:
    connector = trainer._data_connector
    prepare = partial(type(connector).prepare_data, connector)

    def locked() -> None:
        with guard():
            prepare()

    connector.prepare_data = locked  # type: ignore[method-assign]


def move_folders(trainer: Any, moved: Callable[[Any], str]) -> None:
    trainer._default_root_dir = moved(trainer._default_root_dir)
    for logger in trainer.loggers:
        state = vars(logger)
        for name in ("save_dir", "_save_dir", "_root_dir"):
            if state.get(name) and state[name] != (folder := moved(state[name])):
                state[name] = folder
                if "_root_dir" in state:  # the CSV and TensorBoard loggers, which open anew
                    state["_experiment"] = None


def is_only_tuning(trainer: Trainer) -> bool:
    """Whether this `fit` is the one through which Lightning's Tuner runs a finder."""
    return any(getattr(each, "_early_exit", False) for each in trainer.callbacks)  # type: ignore[attr-defined]


def spawns_copies(trainer: Trainer) -> bool:
    return getattr(trainer.strategy, "_start_method", "popen") != "popen"


def use_existing_ranks(trainer: Trainer) -> None:
    """Keep a DDP strategy from starting processes of its own."""
    trainer.strategy._launcher = None


def rebuild_from(cli: Any, config: Any) -> None:
    """Run the steps that LightningCLI takes after parsing, on a new config."""
    cli.config = config
    vars(cli).pop("config_dump", None)
    cli._set_seed()
    cli.instantiate_classes()
