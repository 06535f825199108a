"""With this folder on its path, a new Python believes that it has Apple's GPU, with 8 GB."""

import functools
import platform

import torch

platform.processor = lambda: "arm"
torch.backends.mps.is_available = functools.cache(lambda: True)
torch.mps.recommended_max_memory = lambda: 2**33
torch.mps.driver_allocated_memory = torch.mps.current_allocated_memory = lambda: 2**27
torch.mps.set_per_process_memory_fraction = lambda value: setattr(torch.mps, "fraction", value)
