"""Classes whose arguments have the kinds of type that LightningCLI merges differently."""

from dataclasses import dataclass
from typing import Optional

import pytorch_lightning as pl
import torch
from pytorch_lightning.cli import OptimizerCallable


@dataclass
class Schedule:
    warmup: int = 0
    decay: float = 1.0


class Block(torch.nn.Module):
    def __init__(self, width: int = 1, depth: int = 1):
        super().__init__()
        if width < 0:
            raise RuntimeError(f"a block cannot be {width} wide")


class Gated(Block):
    def __init__(self, width: int = 2, depth: str = "shallow", gate: float = 0.5):
        super().__init__(width)


class First(pl.LightningModule):
    def __init__(
        self,
        width: int = 4,
        head: int = 4,
        label: str = "",
        only_first: bool = False,
        weights: Optional[dict[str, float]] = None,  # noqa: UP045
        schedule: Schedule = Schedule(),  # noqa: B008
        block: Optional[torch.nn.Module] = None,  # noqa: UP045
        optimizer: OptimizerCallable = torch.optim.SGD,
    ):
        super().__init__()
        if width < 0:
            raise ValueError(f"a model cannot be {width} wide")


class Second(pl.LightningModule):
    def __init__(
        self,
        width: int = 8,
        head: int = 8,
        weights: Optional[dict[str, float]] = None,  # noqa: UP045
        schedule: Schedule = Schedule(),  # noqa: B008
        block: Optional[torch.nn.Module] = None,  # noqa: UP045
    ):
        super().__init__()
