"""Replay a search on recorded learning curves, and compare the training that it needs.

    python benchmarks/replay.py benchmarks/tables                             # works from a clone
    python benchmarks/replay.py TABLES --peer default asha --results FOLDER   # needs Optuna
    python benchmarks/replay.py TABLES --results FOLDER --workers 4           # reuses those peers
    python benchmarks/replay.py TABLES --results FOLDER --sampler random --assessor forecast

TABLES holds one `<source>__<task>.npz` for each task, with `curves` [runs, steps] (NaN after a
run's end or where it diverged), `lengths` [runs], `points` [runs, settings] in the unit cube, and
`goal`. It may also have `seconds` [runs] for a step, `horizons` [runs] where runs end early, and
`schedules` [runs, 2] with the end of the warm-up and the drop, as fractions of the run.
`record.py` and `slow_starters.py` write such folders.

Each proposal is moved to the nearest unused run, and the search is told so. A step costs 1, or
its seconds over the mean step's, and a start or a resume 0.25. Regret is how far the best value so
far is from the table's best, where a median run has 1. It is averaged over seeds, and pooled over
tables by a geometric mean. A speed-up is the training that a peer needs for the regret that it has
after 5, 10 and 20 full trainings, over the training that the search needs for the same; again a
geometric mean. Peers are given no first configuration.

With `--validations N`, a run shows only N of its values, evenly spaced, and only those count for
the regret. Our search may then send scouts, which see an earlier value and pay for its steps.
"""

from __future__ import annotations

import argparse
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from lightning_hpo import Study
from lightning_hpo.core.trial import Schedule

START_COST = 0.25
MARKS = (5, 10, 20)
COSTS = np.linspace(0, MARKS[-1], 801)[1:]  # in full trainings
AT_MARKS = np.searchsorted(COSTS, MARKS)
REGRET_OFFSET = 0.01  # so that a solved table does not decide the geometric mean
FIRSTS = {"good": (0.1, 0.3), "poor": (0.5, 0.8)}  # its rank in the table, from 0 to 1

Search = Callable[..., Any]  # with Study's signature
Regrets = Mapping[str, np.ndarray]  # for each table, at each of COSTS


@dataclass(frozen=True)
class Table:
    curves: np.ndarray
    lengths: np.ndarray
    points: np.ndarray
    goal: str
    horizons: np.ndarray
    costs: np.ndarray | None  # of each run's steps, with a mean of 1
    schedules: np.ndarray | None
    validations: int | None = None  # in a run; None if every step has one

    @classmethod
    def load(cls, path: Path, validations: int | None = None) -> Table:
        with np.load(path, allow_pickle=False) as file:
            lengths, seconds = file["lengths"], file.get("seconds")
            return cls(
                file["curves"],
                lengths,
                file["points"],
                str(file["goal"]),
                file.get("horizons", lengths),
                None if seconds is None else seconds / seconds.mean(),
                file.get("schedules"),
                validations,
            )

    @property
    def sign(self) -> int:
        return 1 if self.goal == "maximize" else -1

    def validated_steps(self, row: int) -> list[int]:
        length = int(self.lengths[row])
        count = min(self.validations or length, length)
        return [round(length * index / count) for index in range(1, count + 1)]

    @cached_property
    def bests(self) -> np.ndarray:
        gains = np.nan_to_num(self.sign * self.curves, nan=-np.inf)
        if self.validations is None:
            return gains.max(axis=1)
        steps = (np.array(self.validated_steps(row)) for row in range(len(gains)))
        return np.array([row[each - 1].max() for row, each in zip(gains, steps, strict=True)])

    def regret(self, values: np.ndarray) -> np.ndarray:
        sign, bests = self.sign, self.bests
        top, typical = bests.max(), np.median(bests[np.isfinite(bests)])
        return np.nan_to_num((top - sign * values) / (top - typical), nan=1).clip(0, 1)


