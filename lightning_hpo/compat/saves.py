"""`torch.save` opens its file in C++, where no audit hook sees it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_actions: list[Callable[[Any], None]] = []
_is_patched = False


@contextmanager
def before_torch_save(action: Callable[[Any], None]) -> Iterator[None]:
    """Show `action` each path or file that is saved to, however and whenever torch is imported."""
    if not _patch():
        sys.addaudithook(lambda event, _: event == "import" and _patch())
    _actions.append(action)
    try:
        yield
    finally:
        _actions.remove(action)


def _patch() -> bool:
    global _is_patched
    names = getattr(sys.modules.get("torch.serialization"), "__dict__", {})
    if not _is_patched and "_open_zipfile_writer" in names:
        original = names["_open_zipfile_writer"]

        def open_writer(target: Any) -> Any:
            for action in reversed(_actions):
                action(target)
            return original(target)

        names["_open_zipfile_writer"], _is_patched = open_writer, True
    return _is_patched
