"""`torch.save` opens its file in C++, where no audit hook sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import serialization


@contextmanager
def before_torch_save(action: Callable[[Any], None]) -> Iterator[None]:
    """Show `action` each path or file that is saved to, however `save` was imported."""
    original = serialization._open_zipfile_writer

    def open_writer(target: Any) -> Any:
        action(target)
        return original(target)

    serialization._open_zipfile_writer = open_writer  # type: ignore[assignment]
    try:
        yield
    finally:
        serialization._open_zipfile_writer = original
