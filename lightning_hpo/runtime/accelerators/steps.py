"""Counts a plain loop's optimizer steps, since its reports are too rare to show its rate."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook


@contextmanager
def after_each_step(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` after each step of any optimizer in this process, but not in its forks."""
    pid = os.getpid()

    def hook(*_: object) -> None:
        if torch.compiler.is_compiling() or os.getpid() != pid:
            return
        if not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()):
            action()

    with register_optimizer_step_post_hook(hook):
        yield
