"""Runs one peer until it is killed: `python -m benchmarks.race.peers PEER TASK SEED WORKERS`."""

import inspect
import math
import multiprocessing
import sys
from functools import partial
from pathlib import Path

import optuna

from benchmarks.race.loop import NoisyLoop


def task_named(name):
    """Imports Lightning only for a task that uses it."""
    if name == NoisyLoop.__name__:
        return NoisyLoop
    from benchmarks.race.tasks import SCRIPT_TASKS, TASKS

    return (TASKS | SCRIPT_TASKS)[name]


def train(task, parameters, seed, report):
    """Calls `report(step, loss)` after each validation, and returns the best loss."""
    losses = []

    def on_validation(loss):
        losses.append(loss)
        report(task.first_step + len(losses) - 1, loss)

    task.train_once(parameters, seed, on_validation)
    return min(filter(math.isfinite, losses), default=math.inf)


def first_configuration(task):
    return {name: each.default for name, each in inspect.signature(task).parameters.items()}


def distributions(task):
    def convert(spec):
        if spec["type"] == "category":
            return optuna.distributions.CategoricalDistribution(spec["values"])
        kind = getattr(optuna.distributions, f"{spec['type'].title()}Distribution")
        return kind(spec["low"], spec["high"], log="scale" in spec)

    return {name: convert(spec) for name, spec in task.space}


def run_optuna(task, seed, workers, pruner=None):
    """Forks after the imports, which is the quickest way to start several Optuna processes."""
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    def open_study(worker):
        storage = JournalStorage(JournalFileBackend("optuna.log"))
        sampler = optuna.samplers.TPESampler(seed=1000 * seed + worker)
        return optuna.create_study(
            storage=storage, sampler=sampler, pruner=pruner, study_name="race", load_if_exists=True
        )

    def report(trial, step, loss):
        trial.report(loss, step)
        if trial.should_prune():
            raise optuna.TrialPruned

    def work(worker):
        study = open_study(worker)
        while True:
            trial = study.ask(distributions(task))
            try:
                study.tell(trial, train(task, trial.params, seed, partial(report, trial)))
            except optuna.TrialPruned:
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)

    open_study(0).enqueue_trial(first_configuration(task))
    for worker in range(1, workers):
        multiprocessing.get_context("fork").Process(target=work, args=[worker]).start()
    work(0)


def run_ray(task, seed, workers):
    import ray
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    def trainable(parameters):
        train(task, parameters, seed, lambda _, loss: tune.report({"val_loss": loss}))

    ray.init(num_cpus=workers, include_dashboard=False)
    goal = {"metric": "val_loss", "mode": "min"}
    first = [first_configuration(task)]
    config = tune.TuneConfig(
        search_alg=OptunaSearch(distributions(task), points_to_evaluate=first, seed=seed, **goal),
        scheduler=tune.schedulers.ASHAScheduler(max_t=task.validations, **goal),
        num_samples=-1,
        max_concurrent_trials=workers,
        reuse_actors=True,
    )
    quiet = tune.RunConfig(storage_path=str(Path.cwd()), verbose=0)
    tune.Tuner(trainable, tune_config=config, run_config=quiet).fit()


PEERS = {
    "optuna-default": run_optuna,
    "optuna-asha": partial(run_optuna, pruner=optuna.pruners.SuccessiveHalvingPruner(1)),
    "ray-asha": run_ray,
}

if __name__ == "__main__":
    peer, task, seed, workers = sys.argv[1:]
    PEERS[peer](task_named(task), int(seed), int(workers))
