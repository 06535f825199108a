"""The private state of a Trainer's loops, and the places in them that have no hook."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

from pytorch_lightning import Trainer
from torch.utils.hooks import RemovableHandle

_PLAIN = (type(None), bool, int, float)
_CLOCKS = ("_last_val_time", "_train_start_time")


def surround(
    owner: Any,
    method: str,
    before: Callable[[], None] | None = None,
    after: Callable[[], None] | None = None,
) -> None:
    original = getattr(owner, method)

    def surrounded(*args: Any, **kwargs: Any) -> Any:
        if before is not None:
            before()
        result = original(*args, **kwargs)
        if after is not None:
            after()
        return result

    setattr(owner, method, surrounded)


def _skip_once(owner: Any, method: str) -> None:
    original = getattr(owner, method)
    setattr(owner, method, lambda *_, **__: setattr(owner, method, original))


def at_safe_points(trainer: Trainer, action: Callable[[], None]) -> None:
    """Run `action` wherever an exact checkpoint can be taken, unless the training is over.

    That is after each batch with its validation and, for an epoch's last batch, once the epoch's
    hooks, schedulers and counters are done. No public hook runs at either place.
    """
    loop = trainer.fit_loop

    def is_over() -> bool:
        has_all_steps = 0 <= trainer.max_steps <= trainer.global_step
        return has_all_steps or (trainer.should_stop and loop._can_stop_early)

    def after_batch() -> None:
        if not (loop.epoch_loop._num_ready_batches_reached() or is_over()):
            action()

    def after_epoch() -> None:
        epochs = trainer.current_epoch
        has_all_epochs = trainer.max_epochs is not None and 0 <= trainer.max_epochs <= epochs
        if not (has_all_epochs or is_over()):
            action()

    surround(loop.epoch_loop, "on_advance_end", after=after_batch)
    surround(loop, "on_advance_end", after=after_epoch)


def after_train_start(trainer: Trainer, action: Callable[[], None]) -> None:
    """Run `action` after every `on_train_start` hook, the model's included, in this `fit` only.

    A finder of learning rates or batch sizes borrows the loop earlier, which does not count.
    Of several actions, the one that was added last runs first.
    """
    pending = [action]

    def run_once() -> None:
        if pending:
            pending.pop()()

    def arm() -> None:
        if pending and trainer.state.fn == "fit":
            surround(trainer.fit_loop, "on_run_start", after=run_once)

    surround(trainer, "_run_stage", before=arm)


def before_first_batch(trainer: Trainer, action: Callable[[], None]) -> None:
    """Run `action` in each epoch, after its start hooks and before its loaders are iterated."""
    surround(trainer.fit_loop, "advance", before=action)


def around_validation(
    trainer: Trainer, before: Callable[[], None], after: Callable[[], None]
) -> None:
    """Run these before and after all the hooks of each validation in `fit`."""
    surround(trainer.fit_loop.epoch_loop.val_loop, "run", before, after)


def on_sigterm(trainer: Trainer, action: Callable[[], None]) -> None:
    """Run `action` where Lightning would arrange to leave the next `fit` without a checkpoint."""
    connector: Any = trainer._signal_connector
    connector._sigterm_notifier_fn = lambda *_: action()


def is_in_epoch(trainer: Trainer) -> bool:
    progress = trainer.fit_loop.epoch_progress.total
    return progress.ready > progress.completed


def start_without_checkpoint(trainer: Trainer) -> None:
    """The next `fit` begins as a new run does, whatever its `ckpt_path`."""
    _skip_once(trainer._checkpoint_connector, "_select_ckpt_path")


def dump_checkpoint(trainer: Trainer, weights: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Lightning's checkpoint, through the user's hooks. `weights` stand in for the model's."""
    connector = copy.copy(trainer._checkpoint_connector)
    state = connector._get_lightning_module_state_dict()
    state.update({name: value for name, value in (weights or {}).items() if name in state})
    connector._get_lightning_module_state_dict = lambda: state  # type: ignore[method-assign]
    return connector.dump_checkpoint(weights_only=False)


def run_load_hooks(trainer: Trainer, checkpoint: dict[str, Any]) -> None:
    """Hand the checkpoint to the model, the data module and the callbacks. It loads no weights."""
    connector = trainer._checkpoint_connector
    connector._loaded_checkpoint = checkpoint
    trainer.lightning_module.on_load_checkpoint(checkpoint)
    connector.restore_datamodule()
    connector.restore_callbacks()
    connector._loaded_checkpoint = {}


def load_training_state(trainer: Trainer, checkpoint: dict[str, Any]) -> None:
    """Lightning's own loading of optimisers and counters, for a checkpoint from between epochs."""
    connector = trainer._checkpoint_connector
    connector._loaded_checkpoint = checkpoint
    connector.restore_training_state()
    connector._loaded_checkpoint = {}
    _end_iteration(trainer)


def _end_iteration(trainer: Trainer) -> None:
    """Clear the flags of a restart, as the loops do after each safe point."""
    loop = trainer.fit_loop
    loop.epoch_loop.on_iteration_done()
    loop.epoch_loop.val_loop.on_iteration_done()
    if not is_in_epoch(trainer):
        loop.on_iteration_done()


def _setting_owners(trainer: Trainer) -> dict[str, Any]:
    loop = trainer.fit_loop
    return {
        "trainer": trainer,
        "fit": loop,
        "epoch": loop.epoch_loop,
        "validation": loop.epoch_loop.val_loop,
        "optimization": loop.epoch_loop.automatic_optimization,
    }


