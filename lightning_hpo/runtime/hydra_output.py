"""Keeps Hydra's output folders apart where they lie outside the project.

Hydra names them by the second, so trials that start together would share one.
"""

from __future__ import annotations

from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from lightning_hpo.runtime.options.patching import Patch

if TYPE_CHECKING:
    from lightning_hpo.runtime.following import Follower


def adapt(module: ModuleType, follower: Follower) -> list[Patch]:
    """`module` is hydra._internal.hydra."""

    def run_job(original: Any, *, config: Any, **more: Any) -> Any:
        from hydra.core.hydra_config import HydraConfig

        before = HydraConfig.instance().cfg
        HydraConfig.instance().set_config(config)  # the folder's name may refer to it
        folder = Path(str(config.hydra.run.dir))
        HydraConfig.instance().cfg = before
        module.OmegaConf.set_readonly(config.hydra, False)
        own = follower.own_folder(folder)
        if own != folder:
            config.hydra.run.dir = str(own)
        return original(config=config, **more)

    return [Patch(module, "run_job", run_job)]
