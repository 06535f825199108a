"""Trials a minute on short trials: lightning_hpo against Ray Tune, on one cluster of two nodes.

    python -m benchmarks.cluster [--trials 200]

Both run the same function over the same grid, on two nodes of one CPU each. Tune reuses its actors.
It runs twice: saving a checkpoint with each report, which recovery and the best weights need and
lightning_hpo also gives, and saving none. Tune's storage is a folder that the nodes share. Tune's
default, a new actor for each trial, follows. Twice the plain loop's rate is the most that any tuner
could reach.
"""

import argparse
import json
import logging
import math
import shutil
import sys
import time
from contextlib import closing
from pathlib import Path

ROOT = Path(__file__).parent.parent
EPOCHS = 2
# Each with its share of the trials, since the last two need few.
PEERS = {
    "lightning_hpo": 1,
    "tune": 1,
    "tune without checkpoints": 1,
    "tune without reused actors": 0.05,
    "a plain loop on one core": 0.25,
}


def train(parameters, callbacks=()):
    import pytorch_lightning as pl
    from digits import Classifier, Digits

    logging.disable(logging.INFO)
    pl.seed_everything(42)
    quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
    options = quiet | {"enable_checkpointing": False, "callbacks": list(callbacks)}
    pl.Trainer(max_epochs=EPOCHS, **options).fit(Classifier(parameters["lr"]), Digits())


def run_ours(address, rates):
    """When each trial ended, by `time.time`, and the best score."""
    from lightning_hpo import tune
    from lightning_hpo.storage.journal import read_events

    space = {"lr": {"type": "category", "values": rates}}
    executor = {"type": "ray", "address": address}
    results = tune(train, space, "val_acc", "maximize", sampler="grid", executor=executor)
    header, *events = read_events(results.folder)
    began = header.clock - header.time
    return [began + each.time for each in events if each.kind == "end"], results.best_score


def run_tune(address, rates, storage, saves, reuses):
    import ray
    from ray import tune

    def trainable(parameters):
        import tempfile

        import pytorch_lightning as pl

        class Report(pl.Callback):
            def on_validation_end(self, trainer, pl_module):
                if trainer.sanity_checking:
                    return
                metrics = {"val_acc": float(trainer.callback_metrics["val_acc"])}
                metrics["ended"] = time.time()
                if not saves:
                    return tune.report(metrics)
                with tempfile.TemporaryDirectory() as folder:
                    trainer.save_checkpoint(Path(folder, "checkpoint"))
                    tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))

        train(parameters, [Report()])

    ray.init(address, runtime_env={"working_dir": "."}, log_to_driver=False)
    results = tune.Tuner(
        trainable,
        param_space={"lr": tune.grid_search(rates)},
        tune_config=tune.TuneConfig(reuse_actors=reuses),
        run_config=tune.RunConfig(storage_path=storage, verbose=0),
    ).fit()
    assert not results.errors, results.errors[0]
    ends = [result.metrics["ended"] for result in results]
    return ends, max(result.metrics_dataframe["val_acc"].max() for result in results)


def run_peer(peer, address, storage, trials):
    began, cpu = time.time(), time.process_time()
    rates = [1e-3 * 300 ** (index / int(trials)) for index in range(int(trials))]
    if peer == "lightning_hpo":
        ends, best = run_ours(address, rates)
    elif peer.startswith("tune"):
        saves, reuses = "checkpoints" not in peer, "actors" not in peer
        ends, best = run_tune(address, rates, storage, saves, reuses)
    else:
        ends, best = [train({"lr": rate}) or time.time() for rate in rates], math.nan
    ends = sorted(ends)[len(ends) // 10 :]  # by when both workers are warm
    figures = {
        "whole": 60 * len(rates) / (time.time() - began),
        "warm": 60 * (len(ends) - 1) / max(ends[-1] - ends[0], 1e-9),
        "best": float(best),
        "cpu": time.process_time() - cpu,
    }
    print(json.dumps(figures))


def main():
    from benchmarks.cluster_nodes import ADDRESS, Cluster, why_not

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=200)
    trials = parser.parse_args().trials
    if reason := why_not():
        sys.exit(reason)
    with closing(Cluster()) as cluster:
        shutil.copy(ROOT / "examples/digits.py", cluster.project)
        shutil.copy(__file__, cluster.project / "peer.py")
        cluster.start_head()
        for name in ("north", "south"):
            cluster.add_node(name)
        cluster.wait_for("north", "south")
        ours = None
        for peer, share in PEERS.items():
            count = max(round(share * trials), 4)
            arguments = ["--peer", peer, ADDRESS, cluster.root / "storage", count]
            driver = cluster.start([sys.executable, "peer.py", *arguments], cwd=cluster.project)
            output, _ = driver.communicate()
            assert driver.returncode == 0, output
            its = json.loads(next(line for line in output.splitlines() if line[:2] == '{"'))
            ours = ours or its
            print(
                f"{peer}: {its['whole']:.0f} a minute ({ours['whole'] / its['whole']:.2f}x), "
                f"{its['warm']:.0f} once warm ({ours['warm'] / its['warm']:.2f}x); "
                f"best val_acc {its['best']:.4f}; driver's CPU {its['cpu']:.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    run_peer(*sys.argv[2:]) if sys.argv[1:2] == ["--peer"] else main()
