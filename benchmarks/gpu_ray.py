"""The trials of the GPU benchmark, under Ray Tune."""

import sys
from pathlib import Path


def train(parameters, gpu, options):
    import pytorch_lightning as pl
    from ray import tune

    from benchmarks.gpu_model import Mlp

    class Report(pl.Callback):
        def on_validation_end(self, trainer, _):
            if not trainer.sanity_checking:
                tune.report({"val_loss": float(trainer.callback_metrics["val_loss"])})

    accelerator = "cpu" if gpu < 0 else "cuda"
    pl.Trainer(accelerator=accelerator, devices=1, callbacks=Report(), **options).fit(
        Mlp(**parameters)
    )


def run(rates, gpu, at_once, options):
    """If `at_once` is None, with Ray's defaults and a whole GPU for each trial."""
    import ray
    from ray import tune

    share = 1 / (at_once or 1)
    ray.init(num_cpus=at_once or 1, num_gpus=int(gpu >= 0), include_dashboard=False)
    results = tune.Tuner(
        tune.with_resources(
            lambda parameters: train(parameters, gpu, options),
            {"cpu": 1, "gpu": share * (gpu >= 0)},
        ),
        param_space={"lr": tune.grid_search(rates)},
        tune_config=tune.TuneConfig(reuse_actors=at_once is not None),
        run_config=tune.RunConfig(storage_path=str(Path.cwd()), verbose=0),
    ).fit()
    sys.exit(results.num_errors)
