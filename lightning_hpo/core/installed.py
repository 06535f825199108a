"""Tells the user's own modules from installed ones."""

from __future__ import annotations

import site
import sys
import sysconfig
from pathlib import Path
from types import ModuleType

LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
)


def is_users(module: ModuleType) -> bool:
    """Whether it is neither installed nor ours. A library installed as editable is the user's."""
    names = vars(module)
    path = names.get("__file__")
    if not isinstance(path, str) or path.startswith(LIBRARY_FOLDERS):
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
