"""How often the report's advice is right, on recorded learning curves.

    python -m benchmarks.advice TABLES [--seeds 4] [--first-seed 100]

TABLES is as for `replay.py`. The default search runs for 10 full trainings, with one more
parameter that does nothing. Its advice is then checked against the whole table, and against the
same sweep resumed for another 10. Needs scikit-learn.
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import RandomForestRegressor
from threadpoolctl import threadpool_limits

from lightning_hpo import Study
from lightning_hpo.core.trial import Trial
from lightning_hpo.reporting.html.advice import advise
from lightning_hpo.reporting.html.analysis import Analysis
from lightning_hpo.reporting.html.data import ReportData
from lightning_hpo.storage.events import SweepSettings
from lightning_hpo.storage.state import TrialDetails

BUDGET = 10
IDLE = "idle"
TOP = 0.1  # the share of a table's runs that are its best
PAYS = 0.01  # a gain, relative to the score


@dataclass
class Table:
    curves: list[np.ndarray]
    points: np.ndarray
    goal: str

    @classmethod
    def load(cls, path: Path) -> Table:
        with np.load(path, allow_pickle=False) as file:
            runs = zip(file["curves"], file["lengths"], strict=True)
            return cls(
                [curve[:length] for curve, length in runs], file["points"], str(file["goal"])
            )

    @property
    def names(self) -> list[str]:
        return [f"x{index}" for index in range(self.points.shape[1])]

    @property
    def losses(self) -> np.ndarray:
        sign = 1 if self.goal == "minimize" else -1
        return np.array([np.nan_to_num(sign * curve, nan=np.inf).min() for curve in self.curves])

    def importance(self) -> dict[str, float]:
        forest = RandomForestRegressor(40, min_samples_leaf=5, random_state=0)
        shares = forest.fit(self.points, rankdata(self.losses)).feature_importances_
        return dict(zip(self.names, shares, strict=True))


def sweep(table: Table, seed: int) -> tuple[ReportData, float]:
    """The report's data after the budget, and the relative gain from as much again."""
    space = {name: {"type": "float", "low": 0.0, "high": 1.0} for name in (*table.names, IDLE)}
    rows: dict[int, int] = {}
    first = Study(space, table.goal, seed, budget=BUDGET)
    train(first, table, rows)
    trials = [Trial(**vars(t) | {"values": t.values.copy()}) for t in first.trials]
    settings = SweepSettings(parameters=space, metric="score", goal=table.goal)
    details = list(map(TrialDetails.counting_reports, trials))
    report = ReportData("replay", settings, trials, details, outcome="finished")
    second = Study(space, table.goal, seed, budget=2 * BUDGET)
    second.restore(first.trials)
    train(second, table, rows)
    before, after = (min(trial.loss for trial in each) for each in (trials, second.trials))
    return report, (before - after) / abs(before)


def train(study: Study, table: Table, rows: dict[int, int]) -> None:
    """Each proposal is moved to the nearest recorded run that is not yet used."""
    while trial := study.ask():
        if trial.id not in rows:
            if len(rows) == len(table.curves):
                return
            distances = np.square(table.points - [trial.parameters[n] for n in table.names]).sum(1)
            distances[list(rows.values())] = np.inf
            rows[trial.id] = int(distances.argmin())
            moved = dict(zip(table.names, table.points[rows[trial.id]].tolist(), strict=True))
            study.revise(trial.id, trial.parameters | moved)
        curve, decision = table.curves[rows[trial.id]], "continue"
        while decision == "continue" and trial.steps < len(curve):
            decision = study.report(trial.id, float(curve[trial.steps]), horizon=len(curve))
        if decision != "pause":
            study.finish(trial.id)


def judge(table: Table, shares: dict[str, float], report: ReportData, gain: float) -> list:
    """Claims, each with whether it held."""
    losses, verdicts = table.losses, []
    is_top = losses <= np.quantile(losses, TOP, method="lower")
    columns = dict(zip(table.names, table.points.T, strict=True))
    given = advise(Analysis(report))
    for advice in given:
        name = advice.parameters[0] if advice.parameters else ""
        if advice.kind in ("narrow", "edge") and name == IDLE:
            continue  # counted below
        if advice.kind == "narrow":
            _, low, high, _ = advice.changes[0]
            kept = (columns[name] >= (low or 0)) & (columns[name] <= (high or 1))
            verdicts.append(("narrow: the table's best run stays in", kept[losses.argmin()]))
            verdicts.append(
                ("narrow: top runs become commoner", is_top[kept].mean() > is_top.mean())
            )
        elif advice.kind == "edge":
            depths = columns[name] * (-1 if report.best.parameters[name] > 0.5 else 1)
            outer = depths <= np.quantile(depths, 0.2)
            holds = is_top[outer].mean() > is_top.mean()
            verdicts.append(("edge: top runs are commoner in that fifth", holds))
        elif advice.kind == "idle":
            real = [name for name in advice.parameters if name != IDLE]
            verdicts += [
                ("idle: under 10% of the table's importance", shares[n] < 0.1) for n in real
            ]
        elif advice.kind.startswith("budget"):
            verdicts.append((f"{advice.kind}: twice the budget gains over {PAYS:.0%}", gain > PAYS))
    kinds = {advice.kind for advice in given if IDLE in advice.parameters}
    verdicts.append(("the parameter that does nothing is named", "idle" in kinds))
    verdicts.append(("its range is changed", bool(kinds & {"narrow", "edge"})))
    return verdicts


def show(verdicts: list) -> None:
    by_claim = defaultdict(list)
    for claim, held in verdicts:
        by_claim[claim].append(bool(held))
    for claim, held in sorted(by_claim.items()):
        print(f"{sum(held):4} of {len(held):<4} {claim}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--first-seed", type=int, default=100)
    arguments = parser.parse_args()
    verdicts = []
    for path in sorted(arguments.tables.glob("*.npz")):
        table = Table.load(path)
        shares = table.importance()
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            verdicts += judge(table, shares, *sweep(table, seed))
    show(verdicts)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
