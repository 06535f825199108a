"""Record the tables in `benchmarks/tables`: three small networks, each at 128 Sobol points.

    python -m benchmarks.record [FOLDER]

Each run is a plain torch loop on a part of the race's data, with 20 validations.
"""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.stats import qmc
from torch import nn
from torch.nn import functional

from benchmarks.race import data

CONFIGURATIONS, VALIDATIONS = 128, 20
NAMES = ["lr", "weight_decay", "width", "dropout", "batch_size"]
DROP = 0.6  # of a run: where each schedule has about a third of its rate left


def between(low: float, high: float, unit: float) -> float:
    return low * (high / low) ** unit


def stepped(progress: float, warm_up: float) -> float:
    return 0.1 ** ((progress >= DROP) + (progress >= 0.85))


def cosine(progress: float, warm_up: float) -> float:
    if progress < warm_up:
        return progress / warm_up
    return (1 + math.cos(math.pi * (progress - warm_up) / (1 - warm_up))) / 2


def next_character():
    """From the four before it."""
    windows = [inputs.unfold(1, 5, 1).flatten(0, 1) for inputs, _ in data.text()]
    return [(each[:, :4], each[:, 4]) for each in windows]


@dataclass(frozen=True)
class Task:
    load: Callable
    first_layer: Callable[[int], nn.Module]
    outputs: int
    schedule: Callable[[float, float], float]
    tunes_warm_up: bool = False

    def warm_up(self, point: np.ndarray) -> float:
        return 0.02 + 0.4 * point[-1] if self.tunes_warm_up else 0.0

    def run(self, splits, point: np.ndarray) -> list[float]:
        (inputs, targets), validation = splits[0], [each[:1000] for each in splits[1]]
        width, batch_size = round(between(16, 128, point[2])), round(between(64, 256, point[4]))
        hidden = [nn.ReLU(), nn.Dropout(point[3] / 2), nn.Linear(width, width), nn.ReLU()]
        model = nn.Sequential(self.first_layer(width), *hidden, nn.Linear(width, self.outputs))
        rate, decay = between(1e-4, 1e-1, point[0]), between(1e-4, 1, point[1])
        optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=decay, fused=True)
        loss = functional.mse_loss if self.outputs == 1 else functional.cross_entropy
        batches, curve = 2048 // batch_size, []
        for step in range(1, VALIDATIONS * batches + 1):
            factor = self.schedule((step - 0.5) / (VALIDATIONS * batches), self.warm_up(point))
            optimizer.param_groups[0]["lr"] = rate * factor
            rows = torch.randint(len(inputs), (batch_size,))
            optimizer.zero_grad()
            loss(model.train()(inputs[rows]), targets[rows]).backward()
            optimizer.step()
            if step % batches == 0:
                with torch.no_grad():
                    curve.append(float(loss(model.eval()(validation[0]), validation[1])))
        return curve


TASKS = {
    "diamonds": Task(data.diamonds, lambda n: nn.Linear(26, n), 1, stepped),
    "digits": Task(
        data.digits, lambda n: nn.Sequential(nn.Flatten(), nn.Linear(400, n)), 10, cosine
    ),
    "text": Task(
        next_character,
        lambda n: nn.Sequential(nn.Embedding(128, 12), nn.Flatten(), nn.Linear(48, n)),
        128,
        cosine,
        tunes_warm_up=True,
    ),
}


def record(task: Task, path: Path) -> None:
    names = NAMES + ["warm_up"] * task.tunes_warm_up
    points = qmc.Sobol(len(names), seed=0).random(CONFIGURATIONS)
    splits, curves, seconds = task.load(), [], []
    task.run(splits, points[0])  # so that the first run's time is not that of torch's set-up
    for seed, point in enumerate(points):
        torch.manual_seed(seed)
        began = time.process_time()
        curves.append(task.run(splits, point))
        seconds.append((time.process_time() - began) / VALIDATIONS)
    warm_ups = np.array([task.warm_up(point) for point in points])
    np.savez_compressed(
        path,
        curves=np.array(curves, np.float32),
        lengths=np.full(CONFIGURATIONS, VALIDATIONS, np.int32),
        points=points.astype(np.float32),
        seconds=np.array(seconds, np.float32),
        schedules=np.column_stack([warm_ups, warm_ups + DROP * (1 - warm_ups)]),
        names=names,
        goal="minimize",
        metric="validation loss",
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, nargs="?", default=Path(__file__).parent / "tables")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    for name, task in TASKS.items():
        record(task, folder / f"own__{name}.npz")


if __name__ == "__main__":
    main()
