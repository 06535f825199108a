"""Tells the user's own modules from installed ones."""

from __future__ import annotations

import site
import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import ModuleType

LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
)
# Also another environment's, which a `.pth` file or a cluster's module has put on the path.
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})


@cache
def is_users_file(name: str) -> bool:
    """Whether it belongs neither to Python nor to an installed package."""
    if name.startswith((*LIBRARY_FOLDERS, "<frozen")):
        return False
    return _PACKAGE_FOLDERS.isdisjoint(Path(name).parts)


def module_of(kind: type) -> str:
    """Cython's own types have a descriptor in its place."""
    return kind.__module__ if isinstance(kind.__module__, str) else "builtins"


def is_users(module: ModuleType) -> bool:
    """Whether it is neither installed nor ours. A library installed as editable is the user's."""
    names = vars(module)
    path = names.get("__file__")
    if not isinstance(path, str) or not is_users_file(path):
        return False
    # Some of torch's modules have a bare name for their file.
    return Path(path).is_absolute() and names["__name__"].partition(".")[0] != "lightning_hpo"


def users_modules() -> list[ModuleType]:
    """Those that are loaded, but for `__main__`."""
    return [
        module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and not name.startswith("__") and is_users(module)
    ]
