"""Tells whether some code has drawn random numbers."""

from __future__ import annotations

import pickle
import random

import numpy as np
import torch


def random_state() -> bytes:
    """That of the global generators of Python, NumPy and torch."""
    states = (random.getstate(), np.random.get_state(), torch.get_rng_state().numpy())
    return pickle.dumps(states)
