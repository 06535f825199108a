"""Write tables of learning curves whose early order is useless, or the reverse of the final one.

    python benchmarks/slow_starters.py FOLDER [--seed 0]

The curves come from formulas. In each table one or two settings cause the slow start, and the
others move the final error in the ordinary way, through a random bowl. `replay.py` reads them.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

CONFIGURATIONS = 1000
CHANCE = 0.9  # the error of an untrained model


@dataclass
class Task:
    """Settings are columns, and `time` is a row that runs up to 1."""

    points: np.ndarray
    time: np.ndarray
    rng: np.random.Generator
    warm_ups: np.ndarray | None = None  # where each run's ends, if a Trainer's scheduler would tell

    def setting(self, index: int) -> np.ndarray:
        return self.points[:, [index]]

    def bowl(self, first: int) -> np.ndarray:
        """From 0 to about 1: how badly the settings from `first` on are chosen."""
        rest = self.points[:, first:]
        dims = rest.shape[1]
        mixing = np.eye(dims) + 0.3 * self.rng.normal(size=(dims, dims))
        offsets = (rest - self.rng.uniform(0.15, 0.85, dims)) @ mixing
        depth = offsets**2 @ self.rng.dirichlet(np.ones(dims))
        return (depth / np.quantile(depth, 0.9))[:, None]

    def luck(self, spread: float) -> np.ndarray:
        """A factor for each run that no setting explains."""
        return self.rng.lognormal(0, spread, (len(self.points), 1))

    def descent(self, floor: np.ndarray, progress: np.ndarray) -> np.ndarray:
        return floor + (CHANCE - floor) * (1 + progress * self.luck(0.15)) ** -1.5


def tuned_warmup(task: Task) -> np.ndarray:
    """A long warm-up starts slowly, but makes a high learning rate safe."""
    rate, warmup = task.setting(0), task.setting(1)
    task.warm_ups = 0.02 + 0.5 * warmup
    ramp = np.minimum(task.time / task.warm_ups, 1) ** 2
    progress = 150 * 10 ** (rate - 1) * np.cumsum(ramp, axis=1) / task.time.size
    floor = 0.1 + 0.15 * (0.3 + rate) * (1 - warmup) + 0.1 * task.bowl(2)
    return task.descent(floor * task.luck(0.03), progress)


def flat_start(task: Task) -> np.ndarray:
    """Every run stays at chance for about a quarter of its length."""
    delay = 0.25 * task.luck(0.2)
    floor = 0.1 + 0.2 * task.bowl(0)
    return task.descent(floor * task.luck(0.04), 60 * np.maximum(task.time - delay, 0))


def overfitting(task: Task) -> np.ndarray:
    """Weak regularisation learns fast, then overfits."""
    strength = task.setting(0)
    floor = 0.12 + 0.15 * (1 - strength) ** 1.5 + 0.1 * task.bowl(1)
    error = task.descent(floor * task.luck(0.03), 200 * 0.08**strength * task.time)
    return error + 0.15 * (1 - strength) ** 2 * task.time


def augmentation(task: Task) -> np.ndarray:
    """Two regularisers add up; the best amount costs accuracy until late in the run."""
    strength = (task.setting(0) + task.setting(1)) / 2
    floor = 0.1 + 0.4 * (strength - 0.75) ** 2 + 0.06 * task.bowl(2)
    handicap = 0.3 * strength * (1 - task.time) ** 1.5
    return task.descent(floor * task.luck(0.03), 80 * task.time) + handicap


def step_drop(task: Task) -> np.ndarray:
    """A high learning rate sits on a worse plateau until it drops, at 60% and 85% of the run."""
    rate = task.setting(0)
    schedule = 0.15 ** np.searchsorted([0.6, 0.85], task.time)
    floor = 0.08 + 0.2 * (rate - 0.8) ** 2 + 0.06 * task.bowl(1)
    plateau = 0.3 * 10 ** (rate - 1) * schedule
    return task.descent(floor * task.luck(0.03), 100 * task.time) + plateau


def cosine_decay(task: Task) -> np.ndarray:
    """The learning rate and the weight decay both add noise, which fades with the schedule."""
    rate, decay = task.setting(0), task.setting(1)
    schedule = (1 + np.cos(np.pi * task.time)) / 2
    floor = 0.1 + 0.2 * (rate + decay - 1.4) ** 2 / 2 + 0.05 * task.bowl(2)
    progress = 200 * 10 ** (rate - 1) * np.cumsum(schedule, axis=1) / task.time.size
    plateau = 0.4 * 10 ** (rate + decay - 2) * schedule
    return task.descent(floor * task.luck(0.03), 3 * progress) + plateau


def big_models(task: Task) -> np.ndarray:
    """Whatever makes a model better in the end makes it slower to start."""
    badness = np.minimum(task.bowl(0), 1.5)
    floor = (0.1 + 0.25 * badness) * task.luck(0.04)
    return task.descent(floor, 25 * 6**badness * task.time**1.5)


def unrelated_speed(task: Task) -> np.ndarray:
    """The speed and the final error depend on the settings in unrelated ways."""
    floor = (0.1 + 0.2 * task.bowl(0)) * task.luck(0.04)
    return task.descent(floor, 200 * 0.25 ** np.minimum(task.bowl(0), 1.5) * task.time**1.5)


# The formula, the settings, the steps, and whether the metric is an accuracy or a loss.
TABLES: dict[str, tuple[Callable[[Task], np.ndarray], int, int, bool]] = {
    "warmup__tuned": (tuned_warmup, 5, 40, True),
    "warmup__flat_start": (flat_start, 4, 30, False),
    "regularisation__overfitting": (overfitting, 4, 50, False),
    "regularisation__augmentation": (augmentation, 6, 20, True),
    "drop__steps": (step_drop, 3, 50, True),
    "drop__cosine": (cosine_decay, 5, 30, False),
    "capacity__big_models": (big_models, 3, 40, False),
    "capacity__unrelated_speed": (unrelated_speed, 7, 25, True),
}


def write_tables(folder: Path, seed: int = 0) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    for name, (formula, dims, steps, is_accuracy) in TABLES.items():
        points = rng.random((CONFIGURATIONS, dims))
        task, told = Task(points, np.arange(1, steps + 1)[None] / steps, rng), {}
        error = formula(task)
        if task.warm_ups is not None:
            told["schedules"] = np.hstack([task.warm_ups, np.ones_like(task.warm_ups)])
        error = np.clip(error * rng.lognormal(0, 0.015, error.shape), 0, 0.99)
        np.savez_compressed(
            folder / f"{name}.npz",
            curves=(1 - error if is_accuracy else -np.log1p(-error)).astype(np.float32),
            lengths=np.full(CONFIGURATIONS, steps, np.int32),
            points=points.astype(np.float32),
            names=[f"x{i}" for i in range(dims)],
            goal="maximize" if is_accuracy else "minimize",
            metric="accuracy" if is_accuracy else "loss",
            **told,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    write_tables(args.folder, args.seed)


if __name__ == "__main__":
    main()
