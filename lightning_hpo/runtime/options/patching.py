"""Patches a library when the script imports it, so that no library is imported for our sake."""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple, TypeVar


class Patch(NamedTuple):
    """`wrapper` is called in place of `owner.name`, with the original as its first argument."""

    owner: Any
    name: str
    wrapper: Callable[..., Any]


Watcher = TypeVar("Watcher")
Adapter = Callable[[ModuleType, Watcher], list[Patch]]


@contextmanager
def adapting(adapters: Mapping[str, Adapter[Watcher]], watcher: Watcher) -> Iterator[None]:
    """Apply each adapter to the module of its name, now or as soon as that is imported."""
    with ExitStack() as undo:

        def adapt(module: ModuleType) -> None:
            for patch in adapters[module.__name__](module, watcher):
                original = getattr(patch.owner, patch.name)
                undo.callback(setattr, patch.owner, patch.name, original)
                setattr(patch.owner, patch.name, _around(original, patch.wrapper))

        # Without a pass over all modules, for each of which a fork would copy a page.
        loaded = {name for name in adapters if name in sys.modules}
        for name in loaded:
            adapt(sys.modules[name])
        finder = _Finder(adapters.keys() - loaded, adapt)
        sys.meta_path.insert(0, finder)
        undo.callback(sys.meta_path.remove, finder)
        yield


def _around(original: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    return call


class _Finder:
    def __init__(self, names: set[str], on_import: Callable[[ModuleType], None]) -> None:
        self._names, self._on_import = names, on_import

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        self._names.remove(name)  # so that the search below passes us by
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._names.add(name)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self._on_import)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, on_import: Callable[[ModuleType], None]) -> None:
        self._loader, self._on_import = loader, on_import

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._on_import(module)
