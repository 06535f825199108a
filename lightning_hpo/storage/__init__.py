"""A sweep's folder: its journal, checkpoints and results."""
