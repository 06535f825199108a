"""Whole programs, each of which trains some random configurations of the tiny model.

    python -m benchmarks.timings.ways_in NAME TRIALS

All but `autogl` and `optuna_alone` use two processes. Imports are late, as each pays for its own.
"""

import json
import sys
from pathlib import Path

RATE = {"type": "float", "low": 1e-3, "high": 0.5, "scale": "log"}
CONFIG = {"model": "benchmarks.timings.tiny.Tiny", "trainer": {"max_epochs": 3, "logger": False}}


def write_sweep(trials, config=CONFIG, name="model.lr", **keys):
    section = {"metric": "val_loss", "parameters": {name: RATE}, "sampler": "random"}
    section |= {"num_samples": trials, **keys}
    Path("sweep.yaml").write_text(json.dumps(config | {"hyperopt": section}))
    return ["sweep", "sweep.yaml", "--workers=2", "--gpus=-1"]


def sweep_file(trials):
    from lightning_hpo.cli import main

    main(write_sweep(trials))


def script(trials):
    from lightning_hpo.cli import main

    main(write_sweep(trials, {"command": "python -m benchmarks.timings.tiny"}, "lr"))


def tune(trials):
    from benchmarks.timings.tiny import train
    from lightning_hpo import tune

    tune(train, {"lr": RATE}, sampler="random", num_samples=trials, num_workers=2, gpus=-1)


def ludwig(trials):
    from lightning_hpo import ParallelExecutor, RandomSampler

    sampler = RandomSampler("minimize", {"model.lr": RATE}, trials)
    ParallelExecutor(sampler, "combined", "loss", "validation").execute(CONFIG, gpus=-1)


def autogl(trials):
    from lightning_hpo import HPO_DICT, LightningTrainer

    rate = {"parameterName": "model.lr", "type": "DOUBLE", "minValue": 1e-3, "maxValue": 0.5}
    HPO_DICT["random"](max_evals=trials).optimize(LightningTrainer(CONFIG, [rate], gpus=-1), None)


def optuna(trials, processes=2):
    """With a journal, so that it too can resume. It saves no weights."""
    import multiprocessing

    import optuna

    from benchmarks.timings.tiny import train

    def work():
        storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("log"))
        sampler = optuna.samplers.RandomSampler()
        study = optuna.create_study(
            storage=storage, sampler=sampler, study_name="s", load_if_exists=True
        )
        study.optimize(
            lambda trial: train({"lr": trial.suggest_float("lr", 1e-3, 0.5, log=True)}),
            n_trials=trials // processes,
        )

    workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(processes)]
    for action in ("start", "join"):
        for worker in workers:
            getattr(worker, action)()
    sys.exit(any(worker.exitcode for worker in workers))


def optuna_alone(trials):
    optuna(trials, processes=1)


def ray_tune(trials):
    """Only in a loopback-only network namespace. It saves no weights."""
    import ray
    from ray import tune

    from benchmarks.timings.tiny import train

    ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    results = tune.Tuner(
        lambda parameters: {"val_loss": train(parameters)},
        param_space={"lr": tune.loguniform(1e-3, 0.5)},
        tune_config=tune.TuneConfig(num_samples=trials, reuse_actors=True),
        run_config=tune.RunConfig(storage_path=str(Path.cwd()), verbose=0),
    ).fit()
    sys.exit(results.num_errors)


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]))
