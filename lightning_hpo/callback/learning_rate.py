"""Where a Trainer's learning rate will end its warm-up, and where it will drop.

A scheduler may call the user's code, which may keep state or draw random numbers. So it is wound
forward in a fork, where nothing that it does can reach the training.
"""

from __future__ import annotations

import os
import signal
import sys
import warnings
from weakref import WeakKeyDictionary

import numpy as np
from pytorch_lightning import Trainer
from pytorch_lightning.utilities.types import LRSchedulerConfig

from lightning_hpo.core.trial import Schedule

_DROPPED = 1 / 3  # of the peak
_MOST_SECONDS = 5

_known: WeakKeyDictionary[Trainer, tuple[object, Schedule | None]] = WeakKeyDictionary()


def read_schedule(
    trainer: Trainer, batches: float, end: float, epoch_size: float
) -> Schedule | None:
    """For a run that has done `batches` of `end`; None if its rate follows no plan.

    It is read once for each scheduler.
    """
    planned = [each for each in trainer.lr_scheduler_configs if not each.reduce_on_plateau]
    if not planned or end == np.inf or sys.platform != "linux":  # where forking is safe
        return None
    config = planned[0]
    key = (id(config.scheduler), end)
    if trainer not in _known or _known[trainer][0] != key:
        unit = epoch_size if config.interval == "epoch" else trainer.accumulate_grad_batches
        stride = unit * config.frequency
        # The scheduler may or may not have taken the step that is due now, so it is asked.
        taken = getattr(config.scheduler, "last_epoch", batches // stride)
        stride = min(stride / end, 1)
        _known[trainer] = key, _in_a_fork(config, taken * stride, stride)
    return _known[trainer][1]


def _in_a_fork(config: LRSchedulerConfig, now: float, stride: float) -> Schedule | None:
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as answer:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # as for a DataLoader's workers
                child = os.fork()
            if not child:
                _answer(writing, config, now, stride)
        except OSError:  # memory is short
            return None
        finally:
            os.close(writing)
        found = np.frombuffer(answer.read())
    os.waitpid(child, 0)
    if not len(found):
        return None
    return Schedule(float(found[0]), None if np.isnan(found[1]) else float(found[1]))


def _answer(pipe: int, config: LRSchedulerConfig, now: float, stride: float) -> None:
    """Never returns. A scheduler that fails or hangs gives no answer."""
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_MOST_SECONDS)
        warnings.simplefilter("ignore")
        sys.stdout = sys.stderr = None
        scheduler, times, rates = config.scheduler, np.arange(now, 1 - stride / 2, stride), []
        for _ in times:
            rates.append(max(float(group["lr"]) for group in scheduler.optimizer.param_groups))
            scheduler.step()  # type: ignore[call-arg]
        os.write(pipe, _landmarks(times, np.array(rates)).tobytes())
    finally:
        os._exit(0)


def _landmarks(times: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """The end of the warm-up, or 0; and the drop, or NaN."""
    falls = np.flatnonzero(np.diff(rates) < 0)
    peak = int(rates[: falls[0] + 1 if len(falls) else None].argmax())  # not a later restart's
    dropped = times[peak:][rates[peak:] <= _DROPPED * rates[peak]]
    return np.array([times[peak] if peak else 0.0, dropped[0] if len(dropped) else np.nan])
