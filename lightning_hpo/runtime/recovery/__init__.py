"""Checkpoints from which a trial goes on exactly, or not at all."""

from lightning_hpo.compat.loops import at_safe_points
from lightning_hpo.runtime.recovery.checkpointer import Checkpointer, UnfaithfulCheckpoint

__all__ = ["Checkpointer", "UnfaithfulCheckpoint", "at_safe_points"]
