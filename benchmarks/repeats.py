"""What racing the repeats saves, on tables that have several seeds of each run.

    python -m benchmarks.repeats TABLES                    # all get random configurations
    python -m benchmarks.repeats TABLES --search default   # each has its own search

The tables are those of `replay.py` that also have `repeats` [runs, seeds, steps]. Each replay
shuffles the seeds, lets the search use half of them, and judges its winner by the mean best value
on the other half. Regret is 0 for the table's best by that measure and 1 for its median. It is
averaged over replays and tables. Training is in whole runs.

With `--search random` no run is cut short, so the methods differ only in what they repeat. With
`default`, "everything" is our default search on the curves' mean over all the seeds, and
Optuna's WilcoxonPruner, at its defaults, has TPE.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import optuna
from threadpoolctl import threadpool_limits

from lightning_hpo import Study

BUDGETS = (10, 20, 40, 80, 160, 320)
RACED_BUDGETS = BUDGETS[1:4]


class Replay:
    """A proposal is moved to the nearest unused row. Values are turned so that higher is better."""

    def __init__(self, path, seed, search):
        with np.load(path, allow_pickle=False) as file:
            sign = 1 if str(file["goal"]) == "maximize" else -1
            self.points, curves = file["points"], sign * file["repeats"].astype(float)
        generator = np.random.default_rng(seed)
        seen, unseen = np.array_split(generator.permutation(curves.shape[1]), 2)
        self.curves, truth = curves[:, seen], curves[:, unseen].max(axis=2).mean(axis=1)
        self.regrets = (truth.max() - truth) / (truth.max() - np.median(truth))
        self.seed, self.count, self.is_random = seed, len(seen), search == "random"
        self.order = generator.permutation(len(self.points))
        self.names = [f"x{index}" for index in range(self.points.shape[1])]

    def row_for(self, point, used):
        if self.is_random:
            return self.order[len(used) % len(self.order)]
        distances = np.square(self.points - point).sum(axis=1)
        if len(used) < len(distances):
            distances[list(used)] = np.inf
        return int(distances.argmin())

    def study(self, curves, budget, repeat=None):
        """The winner's regret."""
        space = {name: {"type": "float", "low": 0.0, "high": 1.0} for name in self.names}
        sampler = "random" if self.is_random else None
        study = Study(space, "maximize", self.seed, sampler, budget=budget, repeat=repeat)
        rows = {}
        while trial := study.ask():
            first = trial.origin.repeat_of if trial.is_repeat else trial.id
            if first not in rows:
                rows[first] = self.row_for([trial.parameters[n] for n in self.names], rows.values())
                point = self.points[rows[first]].tolist()
                study.revise(first, dict(zip(self.names, point, strict=True)))
            curve = curves[rows[first], trial.origin.run]
            if self.is_random:
                curve = curve.max(keepdims=True)
            for value in curve[trial.steps :]:
                if study.report(trial.id, value, horizon=len(curve)) != "continue":
                    break
            else:
                study.finish(trial.id)
        return self.regrets[rows[study.leader.id]]

    def raced(self):
        return [self.study(self.curves, budget, self.count) for budget in RACED_BUDGETS]

    def one_seed(self):
        return [self.study(self.curves, budget) for budget in RACED_BUDGETS]

    def everything(self):
        means = np.maximum.accumulate(self.curves, axis=2).mean(axis=1, keepdims=True)
        return [self.study(means, budget // self.count) for budget in BUDGETS]

    def wilcoxon(self):
        """The seeds come in a random order, and a pruned trial gives its mean so far."""
        kind = optuna.samplers.RandomSampler if self.is_random else optuna.samplers.TPESampler
        study = optuna.create_study(
            direction="maximize",
            sampler=kind(seed=self.seed),
            pruner=optuna.pruners.WilcoxonPruner(),
        )
        generator, rows, found, spent = np.random.default_rng(self.seed), [], {}, 0
        while spent < BUDGETS[-1]:
            trial, scores = study.ask(), []
            rows.append(self.row_for([trial.suggest_float(n, 0, 1) for n in self.names], rows))
            for seed in generator.permutation(self.count).tolist():
                scores.append(self.curves[rows[-1], seed].max())
                trial.report(scores[-1], seed)
                if trial.should_prune():
                    break
            study.tell(trial, np.mean(scores))
            spent += len(scores)
            best = self.regrets[rows[study.best_trial.number]]
            found |= {budget: best for budget in BUDGETS if spent <= budget}
        return [found[budget] for budget in BUDGETS]


def training_for(regret, regrets):
    """Interpolated on a logarithmic scale of training; None if it never gets there."""
    falling = np.minimum.accumulate(regrets)
    if regret < falling[-1]:
        return None
    return float(np.exp(np.interp(-regret, -falling, np.log(BUDGETS))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--search", choices=("random", "default"), default="random")
    parser.add_argument("--seeds", type=int, default=20, help="replays of each table")
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    paths = [path for path in sorted(arguments.tables.glob("*.npz")) if "repeats" in np.load(path)]
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    means = {}
    for method in ("raced", "one_seed", "everything", "wilcoxon"):
        replays = (Replay(path, seed, arguments.search) for seed in seeds for path in paths)
        with threadpool_limits(1):
            regrets = np.array([getattr(replay, method)() for replay in replays])
        means[method], errors = regrets.mean(axis=0), regrets.std(axis=0) / len(regrets) ** 0.5
        budgets = BUDGETS if len(errors) == len(BUDGETS) else RACED_BUDGETS
        cells = zip(budgets, means[method], errors, strict=True)
        print(method, *(f"{b}: {m:.3f} ± {e:.3f}" for b, m, e in cells), sep="  ", flush=True)
    for peer in ("everything", "wilcoxon"):
        needs = (training_for(regret, means[peer]) for regret in means["raced"])
        texts = (f"{need:.0f}" if need else f"over {BUDGETS[-1]}" for need in needs)
        print(f"For the race's regret after {RACED_BUDGETS}, {peer} needs", ", ".join(texts))


if __name__ == "__main__":
    main()
