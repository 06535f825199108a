"""Carries a function or a data set from the caller's process to the trials.

Arrays and tensors travel beside the pickle. The server holds them once, and each trial's own lie
on those same pages until it writes to them.
"""

from __future__ import annotations

import importlib
import io
import mmap
import pickle
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any
from unittest import mock

import cloudpickle
import numpy as np

from lightning_hpo.compat.interpreter import send_to_spawned_processes
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.installed import users_modules
from lightning_hpo.runtime.options.patching import Patch, adapting
from lightning_hpo.runtime.programs.module_settings import (
    apply_settings,
    names_of_the_process,
    read_settings,
)

_LEAST_SHARED_BYTES = 2**20


class Pickled:
    """A thing, with the settings that the caller has made in the user's modules.

    `main_names` are further names of the caller's `__main__` that a trial must find.
    """

    def __init__(self, thing: Any, main_names: Sequence[str] = ()) -> None:
        self._buffers: list[Any] = []
        self._thing = _Stream()
        modules = users_modules()
        self._settings = {module.__name__: _Stream() for module in modules}
        self.plain_settings: dict[str, bytes] = {}  # by module, and small enough to be kept
        left_out = set().union(*map(names_of_the_process, modules))
        named = [vars(sys.modules["__main__"]).get(name) for name in main_names]
        places: dict[tuple[int, int], int] = {}
        with self._pickling(self._thing, places) as pickler:
            pickler.dump((thing, named, pickler.from_main))  # filled on the way, and so last
            pickler.dump(_globals_among(pickler.memo.copy(), modules))
        for module in modules:
            with self._pickling(self._settings[module.__name__], places) as pickler:
                pickler.dump(settings := read_settings(module, left_out))
                self.plain_settings[module.__name__] = cloudpickle.dumps(settings.without_data())

    @contextmanager
    def _pickling(self, stream: _Stream, places: dict[tuple[int, int], int]) -> Iterator[_Pickler]:
        """`places` has each buffer's index by its address and size, so that it is sent once."""

        def keep_apart(buffer: pickle.PickleBuffer) -> bool:
            raw = buffer.raw()
            if raw.nbytes < _LEAST_SHARED_BYTES:
                return True
            key = (np.frombuffer(raw, np.uint8).ctypes.data, raw.nbytes)
            if key not in places:
                places[key] = len(self._buffers)
                self._buffers.append(pickle.PickleBuffer(raw))
            stream.buffers.append(places[key])
            return False

        file = io.BytesIO()
        try:
            yield _Pickler(file, protocol=5, buffer_callback=keep_apart)
        except Exception as error:
            raise ConfigError(
                f"This cannot be sent to the trials: {error}. Create that object in the trial."
            ) from error
        stream.data = file.getvalue()

    def prepare(self) -> None:
        """Move the buffers to pages of their own, since sums can depend on an array's alignment."""
        for index, buffer in enumerate(self._buffers):
            self._buffers[index] = mmap.mmap(-1, len(buffer), access=mmap.ACCESS_COPY)
            self._buffers[index].write(buffer)

    def _unpickler(self, stream: _Stream, copies: bool = False) -> pickle.Unpickler:
        buffers = [self._buffers[index] for index in stream.buffers]
        return pickle.Unpickler(
            io.BytesIO(stream.data), buffers=map(bytearray, buffers) if copies else buffers
        )

    @contextmanager
    def loaded(
        self, in_caller: bool, view: str, earlier: dict[str, bytes] | None = None
    ) -> Iterator[Any]:
        """Within, the user's modules are as the caller has set them.

        Args:
            in_caller: Whether this is the caller's own process.
            view: What paths begin with that lead through the trial's view of the project.
            earlier: `plain_settings` that count instead, since the modules have been edited.
        """
        streams = self._settings
        if earlier is not None:
            streams = {name: _Stream(data) for name, data in earlier.items()}
        is_loaded = False
        shared: dict[str, dict[str, Any]] = {}

        def on_import(module: ModuleType, _: None) -> list[Patch]:
            if not in_caller and module.__name__ in streams:
                settings = self._unpickler(streams[module.__name__]).load()
                apply_settings(module, settings, view, fills_empty=is_loaded)
            for name, value in shared.get(module.__name__, {}).items():
                undo.enter_context(mock.patch.object(module, name, value, create=True))
            return []

        with ExitStack() as undo:
            adapters = dict.fromkeys(self._settings | streams, on_import)
            with adapting(adapters, None):
                unpickler = self._unpickler(self._thing, copies=in_caller)
                (thing, _, from_main), shared = unpickler.load(), unpickler.load()
            is_loaded = True
            undo.enter_context(adapting(adapters, None))
            if not in_caller:
                vars(sys.modules["__main__"]).update(from_main)  # where checkpoints name them
                # The trial's function is left out, since it often refers to all the data.
                helpers = {name: each for name, each in from_main.items() if each is not thing}
                send_to_spawned_processes(_MainDefinitions(helpers))
            yield thing


