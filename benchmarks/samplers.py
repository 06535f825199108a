"""Compare the samplers with their reference implementations on standard test functions.

    python -m benchmarks.samplers one [--only tpe optuna-tpe] [--seeds 10] [--trials 60]
    python -m benchmarks.samplers several [--trials 30 100 200]

`one` gives the median over seeds of the best value's distance from the minimum, and the geometric
mean of those medians relative to random search's. `several` gives the median hypervolume of all
results, as a share of the true front's. The references run through their own interfaces, with
their default settings. It needs Optuna and Hyperopt.
"""

from __future__ import annotations

import argparse
import logging
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from benchmarks.samplers_functions import ONE_GOAL, SEVERAL_GOALS, Problem, hypervolume
from lightning_hpo.samplers import sampler_registry

Search = Callable[[Problem, int, int], np.ndarray]  # with trials and a seed: [trials, goals]


def ours(name: str, problem: Problem, trials: int, seed: int, **options) -> np.ndarray:
    space = {f"x{i}": {"type": "float", "low": 0, "high": 1} for i in range(problem.dims)}
    for i in range(problem.categories):
        space[f"x{i}"] = {"type": "category", "values": list(problem.choices)}
    sampler = sampler_registry[name](["minimize"] * problem.goals, space, trials, seed, **options)
    losses = []
    while not sampler.finished():
        sample = sampler.sample()
        losses.append(problem([sample[key] for key in space]))
        sampler.update(sample, losses[-1])
    return np.reshape(losses, (trials, -1))


def by_optuna(name: str, problem: Problem, trials: int, seed: int, **options) -> np.ndarray:
    import optuna

    def objective(trial):
        chosen = [
            trial.suggest_categorical(f"x{i}", problem.choices) for i in range(problem.categories)
        ]
        rest = [trial.suggest_float(f"x{i}", 0, 1) for i in range(len(chosen), problem.dims)]
        return problem(chosen + rest)

    sampler = getattr(optuna.samplers, name)(seed=seed, **options)
    study = optuna.create_study(sampler=sampler, directions=["minimize"] * problem.goals)
    study.optimize(objective, trials)
    return np.array([trial.values for trial in study.trials])


def by_hyperopt(problem: Problem, trials: int, seed: int) -> np.ndarray:
    from hyperopt import Trials, anneal, fmin, hp

    space = [hp.choice(f"x{i}", problem.choices) for i in range(problem.categories)]
    space += [hp.uniform(f"x{i}", 0, 1) for i in range(len(space), problem.dims)]
    record, generator = Trials(), np.random.default_rng(seed)
    fmin(problem, space, anneal.suggest, trials, trials=record, rstate=generator, verbose=False)
    return np.reshape(record.losses(), (trials, 1))


FOR_ONE: dict[str, Search] = {
    "random": partial(ours, "random"),
    "quasi": partial(ours, "quasi"),
    "optuna-qmc": partial(by_optuna, "QMCSampler", scramble=True),
    "anneal": partial(ours, "anneal"),
    "hyperopt-anneal": by_hyperopt,
    "tpe": partial(ours, "tpe"),
    "optuna-tpe": partial(by_optuna, "TPESampler"),
    "cmaes": partial(ours, "cmaes"),
    "optuna-cmaes": partial(by_optuna, "CmaEsSampler"),
    "bayes": partial(ours, "bayes"),
    "optuna-gp": partial(by_optuna, "GPSampler"),
    "pysot": partial(ours, "pysot"),
    "mocmaes": partial(ours, "mocmaes"),
    "autone": partial(ours, "autone"),
}
FOR_SEVERAL: dict[str, Search] = {
    "random": partial(ours, "random"),
    "mocmaes": partial(ours, "mocmaes"),
    "mocmaes-no-model": partial(ours, "mocmaes", offspring=1),
    "optuna-nsga2": partial(by_optuna, "NSGAIISampler"),
    "optuna-nsga2-10": partial(by_optuna, "NSGAIISampler", population_size=10),
    "tpe": partial(ours, "tpe"),
    "optuna-tpe": partial(by_optuna, "TPESampler"),
}


def regrets(search: Search, trials: list[int], seeds: range) -> np.ndarray:
    """[budgets, functions]"""

    def median(problem: Problem) -> np.ndarray:
        runs = np.array([search(problem, max(trials), seed) for seed in seeds])
        return np.array([np.median(runs[:, :count].min(axis=(1, 2))) for count in trials])

    return np.array([median(each) - each.best for each in ONE_GOAL.values()]).T


def volumes(search: Search, trials: list[int], seeds: range) -> np.ndarray:
    """[budgets, functions]"""

    def median(problem: Problem) -> np.ndarray:
        runs = [search(problem, max(trials), seed) for seed in seeds]
        sizes = [[hypervolume(run[:count], problem.reference) for count in trials] for run in runs]
        return np.median(sizes, axis=0)

    return np.array([median(each) / each.best for each in SEVERAL_GOALS.values()]).T


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("goals", choices=["one", "several"])
    parser.add_argument("--only", nargs="+", choices=sorted(FOR_ONE | FOR_SEVERAL))
    parser.add_argument("--trials", type=int, nargs="+", default=[30, 100])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    seeds, is_one = range(args.first_seed, args.first_seed + args.seeds), args.goals == "one"
    searches, problems = (FOR_ONE, ONE_GOAL) if is_one else (FOR_SEVERAL, SEVERAL_GOALS)
    chance = regrets(FOR_ONE["random"], args.trials, seeds)
    print(f"{'':17}trials" + "".join(f"{name:>12}" for name in [*problems, "all"]))
    for name in (name for name in searches if name in (args.only or searches)):
        with threadpool_limits(1):
            table = (regrets if is_one else volumes)(searches[name], args.trials, seeds)
        overall = gmean(table / chance, axis=1) if is_one else table.mean(axis=1)
        for count, row in zip(args.trials, np.c_[table, overall], strict=True):
            print(f"{name:17}{count:6}" + "".join(f"{value:12.3g}" for value in row), flush=True)


if __name__ == "__main__":
    main()