class Replay:
    """One search on one table. The workers take a step each, in turn."""

    def __init__(self, table: Table, search: Search, seed: int, first: str | None = None) -> None:
        self._table = table
        self._names = [f"x{i}" for i in range(table.points.shape[1])]
        space = {name: {"type": "float", "low": 0.0, "high": 1.0} for name in self._names}
        if first:
            place = int(np.random.default_rng(seed).uniform(*FIRSTS[first]) * len(table.points))
            point = table.points[np.argsort(-table.bests)[place]].tolist()
            search = partial(search, first=dict(zip(self._names, point, strict=True)))
        self._study = search(space, goal=table.goal, seed=seed)
        self._rows: dict[int, int] = {}
        self._steps: Counter[int] = Counter()

    def regrets(self, workers: int) -> np.ndarray:
        table = self._table
        full = (table.lengths * (1 if table.costs is None else table.costs)).mean()
        running = [self._work() for _ in range(workers)]
        spent, values = [0.0], [np.nan]
        while spent[-1] < MARKS[-1] * full:
            for cost, value in map(next, running):
                spent.append(spent[-1] + cost)
                values.append(value)
        best = np.minimum.accumulate(self._table.regret(np.array(values)))
        return best[np.searchsorted(np.array(spent) / full, COSTS, side="right") - 1]

    def _work(self) -> Iterator[tuple[float, float]]:
        """One worker's (cost, value) at each turn. An idle turn costs as much as a busy one."""
        while True:
            trial = self._study.ask()
            if trial is not None and (trial.id in self._rows or self._place(trial)):
                yield START_COST, np.nan
                share = getattr(trial, "scout_share", None)
                yield from self._scout(trial.id, share) if share else self._train(trial.id)
                continue
            if trial is not None:
                self._study.finish(trial.id, error="every recorded run is used")
            yield 1, np.nan

    def _place(self, trial: Any) -> bool:
        points = self._table.points
        if len(self._rows) == len(points):
            return False
        distances = ((points - [trial.parameters[name] for name in self._names]) ** 2).sum(axis=1)
        distances[list(self._rows.values())] = np.inf
        row = self._rows[trial.id] = int(distances.argmin())
        self._study.revise(trial.id, dict(zip(self._names, points[row].tolist(), strict=True)))
        return True

    def _scout(self, trial_id: int, share: float) -> Iterator[tuple[float, float]]:
        table, row = self._table, self._rows[trial_id]
        steps = math.ceil(share * table.lengths[row])
        cost = 1.0 if table.costs is None else float(table.costs[row])
        yield from [(cost, np.nan)] * steps
        facts = {} if table.costs is None else {"seconds": steps * cost, "overhead": START_COST}
        self._study.report_look(trial_id, float(table.curves[row, steps - 1]), **facts)

    def _train(self, trial_id: int) -> Iterator[tuple[float, float]]:
        table, row = self._table, self._rows[trial_id]
        horizon, length = int(table.horizons[row]), int(table.lengths[row])
        cost, facts = 1.0, {}
        if table.costs is not None:
            cost = float(table.costs[row])
            facts = {"overhead": START_COST}
        if table.schedules is not None:
            facts["schedule"] = Schedule(*table.schedules[row].tolist())
        validated = table.validated_steps(row)
        if table.validations is not None:
            horizon = length = len(validated)
            facts["can_scout"] = True
        for before, step in list(pairwise([0, *validated]))[self._steps[trial_id] :]:
            value = float(table.curves[row, step - 1])
            self._steps[trial_id] += 1
            yield from [(cost, np.nan)] * (step - before - 1)
            yield cost, value
            if table.costs is not None:
                facts["seconds"] = cost * (step - before)
            decision = self._study.report(trial_id, value, horizon=horizon, **facts)
            facts.pop("overhead", None)
            has_converged = self._steps[trial_id] == length < horizon
            if decision == "stop" or (decision == "pause" and not has_converged):
                return
        self._study.finish(trial_id)


