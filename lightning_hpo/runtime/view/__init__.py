"""Each trial reads the project as it was when the sweep began, and writes to a folder of its own.

Paths are plain strings here: a view handles hundreds of them in the few milliseconds that it has.
"""

from lightning_hpo.runtime.view.overlay import prepare_process
from lightning_hpo.runtime.view.project import Project
from lightning_hpo.runtime.view.view import View, join_from_the_start

__all__ = ["Project", "View", "join_from_the_start", "prepare_process"]