@dataclass
class _Stream:
    data: bytes = b""
    buffers: list[int] = field(default_factory=list)  # their places among all


def _globals_among(ids: Collection[int], modules: list[ModuleType]) -> dict[str, dict[str, Any]]:
    """What travels by value and is a module's global too must be one object in a trial as well.

    A function may write its parameters to a `cfg` that it has imported, and that the model reads.
    """
    found: dict[str, dict[str, Any]] = {}
    for module in modules:
        for name, value in vars(module).items():
            has_state = type(value) in (dict, list, set) or type(value).__dictoffset__
            is_code = issubclass(type(value), (type, FunctionType, ModuleType))
            if id(value) in ids and has_state and not (is_code or name.startswith("__")):
                found.setdefault(module.__name__, {})[name] = value
    return found


class _MainDefinitions:
    """A spawned process, such as a loader's worker, cannot import the caller's `__main__`.

    Unpickling this defines its classes and functions there.
    """

    def __init__(self, definitions: dict[str, Any]) -> None:
        self._definitions = definitions

    def __getstate__(self) -> bytes:
        file = io.BytesIO()
        _Pickler(file, protocol=5).dump(self._definitions)
        return file.getvalue()

    def __setstate__(self, state: bytes) -> None:
        self._definitions = pickle.loads(state)
        vars(sys.modules["__main__"]).update(self._definitions)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.from_main: dict[str, Any] = {}
        self._storages: dict[int, Any] = {}

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, ModuleType) and sys.modules.get(thing.__name__) is thing:
            if type(thing) is not ModuleType:  # such as torch.backends.cudnn
                return importlib.import_module, (thing.__name__,)
        elif isinstance(thing, (type, FunctionType)):
            name = thing.__name__
            if vars(sys.modules["__main__"]).get(name) is thing:
                self.from_main[name] = thing
        elif _is_large_tensor(thing):
            layout = (thing.dtype, thing.storage_offset(), thing.size(), thing.stride())
            return _tensor_over, (self._bytes_of(thing), *layout)
        return super().reducer_override(thing)

    def _bytes_of(self, tensor: Any) -> Any:
        """One array for all slices of a tensor, of which torch would send the whole each time."""
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._storages:
            as_bytes = tensor.new_empty(0, dtype=sys.modules["torch"].uint8).set_(storage)
            self._storages[storage.data_ptr()] = as_bytes.numpy()
        return self._storages[storage.data_ptr()]


def _is_large_tensor(thing: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or type(thing) is not torch.Tensor or vars(thing):
        return False
    is_special = thing.requires_grad or thing.is_quantized or thing.is_nested or thing.is_complex()
    if is_special or not thing.is_cpu or thing.layout != torch.strided:
        return False
    return bool(thing.untyped_storage().nbytes() >= _LEAST_SHARED_BYTES)


def _tensor_over(array: Any, dtype: Any, offset: int, size: Any, stride: Any) -> Any:
    import torch

    storage = torch.from_numpy(array).untyped_storage()
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, offset, size, stride)