def read_settings(trainer: Trainer) -> dict[str, dict[str, Any]]:
    """The Trainer's plain values. Callbacks change some, such as `accumulate_grad_batches`."""
    settings = {
        owner: {k: v for k, v in vars(each).items() if type(v) in _PLAIN and _is_setting(k, v)}
        for owner, each in _setting_owners(trainer).items()
    }
    connector = trainer._logger_connector
    settings["other"] = {
        "first_batch": connector._first_loop_iter,
        "hook": connector._current_fx,
        "next_handle": RemovableHandle.next_id,
        "syncs_buffers": getattr(trainer.model, "require_forward_param_sync", None),
    }
    return settings


def _is_setting(name: str, value: Any) -> bool:
    return name not in _CLOCKS and not (value is None and name.startswith("_"))


def write_settings(trainer: Trainer, settings: Mapping[str, Mapping[str, Any]]) -> None:
    for owner, each in _setting_owners(trainer).items():
        vars(each).update(settings[owner])
    _end_iteration(trainer)
    other, connector = settings["other"], trainer._logger_connector
    connector._first_loop_iter, connector._current_fx = other["first_batch"], other["hook"]
    RemovableHandle.next_id = max(RemovableHandle.next_id, other["next_handle"])
    if other["syncs_buffers"] is not None:
        trainer.model.require_forward_param_sync = other["syncs_buffers"]  # type: ignore[union-attr]


def counters(trainer: Trainer) -> list[Any]:
    loop = trainer.fit_loop.epoch_loop
    return [
        trainer.fit_loop.epoch_progress,
        loop.batch_progress,
        loop.scheduler_progress,
        loop.automatic_optimization.optim_progress,
        loop.manual_optimization.optim_step_progress,
        loop.val_loop.batch_progress,
    ]


def logged_values(trainer: Trainer) -> dict[str, Any]:
    """The mutable objects in which Lightning adds up and keeps what the model logs."""
    loop, connector = trainer.fit_loop.epoch_loop, trainer._logger_connector
    return {
        "training": loop._results,
        "validation": loop.val_loop._results,
        "validation batches": loop.val_loop._seen_batches_per_dataloader,
        "callback_metrics": connector._callback_metrics,
        "logged_metrics": connector._logged_metrics,
        "progress_bar_metrics": connector._progress_bar_metrics,
    }


def loaders(trainer: Trainer) -> dict[str, list[Any]]:
    owners = {"train": trainer.fit_loop, "validation": trainer.fit_loop.epoch_loop.val_loop}
    return {
        stage: list(getattr(owner._combined_loader, "flattened", ()))  # type: ignore[attr-defined]
        for stage, owner in owners.items()
    }


def rebuild_loaders(trainer: Trainer, settings: Mapping[str, Mapping[str, Any]]) -> None:
    """Ask again for the loaders that the saved run made later than at its start."""
    loop, validation = trainer.fit_loop, trainer.fit_loop.epoch_loop.val_loop
    train_epoch = settings["fit"]["_last_train_dl_reload_epoch"]
    validation_epoch = settings["validation"]["_last_val_dl_reload_epoch"]
    progress: Any = loop.epoch_progress.current
    now = progress.processed
    if train_epoch != loop._last_train_dl_reload_epoch:
        progress.processed, loop._combined_loader = train_epoch, None
        loop.setup_data()
    reloads = trainer.reload_dataloaders_every_n_epochs  # type: ignore[attr-defined]
    is_missing = validation._combined_loader is None or reloads
    if validation_epoch > validation._last_val_dl_reload_epoch and is_missing:
        progress.processed, validation._combined_loader = validation_epoch, None
        trainer.validating = True
        validation.setup_data()
        trainer.training = True
    progress.processed = now


def has_persistent_workers(loader: Any) -> bool:
    """Whether they are running."""
    is_persistent = getattr(loader, "persistent_workers", False)
    return is_persistent and getattr(loader, "_iterator", None) is not None


def _fetcher(trainer: Trainer) -> Any:
    return trainer.fit_loop._data_fetcher


def iterators(trainer: Trainer) -> list[Any]:
    """Those of the training loaders, in this epoch."""
    return list(_fetcher(trainer).combined_loader._iterator.iterators)


def fetched_ahead(trainer: Trainer) -> list[Any]:
    """The batches that Lightning has read, to learn whether the present one is the last."""
    batches: list[Any] = getattr(_fetcher(trainer), "batches", [])
    return batches


def count_fetched(trainer: Trainer) -> int:
    return int(_fetcher(trainer).fetched)


def wind_forward(trainer: Trainer, fetched: int, epoch: int) -> None:
    """Begin iterating as this epoch did, and pass over the batches that it has used."""
    fetcher = _fetcher(trainer)
    if epoch > 0:  # the first epoch's iterator is made as `fit` begins
        iter(fetcher)
    source = getattr(fetcher, "iterator_wrapper", fetcher)
    while fetcher.fetched < fetched and not fetcher.done:
        next(source)


def iterate_from(trainer: Trainer, fetched: int) -> None:
    """For loaders that have restored their own position."""
    fetcher = _fetcher(trainer)
    fetcher.iterator = iter(fetcher.combined_loader)
    fetcher.combined_loader._iterator._idx = fetcher.fetched = fetched


def continue_epoch(trainer: Trainer) -> None:
    """Go straight to the next batch, without the steps that begin an epoch."""
    loop, fetcher = trainer.fit_loop, _fetcher(trainer)
    _skip_once(loop, "on_advance_start")
    _skip_once(loop.epoch_loop, "reset")
    _skip_once(loop.epoch_loop, "on_run_start")
    fetcher._start_profiler = loop.epoch_loop._on_before_fetch
    fetcher._stop_profiler = loop.epoch_loop._on_after_fetch
    if trainer.progress_bar_callback is not None:
        trainer.progress_bar_callback.on_train_epoch_start(trainer, trainer.lightning_module)
