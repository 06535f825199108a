"""Score the curve model, or the stopping assessors, on recorded learning curves.

    python benchmarks/forecasts.py errors TABLES
    python benchmarks/forecasts.py loops TABLES [--length 6]

TABLES is a folder of .npz files, each with `curves` [runs, steps], `lengths` [runs] and `goal`.

errors: Runs from each table's better half are cut at 30% and 60% of their length. The error is
the mean absolute error over that of "the last value stays", which also stands in for a missing
forecast. Tables are pooled by a geometric mean. Times are CPU times.

loops: A few runs are drawn at random and trained in turn, as with the callback in a plain loop.
The score lost is counted in distances from the table's median run to its best.
"""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from lightning_hpo import (
    Assessor,
    CurvefittingAssessor,
    CurveModel,
    ForecastAssessor,
    MedianstopAssessor,
)

CUTS = (0.3, 0.6)
SHORTEST = 20
ASSESSORS: dict[str, Callable[..., Assessor]] = {
    "forecast": ForecastAssessor,
    "forecast, patience=3": partial(ForecastAssessor, patience=3),
    "curvefitting": CurvefittingAssessor,
    "medianstop": MedianstopAssessor,
}


class Table(NamedTuple):
    curves: list[np.ndarray]
    goal: str

    @classmethod
    def load(cls, path: Path) -> Table:
        with np.load(path) as file:
            rows = zip(file["curves"].astype(float), file["lengths"], strict=True)
            return cls([curve[:length] for curve, length in rows], str(file["goal"]))

    def score(self, curve: np.ndarray) -> float:
        """The best value before any divergence. Higher is better."""
        sound = curve[np.logical_and.accumulate(np.isfinite(curve))]
        return (sound if self.goal == "maximize" else -sound).max(initial=-math.inf)


def forecast_outcomes(table: Table, runs: int) -> Iterator[tuple[float, ...]]:
    """The error, the last value's, whether it abstained, whether 1 and 2 spreads cover it, ms."""
    curves = [c for c in table.curves if len(c) >= SHORTEST and np.isfinite(c).all()]
    curves.sort(key=lambda curve: curve[-1], reverse=table.goal == "maximize")
    for index in np.random.default_rng(0).permutation(len(curves) // 2)[:runs]:
        curve = curves[index]
        for cut in CUTS:
            seen = curve[: round(cut * len(curve))].tolist()
            started = time.process_time()
            forecast = CurveModel(len(curve), table.goal).forecast(seen)
            ms = 1000 * (time.process_time() - started)
            mean, spread = forecast or (seen[-1], 0)
            error, naive = abs(mean - curve[-1]), abs(seen[-1] - curve[-1])
            yield error, naive, forecast is None, error <= spread, error <= 2 * spread, ms


def print_errors(tables: dict[str, Table], runs: int) -> None:
    rows = {}
    for name, table in tables.items():
        if outcomes := list(forecast_outcomes(table, runs)):
            error, naive, *rest = np.mean(outcomes, axis=0)
            rows[name] = [error / naive, *rest]
    figures = np.array(list(rows.values()))
    rows["all"] = [gmean(figures[:, 0]), *figures[:, 1:].mean(axis=0)]
    print(f"{'':34}{'error':>7}{'no forecast':>13}{'1 spread':>10}{'2 spreads':>11}{'ms':>7}")
    for name, (error, abstained, near, far, ms) in rows.items():
        print(f"{name:34}{error:7.2f}{abstained:13.0%}{near:10.0%}{far:11.0%}{ms:7.2f}")


def train(assessor: Assessor, name: int, curve: np.ndarray) -> np.ndarray:
    """The part of the curve that the assessor lets a run reach."""
    assessor.trial_plan(name, len(curve))
    for step, value in enumerate(curve, 1):
        is_good = assessor.assess_trial(name, curve[:step].tolist())
        if not math.isfinite(value) or (not is_good and step < len(curve)):
            assessor.trial_end(name, False)
            return curve[:step]
    assessor.trial_end(name, True)
    return curve


def loop_outcomes(
    table: Table, make: Callable[..., Assessor], loops: int, length: int
) -> Iterator[tuple[float, ...]]:
    """The share of the training done, whether the best score was missed, and by how much."""
    scores = np.array([table.score(curve) for curve in table.curves])
    top, typical = scores.max(), np.median(scores[np.isfinite(scores)])
    rng = np.random.default_rng(0)
    for _ in range(loops):
        full = [table.curves[i] for i in rng.permutation(len(table.curves))[:length]]
        assessor = make(optimize_mode=table.goal)
        done = [train(assessor, name, curve) for name, curve in enumerate(full)]
        possible, reached = (max(map(table.score, curves)) for curves in (full, done))
        lost = min((possible - reached) / (top - typical), 1) if reached < possible else 0
        yield sum(map(len, done)) / sum(map(len, full)), lost > 0, lost


def print_loops(tables: dict[str, Table], loops: int, length: int) -> None:
    print(f"{'':24}{'training done':>15}{'best missed':>13}{'score lost':>12}")
    for name, make in ASSESSORS.items():
        outcomes = [row for t in tables.values() for row in loop_outcomes(t, make, loops, length)]
        done, missed, lost = np.mean(outcomes, axis=0)
        print(f"{name:24}{done:15.0%}{missed:13.0%}{lost:12.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", choices=["errors", "loops"])
    parser.add_argument("tables", type=Path, help="a folder of .npz tables")
    parser.add_argument("--draws", type=int, default=40, help="runs or loops from each table")
    parser.add_argument("--length", type=int, default=6, help="runs in a loop")
    args = parser.parse_args()
    tables = {path.stem: Table.load(path) for path in sorted(args.tables.glob("*.npz"))}
    if not tables:
        parser.error(f"{args.tables} holds no .npz tables")
    with threadpool_limits(1):
        if args.measure == "errors":
            print_errors(tables, args.draws)
        else:
            print_loops(tables, args.draws, args.length)


if __name__ == "__main__":
    main()
