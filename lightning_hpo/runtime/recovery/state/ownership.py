"""Tells the user's code from libraries, and the libraries that keep no state of a training."""

from __future__ import annotations

import re
import sys
import types
from functools import cache
from typing import Any

from lightning_hpo.core.installed import is_users_file, module_of

# They show, record or carry the training, and none of their state flows back into it.
_WITHOUT_STATE = re.compile(
    r"""(
    lightning_hpo | logging | warnings | threading | _thread | tempfile | typing | abc | _abc
    | concurrent | multiprocessing\.(pool|context|synchronize) | os | __future__
    | tqdm | rich | matplotlib | loguru | structlog | fsspec | filelock | psutil | pynvml
    | wandb | mlflow | comet_ml | neptune | clearml | aim | tensorboard | tensorboardX
    | IPython | ipykernel | _pytest | pyarrow | jsonargparse\.(?!_?namespace)\w+
    | torch\.(_dynamo|_inductor|_functorch|_ops|_C\._distributed_c10d|profiler|utils\.tensorboard)
    | torch\.cuda\.streams
    | (lightning\.pytorch|pytorch_lightning|lightning\.fabric|lightning_fabric)
      \.(loggers|strategies|accelerators|profilers|cli|trainer\.trainer|callbacks\.progress)
    )(\.|$)""",
    re.VERBOSE,
)
_HEAP_TYPE, _NO_INSTANCES, _IMMUTABLE_TYPE = 1 << 9, 1 << 7, 1 << 8


@cache
def is_without_state(module: str) -> bool:
    return _WITHOUT_STATE.match(module) is not None


def is_users_module(module: Any) -> bool:
    if not isinstance(module, types.ModuleType) or is_without_state(module.__name__):
        return False
    file = vars(module).get("__file__")
    return module.__name__ == "__main__" or (isinstance(file, str) and _is_users_source(file))


def _is_users_source(file: str) -> bool:
    return file.endswith(".py") and is_users_file(file)


@cache
def is_users_class(kind: type) -> bool:
    if _is_native(kind) or is_without_state(module_of(kind)):
        return False
    module = sys.modules.get(module_of(kind))
    return module is None or is_users_module(module)


def _is_native(kind: type) -> bool:
    if kind.__flags__ & (_HEAP_TYPE | _NO_INSTANCES | _IMMUTABLE_TYPE) != _HEAP_TYPE:
        return True
    return isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType)


@cache
def native_base(kind: type) -> Any:
    """The nearest base class that is not written in Python."""
    return next(each for each in kind.__mro__ if _is_native(each) and each.__module__ != "typing")
