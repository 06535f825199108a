"""Carries a function or a data set from the caller's process to the trials.

Arrays and tensors travel beside the pickle. The server holds them once, and each trial's own lie
on those same pages until it writes to them.
"""

from __future__ import annotations

import ast
import importlib
import io
import mmap
import pickle
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from lightning_hpo.compat.interpreter import send_to_spawned_processes
from lightning_hpo.core.errors import ConfigError
from lightning_hpo.core.installed import users_modules

_LEAST_SHARED_BYTES = 2**20


class Pickled:
    """`main_names` are further names of the caller's `__main__` that a trial must find."""

    def __init__(self, thing: Any, main_names: Sequence[str] = ()) -> None:
        self._buffers: list[Any] = []
        file = io.BytesIO()
        pickler = _Pickler(file, protocol=5, buffer_callback=self._keep_apart)
        named = [vars(sys.modules["__main__"]).get(name) for name in main_names]
        try:
            pickler.dump((thing, named, pickler.from_main))  # filled on the way, and so last
        except Exception as error:
            raise ConfigError(
                f"This cannot be sent to the trials: {error}. Create that object in the trial."
            ) from error
        self._stream = file.getvalue()
        self._constants = {module.__name__: _reassigned(module) for module in users_modules()}

    def _keep_apart(self, buffer: pickle.PickleBuffer) -> bool:
        is_small = buffer.raw().nbytes < _LEAST_SHARED_BYTES
        if not is_small:
            self._buffers.append(pickle.PickleBuffer(buffer.raw()))
        return is_small

    def prepare(self) -> None:
        """Move the buffers to pages of their own, since sums can depend on an array's alignment."""
        for index, buffer in enumerate(self._buffers):
            self._buffers[index] = mmap.mmap(-1, len(buffer), access=mmap.ACCESS_COPY)
            self._buffers[index].write(buffer)

    def load(self, in_caller: bool) -> Any:
        if in_caller:
            return pickle.loads(self._stream, buffers=map(bytearray, self._buffers))[0]
        for name, constants in self._constants.items():
            for key, value in constants.items():
                module = importlib.import_module(name)
                if getattr(module, key, None) != value:  # or else the module changes it itself
                    setattr(module, key, value)
        thing, _, from_main = pickle.loads(self._stream, buffers=self._buffers)
        vars(sys.modules["__main__"]).update(from_main)  # where checkpoints name them
        # The trial's function is left out, since it often refers to all the data.
        helpers = {name: each for name, each in from_main.items() if each is not thing}
        send_to_spawned_processes(_MainDefinitions(helpers))
        return thing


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
            if vars(sys.modules["__main__"]).get(thing.__name__) is thing:
                self.from_main[thing.__name__] = thing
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


def _reassigned(module: ModuleType) -> dict[str, Any]:
    """The module's plain constants that the caller has changed, as by `config.SCALE = 2`."""
    changed = {}
    for name, written in _literal_constants(Path(str(module.__file__))).items():
        with suppress(KeyError, ValueError, SyntaxError, RecursionError):
            value = ast.literal_eval(repr(vars(module)[name]))  # or it is no longer plain data
            if value != written:
                changed[name] = value
    return changed


def _literal_constants(path: Path) -> dict[str, Any]:
    """Those that the file assigns once, and that are not empty containers for it to fill."""
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return {}
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    assigned = [node.id for node in names if isinstance(node.ctx, ast.Store)]
    constants = {}
    for statement in tree.body:
        if isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value is not None:
            target = getattr(statement, "target", None) or statement.targets[0]  # type: ignore[union-attr]
            if isinstance(target, ast.Name) and assigned.count(target.id) == 1:
                with suppress(ValueError, TypeError):
                    constants[target.id] = ast.literal_eval(statement.value)
    return {name: value for name, value in constants.items() if value not in ([], {})}
