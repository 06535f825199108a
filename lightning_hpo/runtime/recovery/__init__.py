"""Checkpoints from which a trial goes on exactly, or not at all."""

from lightning_hpo.compat.loops import at_safe_points
from lightning_hpo.runtime.recovery.checkpointer import Checkpointer, UnfaithfulCheckpoint
from lightning_hpo.runtime.recovery.saved_files import SavedFiles

__all__ = ["Checkpointer", "SavedFiles", "UnfaithfulCheckpoint", "at_safe_points"]