def mean_regrets(
    path: Path,
    search: Search,
    seeds: range,
    workers: int,
    first: str | None = None,
    validations: int | None = None,
) -> np.ndarray:
    table = Table.load(path, validations)
    with threadpool_limits(1):
        runs = [Replay(table, search, seed, first).regrets(workers) for seed in seeds]
    return np.mean(runs, axis=0)


def pooled(regrets: Regrets, tables: Iterable[str]) -> np.ndarray:
    return gmean([regrets[table] + REGRET_OFFSET for table in tables], axis=0)


def speedup(ours: np.ndarray, peer: np.ndarray) -> float:
    """Where ours never gets as far as the peer, they are compared at our last regret."""

    def cost(regrets: np.ndarray, target: float) -> float:
        return float(COSTS[np.argmax(regrets <= target)])

    ratios = [
        cost(peer, target) / cost(ours, target)
        if ours[-1] <= target
        else cost(peer, ours[-1]) / COSTS[-1]
        for target in peer[AT_MARKS]
    ]
    return float(gmean(ratios))


def print_comparison(ours: Regrets, peers: Mapping[str, Regrets]) -> None:
    regrets = pooled(ours, ours)[AT_MARKS] - REGRET_OFFSET
    print(f"Regret after {MARKS} full trainings: {regrets.round(3)}")
    if not peers:
        return
    groups = {table: [table] for table in ours}
    for table in ours:
        if "__" in table:
            groups.setdefault(table.split("__")[0], []).append(table)
    print(f"{'Speed-up over':40}" + "".join(f"{name:>11}" for name in peers))
    for group, tables in {**groups, "all": list(ours)}.items():
        row = (speedup(pooled(ours, tables), pooled(peer, tables)) for peer in peers.values())
        print(f"{group:40}" + "".join(f"{value:11.2f}" for value in row))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tables", type=Path, help="a folder of .npz tables")
    parser.add_argument("--results", type=Path, help="the folder that keeps the peers' results")
    parser.add_argument("--peer", nargs="+", default=[], help="replay these of optuna_peers.py")
    parser.add_argument("--sampler", help="instead of the default search's")
    parser.add_argument("--assessor", help="instead of the default search's")
    parser.add_argument("--first", choices=FIRSTS, help="the user's own configuration")
    parser.add_argument("--validations", type=int, help="in a run, instead of one at each step")
    parser.add_argument("--no-scouts", action="store_true")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=1, help="trials at a time")
    parser.add_argument("--jobs", type=int, help="processes to replay on")
    args = parser.parse_args()
    if not any(args.tables.glob("*.npz")):
        parser.error(f"{args.tables} holds no .npz tables")
    if args.peer and not args.results:
        parser.error("--peer needs --results, a folder to keep its results in")
    if args.peer:
        from optuna_peers import PEERS

        if not set(args.peer) <= set(PEERS):
            parser.error(f"--peer takes: {', '.join(PEERS)}")
        args.peer = {name: PEERS[name] for name in args.peer}
    return args


def main() -> None:
    args = parse_arguments()
    paths = {path.stem: path for path in sorted(args.tables.glob("*.npz"))}
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    suffix = f".w{args.workers}{f'v{args.validations}' if args.validations else ''}.npz"

    def replay(search: Search, first: str | None = None) -> Regrets:
        job = partial(mean_regrets, search=search, seeds=seeds, workers=args.workers, first=first)
        job = partial(job, validations=args.validations)
        with ProcessPoolExecutor(args.jobs) as pool:
            return dict(zip(paths, pool.map(job, paths.values()), strict=True))

    for name in args.peer:
        args.results.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(args.results / f"{name}{suffix}", **replay(args.peer[name]))
    saved = sorted(args.results.glob(f"*{suffix}")) if args.results else []
    peers = {path.name.removesuffix(suffix): dict(np.load(path)) for path in saved}
    study = partial(Study, sampler=args.sampler, assessor=args.assessor, scouts=not args.no_scouts)
    ours = replay(study, args.first)
    print_comparison(ours, {name: peer for name, peer in peers.items() if set(ours) <= set(peer)})


if __name__ == "__main__":
    main()
