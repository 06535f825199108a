"""Runs one peer until it is killed: `python -m benchmarks.race.peers PEER TASK SEED WORKERS`."""

import inspect
import multiprocessing
import sys
from functools import partial
from pathlib import Path

import lightning.pytorch as pl
import optuna

from benchmarks.race.tasks import ALL_TASKS, EPOCHS, TRAINER


class Best(pl.Callback):
    loss = float("inf")

    def on_validation_end(self, trainer, pl_module):
        self.loss = min(self.loss, float(trainer.callback_metrics["val_loss"]))


def train(task, parameters, seed, callback):
    pl.seed_everything(seed)
    pl.Trainer(callbacks=[best := Best(), callback], **TRAINER).fit(task(**parameters))
    return best.loss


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
    from optuna_integration import PyTorchLightningPruningCallback

    def open_study(worker):
        storage = JournalStorage(JournalFileBackend("optuna.log"))
        sampler = optuna.samplers.TPESampler(seed=1000 * seed + worker)
        return optuna.create_study(
            storage=storage, sampler=sampler, pruner=pruner, study_name="race", load_if_exists=True
        )

    def work(worker):
        study = open_study(worker)
        while True:
            trial = study.ask(distributions(task))
            try:
                pruning = PyTorchLightningPruningCallback(trial, "val_loss")
                study.tell(trial, train(task, trial.params, seed, pruning))
            except optuna.TrialPruned:
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)

    open_study(0).enqueue_trial(first_configuration(task))
    for worker in range(1, workers):
        multiprocessing.get_context("fork").Process(target=work, args=[worker]).start()
    work(0)


def run_ray(task, seed, workers):
    import ray
    from ray import tune
    from ray.tune.integration.pytorch_lightning import TuneReportCheckpointCallback
    from ray.tune.search.optuna import OptunaSearch

    def trainable(parameters):
        train(task, parameters, seed, TuneReportCheckpointCallback(save_checkpoints=False))

    ray.init(num_cpus=workers, include_dashboard=False)
    goal = {"metric": "val_loss", "mode": "min"}
    first = [first_configuration(task)]
    config = tune.TuneConfig(
        search_alg=OptunaSearch(distributions(task), points_to_evaluate=first, seed=seed, **goal),
        scheduler=tune.schedulers.ASHAScheduler(max_t=EPOCHS, **goal),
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
    PEERS[peer](ALL_TASKS[task], int(seed), int(workers))
